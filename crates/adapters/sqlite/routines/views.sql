-- The views that users query. Everything else in the file is internal.

DROP VIEW IF EXISTS events;
CREATE VIEW events AS
SELECT log.position, streams.name AS stream, log.revision, types.name AS type,
       lower(printf('%s-%s-%s-%s-%s', hex(substr(log.id, 1, 4)), hex(substr(log.id, 5, 2)), hex(substr(log.id, 7, 2)),
                    hex(substr(log.id, 9, 2)), hex(substr(log.id, 11)))) AS id,
       printf('%s.%06dZ', strftime('%Y-%m-%dT%H:%M:%S', log.created / 1000000, 'unixepoch'), log.created % 1000000)
           AS created,
       iif(log.is_json, 'application/json', 'application/octet-stream') AS content_type,
       log.data, log.metadata
FROM log
JOIN streams ON streams.id = log.stream_id
JOIN types ON types.id = log.type_id
WHERE streams.name <> '$leat-users';
