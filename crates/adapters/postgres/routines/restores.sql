-- Noticing a restore, jumping ahead, and counting events where positions have gaps.

-- Identifies where the log is stored. The result changes after a restore into another cluster or database, a restore of
-- the schema in place, a promotion or a point-in-time recovery, but not after a restart, a crash or VACUUM FULL.
--
-- Anyone may call the two system functions by default. A part that a hosting provider withholds is shown as `?`. This
-- function runs as its owner, so that nodes with different rights get the same result.
CREATE OR REPLACE FUNCTION leat.fingerprint() RETURNS text
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    cluster_id text := '?';
    timeline text := '?';
BEGIN
    BEGIN
        cluster_id := (pg_control_system()).system_identifier;
    EXCEPTION WHEN insufficient_privilege OR feature_not_supported OR object_not_in_prerequisite_state THEN
    END;
    BEGIN
        -- The control file has the timeline too, but only from the first checkpoint after a promotion.
        timeline := left(pg_walfile_name(pg_current_wal_lsn()), 8);
    EXCEPTION WHEN insufficient_privilege OR feature_not_supported OR object_not_in_prerequisite_state THEN
    END;
    RETURN format('cluster %s timeline %s database %s table %s', cluster_id, timeline,
                  (SELECT oid FROM pg_database WHERE datname = current_database()), 'leat.commits'::regclass::oid);
END $$;

-- A new log, or one from a release that recorded no location, adopts its current location.
INSERT INTO leat.location (fingerprint) VALUES (leat.fingerprint()) ON CONFLICT DO NOTHING;

-- For operators, after a restore that leaves the fingerprint as it was.
CREATE OR REPLACE PROCEDURE leat.mark_restored() LANGUAGE sql AS $$
    UPDATE leat.location SET fingerprint = 'restored';
$$;

-- `positions` are those of the events in a commit that moves the head from `after_position` to `head_position`.
CREATE OR REPLACE FUNCTION leat.record_gaps(after_position bigint, head_position bigint, positions bigint[])
RETURNS void LANGUAGE plpgsql SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    skipped_before bigint := coalesce((SELECT skipped FROM leat.gaps ORDER BY first_position DESC LIMIT 1), 0);
BEGIN
    INSERT INTO leat.gaps
    SELECT below + 1, above - 1, skipped_before + above - after_position - rank
    FROM unnest(after_position || positions, positions || (head_position + 1)) WITH ORDINALITY u(below, above, rank)
    WHERE above > below + 1;
END $$;

CREATE OR REPLACE FUNCTION leat.count_through(positions bigint[]) RETURNS SETOF bigint
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY
    SELECT greatest(u.position, g.last_position) - coalesce(g.skipped, 0)
    FROM unnest(positions) WITH ORDINALITY u(position, rank)
    LEFT JOIN LATERAL (SELECT * FROM leat.gaps WHERE first_position <= u.position
                       ORDER BY first_position DESC LIMIT 1) g ON true
    ORDER BY u.rank;
END $$;

CREATE OR REPLACE PROCEDURE leat.jump(last_jump bigint, target bigint, new_token uuid) LANGUAGE plpgsql AS $$
DECLARE
    newest leat.commits;
BEGIN
    CALL leat.begin_write(false);
    -- Reads wait for the jump, and a primary that was just promoted may have no standby yet. A standby that
    -- misses the jump makes its own when it is promoted.
    SET LOCAL synchronous_commit = local;
    -- Blocks swaps and other jumps, but not reads. A compare-and-swap could lose to a busy writer for ever.
    LOCK TABLE leat.commits IN EXCLUSIVE MODE;
    SELECT * INTO newest FROM leat.commits ORDER BY first_position DESC LIMIT 1;
    IF newest.last_position < target AND last_jump = (SELECT coalesce(max(to_position), 0) FROM leat.jumps) THEN
        INSERT INTO leat.jumps VALUES (target, newest.last_position);
        PERFORM leat.record_gaps(newest.last_position, target, '{}');
        newest.first_position := newest.last_position + 1;
        newest.last_position := target;
        newest.token := new_token;
        INSERT INTO leat.commits SELECT newest.*;
        UPDATE leat.location SET fingerprint = leat.fingerprint();
    END IF;
    COMMIT;
END $$;
