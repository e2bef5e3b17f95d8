-- Reads that find their own way: they apply a stream's rules, or search for an ordinal, without a round trip between
-- the steps. The notes at the top of read.sql hold here too.

-- These two mirror Retention::first_kept and Retention::oldest_kept. They only spare the transfer of hidden events: the
-- server still checks each row. The planner inlines them.
CREATE OR REPLACE FUNCTION leat.first_kept(truncate_before bigint, max_count bigint, last bigint) RETURNS bigint
LANGUAGE sql IMMUTABLE RETURN greatest(truncate_before, last - max_count + 1);

-- An age of over 30,000 years could overflow, and hides nothing.
CREATE OR REPLACE FUNCTION leat.oldest_kept(max_age bigint, now bigint) RETURNS bigint
LANGUAGE sql IMMUTABLE
RETURN CASE WHEN max_age < 1000000000000 THEN now - max_age * 1000000 ELSE -9223372036854775807 END;

-- A stream's state, and the limits for its rows in leat.read_streams, into which the planner inlines this.
--
-- `size_max` shares `bytes_max` evenly among the rows that can come, since a running total would cost as much as the
-- rest of the read. Expired rows are passed over only if there can be no more than `expired_max` of them.
-- Each OFFSET 0 has its columns computed once, where the planner would repeat them for each use and each row.
CREATE OR REPLACE FUNCTION leat.stream_to_read(
    wanted text, low bigint, high bigint, rows_max bigint, bytes_max bigint, expired_max bigint, now bigint)
RETURNS TABLE (id bigint, last bigint, truncate_before bigint, max_count bigint, max_age bigint,
               first bigint, oldest bigint, size_max bigint)
LANGUAGE sql STABLE AS $$
    SELECT id, last, truncate_before, max_count, max_age, first,
           leat.oldest_kept(CASE WHEN least(last, high) - first < expired_max THEN max_age END, now),
           bytes_max / (greatest(least(rows_max - 1, least(last, high) - first), 0) + 1)
    FROM (SELECT *, greatest(low, lowest, leat.first_kept(truncate_before, max_count, last)) AS first
          FROM (SELECT id, truncate_before, max_count, max_age,
                       greatest(scavenged, (SELECT revision FROM leat.log WHERE stream_id = r.id
                                            ORDER BY revision DESC LIMIT 1)) AS last,
                       CASE WHEN scavenged IS NOT NULL THEN (SELECT revision FROM leat.log WHERE stream_id = r.id
                                                             ORDER BY revision LIMIT 1) END AS lowest
                FROM leat.streams r WHERE name = wanted OFFSET 0) stored OFFSET 0) s
    OFFSET 0
$$;

-- The first events of many streams, each with its stream's state. `read` counts the streams from 1. A stream without
-- events to show has one row with a null position, and a stream that is not stored has none. An event that is too large
-- has null data.
--
-- Each direction has its own statement, since starting one for both would cost as much as reading ten events.
CREATE OR REPLACE FUNCTION leat.read_streams(
    names text[], starts bigint[], are_forwards boolean[], row_limits bigint[], bytes_max bigint, expired_max bigint,
    now bigint)
RETURNS TABLE ("position" bigint, read bigint, revision bigint, created bigint, category_ordinal bigint,
               type_ordinal bigint, id uuid, type text, is_json boolean, data bytea, metadata bytea,
               originator bigint, sequence bigint, expires bigint,
               truncate_before bigint, max_count bigint, max_age bigint, stream_last bigint)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    IF true = ANY (are_forwards) THEN
        RETURN QUERY
        SELECT e.position, u.read::bigint, e.revision, e.created, e.category_ordinal, e.type_ordinal, e.id, e.type,
               e.is_json, e.data, e.metadata, e.originator, e.sequence, e.expires,
               nullif(s.truncate_before, 0), s.max_count, s.max_age, s.last
        FROM (SELECT unnest(array_positions(are_forwards, true))) u(read)
        CROSS JOIN LATERAL leat.stream_to_read(
            names[u.read], starts[u.read], NULL, row_limits[u.read], bytes_max, expired_max, now) s
        LEFT JOIN LATERAL (
            SELECT l.position, l.revision, l.created, l.category_ordinal, l.type_ordinal, l.id, l.type, l.is_json,
                   CASE WHEN length(l.data) + length(l.metadata) <= s.size_max THEN l.data END AS data,
                   CASE WHEN length(l.data) + length(l.metadata) <= s.size_max THEN l.metadata END AS metadata,
                   l.originator, l.sequence, l.expires
            FROM leat.log l
            WHERE l.stream_id = s.id AND l.revision >= s.first AND l.created >= s.oldest
            ORDER BY l.revision LIMIT row_limits[u.read]) e ON true;
    END IF;
    IF false = ANY (are_forwards) THEN
        RETURN QUERY
        SELECT e.position, u.read::bigint, e.revision, e.created, e.category_ordinal, e.type_ordinal, e.id, e.type,
               e.is_json, e.data, e.metadata, e.originator, e.sequence, e.expires,
               nullif(s.truncate_before, 0), s.max_count, s.max_age, s.last
        FROM (SELECT unnest(array_positions(are_forwards, false))) u(read)
        CROSS JOIN LATERAL leat.stream_to_read(
            names[u.read], 0, starts[u.read], row_limits[u.read], bytes_max, expired_max, now) s
        LEFT JOIN LATERAL (
            SELECT l.position, l.revision, l.created, l.category_ordinal, l.type_ordinal, l.id, l.type, l.is_json,
                   CASE WHEN length(l.data) + length(l.metadata) <= s.size_max THEN l.data END AS data,
                   CASE WHEN length(l.data) + length(l.metadata) <= s.size_max THEN l.metadata END AS metadata,
                   l.originator, l.sequence, l.expires
            FROM leat.log l
            WHERE l.stream_id = s.id AND l.revision BETWEEN s.first AND starts[u.read] AND l.created >= s.oldest
            ORDER BY l.revision DESC LIMIT row_limits[u.read]) e ON true;
    END IF;
