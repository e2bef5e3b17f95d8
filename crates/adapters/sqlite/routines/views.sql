-- The views `events` and `all_events`, which users query. Everything else in the file is internal.

-- The base of both views. It leaves out $leat-users, which holds the password hashes.
DROP VIEW IF EXISTS stored_events;
CREATE VIEW stored_events AS
SELECT log.position, streams.name AS stream, log.revision, types.name AS type,
       lower(printf('%s-%s-%s-%s-%s', hex(substr(log.id, 1, 4)), hex(substr(log.id, 5, 2)), hex(substr(log.id, 7, 2)),
                    hex(substr(log.id, 9, 2)), hex(substr(log.id, 11)))) AS id,
       printf('%s.%06dZ', strftime('%Y-%m-%dT%H:%M:%S', log.created / 1000000, 'unixepoch'), log.created % 1000000)
           AS created,
       iif(log.is_json, 'application/json', 'application/octet-stream') AS content_type,
       log.data, log.metadata,
       log.stream_id, log.created AS created_micros,
       streams.scavenged, streams.truncate_before, streams.max_count, streams.max_age
FROM log
JOIN streams ON streams.id = log.stream_id
JOIN types ON types.id = log.type_id
WHERE streams.name <> '$leat-users';

-- What $all shows.
DROP VIEW IF EXISTS all_events;
CREATE VIEW all_events AS
SELECT position, stream, revision, type, id, created, content_type, data, metadata FROM stored_events
WHERE stream NOT GLOB '$persistentsubscription-$all::*-parked';

-- What reads of streams show. This repeats the rules of the domain's `Retention`.
DROP VIEW IF EXISTS events;
CREATE VIEW events AS
SELECT position, stream, revision, type, id, created, content_type, data, metadata FROM stored_events e
-- The highest revision is that of a tombstone, which also ends the stream's metadata stream.
WHERE e.revision >= e.truncate_before AND e.revision <> 9223372036854775807
  AND (e.stream NOT GLOB '$$*' OR NOT EXISTS (
      SELECT 1 FROM log
      WHERE log.stream_id = (SELECT id FROM streams WHERE name = substr(e.stream, 3))
        AND log.revision = 9223372036854775807))
  AND (e.max_count IS NULL OR e.max_count > max(coalesce(e.scavenged, 0), (
      SELECT max(log.revision) FROM log WHERE log.stream_id = e.stream_id)) - e.revision)
  -- 2440587.5 is the Julian day of the Unix epoch. Older programs that open this file lack unixepoch('subsec').
  AND (e.max_age IS NULL OR e.created_micros >= ((julianday('now') - 2440587.5) * 86400 - e.max_age) * 1000000);
