-- Finding XMTP envelopes in the log, and the key that signs them.

-- Each originator's highest sequence, found by skipping along the index, and a row with a null originator for the head
-- of the log.
CREATE OR REPLACE FUNCTION leat.frontier() RETURNS TABLE (originator_id bigint, reached bigint)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    below bigint := 2147483648;
BEGIN
    RETURN QUERY SELECT NULL::bigint, last_position FROM leat.log_end(NULL, NULL, NULL);
    RETURN QUERY SELECT id, scavenged FROM leat.originators;
    LOOP
        SELECT originator, sequence INTO originator_id, reached FROM leat.log WHERE originator < below
        ORDER BY originator DESC, sequence DESC LIMIT 1;
        EXIT WHEN NOT FOUND;
        RETURN NEXT;
        below := originator_id;
    END LOOP;
END $$;

-- `= ANY` and the ORDER BY force the planner to use log_by_topic. It might otherwise walk the whole stream, or all of
-- the originator's envelopes, for each topic.
CREATE OR REPLACE FUNCTION leat.topic_sequences(wanted bigint, stream_names text[], bounds bigint[], through bigint)
RETURNS TABLE (found_sequence bigint, found_position bigint, topic bigint)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET enable_incremental_sort = off
SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY
    SELECT e.sequence, e.position, u.rank - 1
    FROM unnest(stream_names, bounds) WITH ORDINALITY u(name, bound, rank)
    CROSS JOIN LATERAL (SELECT id FROM leat.streams WHERE streams.name = u.name OFFSET 0) s
    CROSS JOIN LATERAL (
        (SELECT sequence, position FROM leat.log
         WHERE stream_id = ANY (ARRAY[s.id]) AND originator = wanted AND sequence > u.bound AND sequence <= through
         ORDER BY stream_id, sequence OFFSET 0)
        UNION ALL
        (SELECT sequence, position FROM leat.log
         WHERE stream_id = ANY (ARRAY[s.id]) AND originator = wanted AND sequence > through
         ORDER BY stream_id, sequence LIMIT 1)) e;
END $$;

CREATE OR REPLACE FUNCTION leat.scan_envelopes(wanted bigint, low bigint, high bigint, rows_max bigint)
RETURNS TABLE (found_sequence bigint, found_position bigint)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY
    SELECT sequence, position FROM leat.log WHERE originator = wanted AND sequence BETWEEN low AND high
    ORDER BY sequence LIMIT rows_max;
END $$;

CREATE OR REPLACE FUNCTION leat.newest_envelopes(stream_names text[]) RETURNS SETOF bigint
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY
    SELECT (SELECT CASE WHEN originator IS NOT NULL THEN position END FROM leat.log
            WHERE stream_id = (SELECT id FROM leat.streams WHERE streams.name = u.name)
            ORDER BY revision DESC LIMIT 1)
    FROM unnest(stream_names) WITH ORDINALITY u(name, rank) ORDER BY u.rank;
END $$;

-- The ORDER BY forces the planner to use log_by_envelope_id.
CREATE OR REPLACE FUNCTION leat.envelope_copies(low_ids uuid[], high_ids uuid[]) RETURNS SETOF bigint
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY
    SELECT (SELECT position FROM leat.log WHERE originator IS NOT NULL AND id BETWEEN u.low AND u.high
            ORDER BY id LIMIT 1)
    FROM unnest(low_ids, high_ids) WITH ORDINALITY u(low, high, rank) ORDER BY u.rank;
END $$;

-- Picks rows for leat.load. The CASE replaces a condition, which would let a plan made for a tiny table search all of
-- an index on envelopes.
CREATE OR REPLACE FUNCTION leat.locate_envelopes(positions bigint[]) RETURNS tid[]
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN ARRAY(
        SELECT (SELECT CASE WHEN originator IS NOT NULL THEN ctid END FROM leat.log WHERE position = wanted)
        FROM unnest(positions) wanted);
END $$;

-- The update changes nothing. It makes the loser of a race wait for the winner's key and return it.
CREATE OR REPLACE PROCEDURE leat.claim_signing_key(INOUT key bytea) LANGUAGE plpgsql AS $$
BEGIN
    CALL leat.begin_write(true);
    INSERT INTO leat.signing_key AS stored (secret) VALUES (key)
    ON CONFLICT (only_row) DO UPDATE SET secret = stored.secret RETURNING secret INTO key;
    COMMIT;
END $$;