END $$;

-- As leat.locate_positions, for positions that ascend or descend. Where they lie close together, one walk along the log
-- costs half as much as a lookup for each. IS TRUE makes the planner hash the list, and not join it.
CREATE OR REPLACE FUNCTION leat.locate_sorted(positions bigint[]) RETURNS tid[]
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    first bigint := positions[1];
    last bigint := positions[cardinality(positions)];
BEGIN
    CASE WHEN abs(last - first) >= 4 * cardinality(positions) THEN
        RETURN leat.locate_positions(positions);
    WHEN first <= last THEN
        RETURN ARRAY(SELECT ctid FROM leat.log WHERE position BETWEEN first AND last
                     AND (position IN (SELECT unnest(positions))) IS TRUE ORDER BY position);
    ELSE
        RETURN ARRAY(SELECT ctid FROM leat.log WHERE position BETWEEN last AND first
                     AND (position IN (SELECT unnest(positions))) IS TRUE ORDER BY position DESC);
    END CASE;
END $$;

-- Goes between the two halves of a read. It keeps the first `rows_max` of the rows that retention shows, in the order of
-- their positions. The last of `addresses` counts as shown, so that the reader learns how far it got.
CREATE OR REPLACE FUNCTION leat.drop_hidden(addresses tid[], forwards boolean, rows_max bigint, now bigint) RETURNS tid[]
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    last_address tid := addresses[cardinality(addresses)];
    stream_ids bigint[];
    firsts bigint[];
    oldests bigint[];
BEGIN
    -- The rules are read once for each stream, and kept for those streams that may have a row to show.
    SELECT array_agg(g.stream_id), array_agg(s.first), array_agg(s.oldest) INTO stream_ids, firsts, oldests
    FROM (SELECT stream_id, max(revision) AS revision, max(created) AS created
          FROM (SELECT stream_id, revision, created FROM leat.log WHERE ctid = ANY (addresses) OFFSET 0) l
          GROUP BY stream_id) g
    CROSS JOIN LATERAL (
        SELECT leat.oldest_kept(max_age, now) AS oldest,
               leat.first_kept(truncate_before, max_count, CASE WHEN max_count IS NOT NULL THEN greatest(scavenged,
                   (SELECT revision FROM leat.log WHERE stream_id = r.id ORDER BY revision DESC LIMIT 1)) END) AS first
        FROM leat.streams r WHERE id = g.stream_id OFFSET 0) s
    WHERE g.revision >= s.first AND g.created >= s.oldest;
    IF stream_ids IS NULL THEN
        RETURN ARRAY[last_address];
    END IF;
    -- A full join cannot be a nested loop, which the planner would choose, since it expects arrays to be short.
    RETURN ARRAY(
        SELECT address FROM (
            SELECT * FROM (SELECT ctid AS address, position, stream_id, revision, created
                           FROM leat.log WHERE ctid = ANY (addresses) OFFSET 0) l
            FULL JOIN unnest(stream_ids, firsts, oldests) s(id, first, oldest) ON s.id = l.stream_id OFFSET 0) joined
        WHERE (revision >= first AND created >= oldest) OR address = last_address
        ORDER BY CASE WHEN forwards THEN position ELSE -position END LIMIT rows_max);
END $$;

-- The first event of a category or a type at or after a position.
CREATE OR REPLACE FUNCTION leat.member_from(is_category boolean, subset_id bigint, low bigint, OUT at bigint, OUT ordinal bigint)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF is_category THEN
        SELECT position, category_ordinal INTO at, ordinal FROM leat.log
        WHERE category_id = ANY (ARRAY[subset_id]) AND category_id IS NOT NULL AND position >= low
        ORDER BY category_id, position LIMIT 1;
    ELSE
        SELECT position, type_ordinal INTO at, ordinal FROM leat.log
        WHERE type_id = ANY (ARRAY[subset_id]) AND type_ordinal IS NOT NULL AND position >= low
        ORDER BY type_id, position LIMIT 1;
    END IF;
END $$;

-- Bisects the positions of a category or a type. An index on ordinals would slow every append.
CREATE OR REPLACE FUNCTION leat.find_ordinal(
    is_category boolean, subset_name text, wanted bigint, OUT last bigint, OUT head bigint, OUT low bigint)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    subset_id bigint;
    high bigint;
    probe bigint := 0;
    member record;
BEGIN
    IF is_category THEN
        subset_id := (SELECT id FROM leat.categories WHERE name = subset_name);
        last := (SELECT c.last FROM leat.counters('{}', ARRAY[subset_name], '{}', '{}') c);
    ELSE
        subset_id := (SELECT id FROM leat.types WHERE name = subset_name);
        last := (SELECT c.last FROM leat.counters('{}', '{}', ARRAY[subset_name], '{}') c);
    END IF;
    head := (SELECT last_position FROM leat.commits ORDER BY first_position DESC LIMIT 1);
    -- Every event below `low` has a lower ordinal than the one wanted, and none from `high` on has.
    high := head + 1;
    low := CASE WHEN wanted <= last THEN 0 ELSE high END;
    WHILE low < high LOOP
        member := leat.member_from(is_category, subset_id, probe);
        IF member.ordinal < wanted THEN
            low := member.at + 1;
        ELSIF member.ordinal = wanted THEN
            low := member.at;
            EXIT;
        ELSE
            high := probe;
        END IF;
        probe := (low + high) / 2;
    END LOOP;
END $$;
