-- Removing events that are hidden or expired.

-- Removes rows. The same statement records the highest revision, ordinals and sequence among them, so that those
-- numbers are not given out again.
CREATE OR REPLACE FUNCTION leat.remove(positions bigint[]) RETURNS bigint
LANGUAGE sql SET enable_seqscan = off SET jit = off AS $$
    WITH gone AS (
        DELETE FROM leat.log WHERE position = ANY (positions)
        RETURNING stream_id, revision, category_id, category_ordinal, type_id, type_ordinal, originator, sequence
    ), streams AS (
        UPDATE leat.streams SET scavenged = greatest(scavenged, mark)
        FROM (SELECT stream_id, max(revision) AS mark FROM gone GROUP BY 1) g WHERE id = g.stream_id
    ), categories AS (
        UPDATE leat.categories SET scavenged = greatest(scavenged, mark)
        FROM (SELECT category_id, max(category_ordinal) AS mark FROM gone GROUP BY 1) g WHERE id = g.category_id
    ), types AS (
        UPDATE leat.types SET scavenged = greatest(scavenged, mark)
        FROM (SELECT type_id, max(type_ordinal) AS mark FROM gone GROUP BY 1) g WHERE id = g.type_id
    ), originators AS (
        INSERT INTO leat.originators AS o SELECT originator, max(sequence) FROM gone WHERE originator IS NOT NULL GROUP BY 1
        ON CONFLICT (id) DO UPDATE SET scavenged = greatest(o.scavenged, excluded.scavenged)
    )
    SELECT count(*) FROM gone;
$$;

CREATE OR REPLACE FUNCTION leat.try_remove_hidden(
    stream_name text, low bigint, before bigint, hiding_metadata bigint, rows_max bigint)
RETURNS bigint
LANGUAGE plpgsql SET enable_seqscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    positions bigint[] := ARRAY(
        SELECT position FROM leat.log
        WHERE stream_id = (SELECT id FROM leat.streams WHERE name = stream_name) AND revision >= low AND revision < before
        ORDER BY revision LIMIT rows_max);
BEGIN
    IF cardinality(positions) = 0 THEN
        RETURN 0;
    END IF;
    -- The writer changes the rules in this row, so they cannot change until the removal has committed.
    PERFORM FROM leat.streams WHERE name = stream_name AND last_metadata IS NOT DISTINCT FROM hiding_metadata FOR UPDATE;
    RETURN CASE WHEN FOUND THEN leat.remove(positions) ELSE 0 END;
END $$;

CREATE OR REPLACE PROCEDURE leat.remove_hidden(
    role text, epoch uuid, stream_name text, low bigint, before bigint, hiding_metadata bigint, rows_max bigint,
    OUT removed bigint)
LANGUAGE plpgsql AS $$
BEGIN
    CALL leat.begin_fenced_write(role, epoch);
    removed := leat.try_remove_hidden(stream_name, low, before, hiding_metadata, rows_max);
    COMMIT;
END $$;

CREATE OR REPLACE PROCEDURE leat.remove_expired(role text, epoch uuid, before bigint, rows_max bigint, OUT removed bigint)
LANGUAGE plpgsql AS $$
BEGIN
    CALL leat.begin_fenced_write(role, epoch);
    SET LOCAL enable_seqscan = off;
    removed := leat.remove(ARRAY(SELECT position FROM leat.log WHERE expires < before ORDER BY expires LIMIT rows_max));
    COMMIT;
END $$;

CREATE OR REPLACE PROCEDURE leat.save_scavenge(role text, epoch uuid, new leat.scavenge) LANGUAGE plpgsql AS $$
BEGIN
    CALL leat.begin_fenced_write(role, epoch);
    INSERT INTO leat.scavenge SELECT new.*
    ON CONFLICT (only_row) DO UPDATE
    SET id = new.id, done_through = new.done_through, removed = new.removed, ended = new.ended,
        interruption = new.interruption;
    COMMIT;
END $$;
