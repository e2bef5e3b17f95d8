-- The views that users query. Everything else in this schema is internal.
--
-- They are replaced and never dropped, which keeps users' grants and their own views. They call none of Leat's
-- functions, since those would run with the querying user's rights. Neither view shows $leat-users, which holds the
-- password hashes.

-- What $all shows.
CREATE OR REPLACE VIEW leat.all_events AS
SELECT log.position, streams.name AS stream, log.revision, log.type, log.id,
       timestamptz 'epoch' + log.created * interval '1 microsecond' AS created,
       CASE WHEN log.is_json THEN 'application/json' ELSE 'application/octet-stream' END AS content_type,
       log.data, log.metadata
FROM leat.log
JOIN leat.streams ON streams.id = log.stream_id
WHERE streams.name <> '$leat-users' AND streams.name NOT LIKE '$persistentsubscription-$all::%-parked';

-- What reads of streams show. This repeats the rules of the domain's `Retention`.
CREATE OR REPLACE VIEW leat.events AS
SELECT log.position, streams.name AS stream, log.revision, log.type, log.id,
       timestamptz 'epoch' + log.created * interval '1 microsecond' AS created,
       CASE WHEN log.is_json THEN 'application/json' ELSE 'application/octet-stream' END AS content_type,
       log.data, log.metadata
FROM leat.log
JOIN leat.streams ON streams.id = log.stream_id
WHERE streams.name <> '$leat-users'
  -- The highest revision is that of a tombstone, which also ends the stream's metadata stream.
  AND log.revision >= streams.truncate_before AND log.revision <> 9223372036854775807
  AND (streams.name NOT LIKE '$$%' OR NOT EXISTS (
      SELECT FROM leat.log tombstone
      WHERE tombstone.stream_id = (SELECT id FROM leat.streams subject WHERE subject.name = substr(streams.name, 3))
        AND tombstone.revision = 9223372036854775807))
  AND (streams.max_count IS NULL OR streams.max_count > greatest(streams.scavenged, (
      SELECT max(newest.revision) FROM leat.log newest WHERE newest.stream_id = streams.id)) - log.revision)
  -- The age is capped where its microseconds would overflow.
  AND (streams.max_age IS NULL OR log.created >=
      (SELECT (extract(epoch FROM statement_timestamp()) * 1000000)::bigint)
      - least(streams.max_age, 9000000000000) * 1000000);
