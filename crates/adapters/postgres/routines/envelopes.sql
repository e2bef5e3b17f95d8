-- Finding XMTP envelopes in the log, and the key that signs them.

-- Each originator's highest sequence, found by skipping along the index, and a row with a null originator for the head
-- of the log.
CREATE OR REPLACE FUNCTION leat.frontier() RETURNS TABLE (originator_id bigint, reached bigint)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    below bigint := 2147483648;
BEGIN
    RETURN QUERY SELECT NULL::bigint, last_position FROM leat.log_end(NULL, NULL);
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
RETURNS TABLE (place bigint, found_sequence bigint)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET enable_incremental_sort = off
SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY
    SELECT u.rank - 1, e.sequence
    FROM unnest(stream_names, bounds) WITH ORDINALITY u(name, bound, rank)
    CROSS JOIN LATERAL (SELECT id FROM leat.streams WHERE streams.name = u.name OFFSET 0) s
    CROSS JOIN LATERAL (
        (SELECT sequence FROM leat.log
         WHERE stream_id = ANY (ARRAY[s.id]) AND originator = wanted AND sequence > u.bound AND sequence <= through
         ORDER BY stream_id, sequence OFFSET 0)
        UNION ALL
        (SELECT sequence FROM leat.log
         WHERE stream_id = ANY (ARRAY[s.id]) AND originator = wanted AND sequence > through
         ORDER BY stream_id, sequence LIMIT 1)) e;
END $$;

-- This function and the next pick rows for leat.load.
CREATE OR REPLACE FUNCTION leat.scan_envelopes(wanted bigint, low bigint, high bigint, rows_max bigint) RETURNS tid[]
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN ARRAY(SELECT ctid FROM leat.log WHERE originator = wanted AND sequence BETWEEN low AND high
                 ORDER BY sequence LIMIT rows_max);
END $$;

-- BETWEEN and ORDER BY replace `=`, which would let a plan made for a tiny table search all of log_by_topic.
CREATE OR REPLACE FUNCTION leat.locate_envelopes(wanted bigint, sequences bigint[]) RETURNS tid[]
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN ARRAY(
        SELECT (SELECT ctid FROM leat.log WHERE originator = wanted AND sequence BETWEEN n AND n ORDER BY sequence)
        FROM unnest(sequences) n);
END $$;

CREATE OR REPLACE FUNCTION leat.newest_envelopes(stream_names text[]) RETURNS TABLE (originator_id bigint, last_sequence bigint)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY
    SELECT e.originator, e.sequence
    FROM unnest(stream_names) WITH ORDINALITY u(name, rank)
    LEFT JOIN LATERAL (SELECT originator, sequence FROM leat.log
                       WHERE stream_id = (SELECT id FROM leat.streams WHERE streams.name = u.name)
                       ORDER BY revision DESC LIMIT 1) e ON true
    ORDER BY u.rank;
END $$;

-- The update changes nothing. It makes the loser of a race wait for the winner's key and return it.
CREATE OR REPLACE PROCEDURE leat.claim_signing_key(INOUT key bytea) LANGUAGE plpgsql AS $$
BEGIN
    CALL leat.begin_write(true);
    INSERT INTO leat.signing_key AS stored (secret) VALUES (key)
    ON CONFLICT (only_row) DO UPDATE SET secret = stored.secret RETURNING secret INTO key;
    COMMIT;
END $$;
