-- The views that users query.

-- For people. Everything else in this schema is internal.
CREATE OR REPLACE VIEW leat.events AS
SELECT log.position, streams.name AS stream, log.revision, log.type, log.id,
       timestamptz 'epoch' + log.created * interval '1 microsecond' AS created,
       CASE WHEN log.is_json THEN 'application/json' ELSE 'application/octet-stream' END AS content_type,
       log.data, log.metadata
FROM leat.log
JOIN leat.streams ON streams.id = log.stream_id
-- It holds the hashes of passwords.
WHERE streams.name <> '$leat-users';
