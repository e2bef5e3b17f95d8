-- The views that users query, as in the PostgreSQL store. Everything else in the file is internal.

-- The base of `events` and `all_events`. It leaves out $leat-users, which holds the password hashes.
-- SQLite's text ends at a NUL byte, so bytes that have one would pass for the JSON before it.
DROP VIEW IF EXISTS stored_events;
CREATE VIEW stored_events AS
SELECT log.position, streams.name AS stream, log.revision, types.name AS type,
       lower(printf('%s-%s-%s-%s-%s', hex(substr(log.id, 1, 4)), hex(substr(log.id, 5, 2)), hex(substr(log.id, 7, 2)),
                    hex(substr(log.id, 9, 2)), hex(substr(log.id, 11)))) AS id,
       printf('%s.%06dZ', strftime('%Y-%m-%dT%H:%M:%S', log.created / 1000000, 'unixepoch'), log.created % 1000000)
           AS created,
       iif(log.is_json, 'application/json', 'application/octet-stream') AS content_type,
       log.data, log.metadata, categories.name AS category,
       (SELECT json FROM (SELECT ltrim(CAST(log.data AS text), char(65279)) AS json)
        WHERE instr(log.data, x'00') = 0 AND json_valid(json)) AS data_json,
       (SELECT json FROM (SELECT ltrim(CAST(log.metadata AS text), char(65279)) AS json)
        WHERE instr(log.metadata, x'00') = 0 AND json_valid(json)) AS metadata_json,
       log.stream_id, log.created AS created_micros,
       streams.scavenged, streams.truncate_before, streams.max_count, streams.max_age
FROM log
JOIN streams ON streams.id = log.stream_id
JOIN types ON types.id = log.type_id
LEFT JOIN categories ON categories.id = log.category_id
WHERE streams.name <> '$leat-users';

-- What $all shows.
DROP VIEW IF EXISTS all_events;
CREATE VIEW all_events AS
SELECT position, stream, revision, type, id, created, content_type, data, metadata, category, data_json, metadata_json
FROM stored_events
WHERE stream NOT GLOB '$persistentsubscription-$all::*-parked';

-- What reads of streams show. This repeats the rules of the domain's `Retention`.
DROP VIEW IF EXISTS events;
CREATE VIEW events AS
SELECT position, stream, revision, type, id, created, content_type, data, metadata, category, data_json, metadata_json
FROM stored_events e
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

-- This repeats the rules of the domain's `Progress` and `Parked`. Both texts are a format, a checksum and JSON.
DROP VIEW IF EXISTS group_progress;
CREATE VIEW group_progress AS
WITH stored AS (
    SELECT address, name, iif(json_valid(substr(definition, 20)), substr(definition, 20), NULL) AS d,
           iif(json_valid(substr(progress, 20)), substr(progress, 20), NULL) AS p
    FROM groups WHERE NOT deleted),
floors AS (
    SELECT *, (SELECT min(at) FROM (
        SELECT json_extract(p, '$.next') AS at
        UNION ALL SELECT json_extract(p, '$.unfinished[0]')
        UNION ALL SELECT json_extract(value, '$.from') FROM json_each(p, '$.deferred'))) AS floor
    FROM stored)
SELECT address AS source, name, json_extract(d, '$.paused') AS paused,
       iif(floor > json_extract(p, '$.origin'), floor - 1, NULL) AS checkpoint,
       json_extract(p, '$.next') AS next_offset,
       json_array_length(p, '$.unfinished')
           + (SELECT coalesce(sum(json_extract(value, '$.count')), 0) FROM json_each(p, '$.deferred')) AS unfinished,
       json_extract(p, '$.parked.end') + json_array_length(p, '$.parked.outbox')
           - (SELECT coalesce(sum(json_extract(value, '$[1]') - json_extract(value, '$[0]')), 0)
              FROM json_each(p, '$.parked.done')) AS parked
FROM floors;

-- `state` repeats the domain's `IndexPhase`.
DROP VIEW IF EXISTS index_progress;
CREATE VIEW index_progress AS
SELECT name,
       CASE WHEN state = 'stopped' THEN 'stopped' WHEN halted_at IS NOT NULL THEN 'halted'
            WHEN watermark < target THEN 'building' ELSE 'live' END AS state,
       watermark AS position, included AS entries, failures, halted_at
FROM indexes WHERE indexes.state IN ('running', 'stopped');
