-- Reading the log.
--
-- Queries are functions so that they can carry planner settings without relying on connection state.
-- A plan is cached, and one made while a table was tiny would go on scanning it once it is large. For the
-- same reason, joins are written as LATERAL with OFFSET 0, which leaves the planner only a lookup by key.

-- The time of day, in microseconds since the Unix epoch.
CREATE OR REPLACE FUNCTION leat.clock() RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    RETURN extract(epoch FROM clock_timestamp()) * 1000000;
END $$;

-- A read has two halves: leat.scan or leat.locate picks rows, and leat.load fetches them. Both halves
-- must be in one statement, so that they share a snapshot in which the row addresses (ctids) stay valid.
CREATE OR REPLACE FUNCTION leat.scan(subset text, subset_name text, low bigint, high bigint, forwards boolean, rows_max bigint)
RETURNS tid[]
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET jit = off
SET max_parallel_workers_per_gather = 0 SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    subset_id bigint;
BEGIN
    CASE subset
    WHEN 'log' THEN
        IF forwards THEN
            RETURN ARRAY(SELECT ctid FROM leat.log WHERE position BETWEEN low AND high ORDER BY position LIMIT rows_max);
        END IF;
        RETURN ARRAY(SELECT ctid FROM leat.log WHERE position BETWEEN low AND high ORDER BY position DESC LIMIT rows_max);
    WHEN 'stream' THEN
        subset_id := (SELECT id FROM leat.streams WHERE name = subset_name);
        IF forwards THEN
            RETURN ARRAY(SELECT ctid FROM leat.log WHERE stream_id = subset_id AND revision BETWEEN low AND high
                         ORDER BY revision LIMIT rows_max);
        END IF;
        RETURN ARRAY(SELECT ctid FROM leat.log WHERE stream_id = subset_id AND revision BETWEEN low AND high
                     ORDER BY revision DESC LIMIT rows_max);
    WHEN 'category' THEN
        subset_id := (SELECT id FROM leat.categories WHERE name = subset_name);
        IF forwards THEN
            RETURN ARRAY(SELECT ctid FROM leat.log
                         WHERE category_id = ANY (ARRAY[subset_id]) AND category_id IS NOT NULL
                           AND position BETWEEN low AND high
                         ORDER BY category_id, position LIMIT rows_max);
        END IF;
        RETURN ARRAY(SELECT ctid FROM leat.log
                     WHERE category_id = ANY (ARRAY[subset_id]) AND category_id IS NOT NULL
                       AND position BETWEEN low AND high
                     ORDER BY category_id DESC, position DESC LIMIT rows_max);
    WHEN 'type' THEN
        subset_id := (SELECT id FROM leat.types WHERE name = subset_name);
        IF forwards THEN
            RETURN ARRAY(SELECT ctid FROM leat.log
                         WHERE type_id = ANY (ARRAY[subset_id]) AND type_ordinal IS NOT NULL
                           AND position BETWEEN low AND high
                         ORDER BY type_id, position LIMIT rows_max);
        END IF;
        RETURN ARRAY(SELECT ctid FROM leat.log
                     WHERE type_id = ANY (ARRAY[subset_id]) AND type_ordinal IS NOT NULL
                       AND position BETWEEN low AND high
                     ORDER BY type_id DESC, position DESC LIMIT rows_max);
    END CASE;
END $$;

CREATE OR REPLACE FUNCTION leat.locate(stream_names text[], revisions bigint[]) RETURNS tid[]
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN ARRAY(
        SELECT (SELECT ctid FROM leat.log
                WHERE stream_id = (SELECT id FROM leat.streams WHERE name = u.name) AND revision = u.revision)
        FROM unnest(stream_names, revisions) u(name, revision));
END $$;

-- Returns the rows up to the one whose payload reaches the byte budget; with a null budget, all rows without payloads.
-- Each row comes once and unsorted, which is a third cheaper. Taking a payload's length does not read the payload.
CREATE OR REPLACE FUNCTION leat.load(addresses tid[], budget bigint)
RETURNS TABLE ("position" bigint, stream text, revision bigint, created bigint, category_ordinal bigint,
               type_ordinal bigint, id uuid, type text, is_json boolean, data bytea, metadata bytea,
               originator bigint, sequence bigint, expires bigint,
               truncate_before bigint, max_count bigint, max_age bigint, stream_last bigint)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    total bigint;
    stream_ids bigint[];
    is_any_ruled boolean;
BEGIN
    SELECT sum(length(l.data) + length(l.metadata)), array_agg(l.stream_id) INTO total, stream_ids
    FROM leat.log l WHERE ctid = ANY (addresses);
    -- Most pages have no stream with retention rules, and one check for the page is far cheaper than one for each row.
    -- The ORDER BY rules out the index streams_ruled, which a plan made while it was empty would walk.
    is_any_ruled := (SELECT r.id FROM leat.streams r WHERE r.id = ANY (stream_ids)
                     AND (r.truncate_before > 0 OR r.max_count IS NOT NULL OR r.max_age IS NOT NULL)
                     ORDER BY r.id LIMIT 1) IS NOT NULL;
    -- A running total costs several times as much as a plain sum, and most pages fit the budget.
    IF budget <= total THEN
        addresses := ARRAY(
            SELECT address FROM (
                SELECT u.*, sum(size) OVER (ORDER BY u.rank ROWS UNBOUNDED PRECEDING) - size AS spent
                FROM unnest(addresses) WITH ORDINALITY u(address, rank)
                CROSS JOIN LATERAL (SELECT length(l.data) + length(l.metadata) AS size
                                    FROM leat.log l WHERE ctid = u.address OFFSET 0) l) running
            WHERE spent < budget);
    END IF;
    RETURN QUERY
    SELECT e.position, e.stream, e.revision, e.created, e.category_ordinal, e.type_ordinal, e.id, e.type, e.is_json,
           CASE WHEN budget IS NULL THEN '' ELSE e.data END, CASE WHEN budget IS NULL THEN '' ELSE e.metadata END,
           e.originator, e.sequence, e.expires, s.truncate_before, s.max_count, s.max_age,
           CASE WHEN s.max_count IS NOT NULL THEN greatest(s.scavenged,
               (SELECT l.revision FROM leat.log l WHERE l.stream_id = s.id ORDER BY l.revision DESC LIMIT 1)) END
    FROM leat.log e
    -- The ORDER BY again rules out streams_ruled. With `=` in place of BETWEEN, the planner would drop it.
    LEFT JOIN LATERAL (SELECT * FROM leat.streams r WHERE is_any_ruled AND r.id BETWEEN e.stream_id AND e.stream_id
                       AND (r.truncate_before > 0 OR r.max_count IS NOT NULL OR r.max_age IS NOT NULL)
                       ORDER BY r.id OFFSET 0) s ON true
    WHERE e.ctid = ANY (addresses);
END $$;
