-- The views and functions that users query. Everything else in this schema but leat.append is internal.
--
-- They are replaced and never dropped, which keeps users' grants and their own views. So a new column goes last. No view
-- shows $leat-users, which holds the password hashes.

-- Null for bytes that jsonb cannot hold. The views call it with the querying user's rights, so it touches no table.
CREATE OR REPLACE FUNCTION leat.json_or_null(bytes bytea) RETURNS jsonb
LANGUAGE plpgsql IMMUTABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN convert_from(CASE WHEN substr(bytes, 1, 3) = decode('efbbbf', 'hex') THEN substr(bytes, 4) ELSE bytes END, 'UTF8')::jsonb;
EXCEPTION WHEN data_exception OR program_limit_exceeded OR feature_not_supported THEN
    RETURN NULL;
END $$;
GRANT EXECUTE ON FUNCTION leat.json_or_null TO PUBLIC;

-- What $all shows.
CREATE OR REPLACE VIEW leat.all_events AS
SELECT log.position, streams.name AS stream, log.revision, types.name AS type, log.id,
       timestamptz 'epoch' + log.created * interval '1 microsecond' AS created,
       CASE WHEN log.is_json THEN 'application/json' ELSE 'application/octet-stream' END AS content_type,
       log.data, log.metadata, categories.name AS category,
       leat.json_or_null(log.data) AS data_json, leat.json_or_null(nullif(log.metadata, '')) AS metadata_json
FROM leat.log
JOIN leat.streams ON streams.id = log.stream_id
LEFT JOIN leat.types ON types.id = log.type_id
LEFT JOIN leat.categories ON categories.id = log.category_id
WHERE streams.name <> '$leat-users' AND streams.name NOT LIKE '$persistentsubscription-$all::%-parked';

-- What reads of streams show. This repeats the rules of the domain's `Retention`.
CREATE OR REPLACE VIEW leat.events AS
SELECT log.position, streams.name AS stream, log.revision, types.name AS type, log.id,
       timestamptz 'epoch' + log.created * interval '1 microsecond' AS created,
       CASE WHEN log.is_json THEN 'application/json' ELSE 'application/octet-stream' END AS content_type,
       log.data, log.metadata, categories.name AS category,
       leat.json_or_null(log.data) AS data_json, leat.json_or_null(nullif(log.metadata, '')) AS metadata_json
FROM leat.log
JOIN leat.streams ON streams.id = log.stream_id
LEFT JOIN leat.types ON types.id = log.type_id
LEFT JOIN leat.categories ON categories.id = log.category_id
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

-- This repeats the rules of the domain's `Progress` and `Parked`. Both texts are a format, a checksum and JSON.
CREATE OR REPLACE VIEW leat.group_progress AS
SELECT g.address AS source, g.name, (d ->> 'paused')::boolean AS paused,
       CASE WHEN floor > (p ->> 'origin')::bigint THEN floor - 1 END AS checkpoint,
       (p ->> 'next')::bigint AS next_offset,
       (jsonb_array_length(p -> 'unfinished') + deferred.count)::bigint AS unfinished,
       ((p -> 'parked' ->> 'end')::bigint + jsonb_array_length(p -> 'parked' -> 'outbox') - done.count)::bigint AS parked
FROM leat.groups g,
     leat.json_or_null(convert_to(substr(g.definition, 20), 'UTF8')) d,
     leat.json_or_null(convert_to(substr(g.progress, 20), 'UTF8')) p,
     LATERAL (SELECT min((value ->> 'from')::bigint) AS first, coalesce(sum((value ->> 'count')::bigint), 0) AS count
              FROM jsonb_each(p -> 'deferred')) deferred,
     LATERAL (SELECT coalesce(sum((value ->> 1)::bigint - (value ->> 0)::bigint), 0) AS count
              FROM jsonb_array_elements(p -> 'parked' -> 'done')) done,
     least((p ->> 'next')::bigint, (p -> 'unfinished' ->> 0)::bigint, deferred.first) floor
WHERE NOT g.deleted;

-- `state` repeats the domain's `IndexPhase`.
CREATE OR REPLACE VIEW leat.index_progress AS
SELECT name,
       CASE WHEN state = 'stopped' THEN 'stopped' WHEN halted_at IS NOT NULL THEN 'halted'
            WHEN watermark < target THEN 'building' ELSE 'live' END AS state,
       watermark AS position, included AS entries, failures, halted_at
FROM leat.indexes WHERE state IN ('running', 'stopped');

-- The position of the first event created at or after `at`, or the one after the last event. It bisects each part of
-- the log between two steps back of the clock over `at`, in which older events come before newer ones.
CREATE OR REPLACE FUNCTION leat.position_at(at timestamptz) RETURNS bigint
LANGUAGE plpgsql STABLE STRICT SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    micros numeric := extract(epoch FROM at) * 1000000;
    log_end bigint := (SELECT coalesce(max(position), 0) + 1 FROM leat.log);
    part_end bigint := 1;
    low bigint;
    high bigint;
    middle bigint;
    probed record;
    answer bigint;
BEGIN
    WHILE answer IS NULL AND part_end < log_end LOOP
        low := part_end;
        part_end := (SELECT coalesce(min(position), log_end) FROM leat.steps_back
                     WHERE position > low AND to_time < micros AND micros <= from_time);
        high := part_end;
        WHILE low < high LOOP
            middle := low + (high - low) / 2;
            SELECT position, created INTO probed FROM leat.log
            WHERE position >= middle AND position < high ORDER BY position LIMIT 1;
            IF probed.created < micros THEN
                low := probed.position + 1;
            ELSE
                answer := coalesce(probed.position, answer);
                high := middle;
            END IF;
        END LOOP;
    END LOOP;
    RETURN coalesce(answer, log_end);
END $$;
