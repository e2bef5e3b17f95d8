-- User-defined indexes.

CREATE OR REPLACE PROCEDURE leat.create_index(
    named text, defined_as text, first_state text, first_target bigint, most_slots bigint, OUT done boolean)
LANGUAGE plpgsql AS $$
BEGIN
    CALL leat.begin_write(true);
    INSERT INTO leat.indexes (name, definition, state, target, slots)
    VALUES (named, defined_as, first_state, first_target, most_slots) ON CONFLICT DO NOTHING;
    done := FOUND;
    COMMIT;
END $$;

CREATE OR REPLACE PROCEDURE leat.change_index(of_index bigint, old_state text, new_state text, new_target bigint, OUT done boolean)
LANGUAGE plpgsql AS $$
BEGIN
    CALL leat.begin_write(true);
    UPDATE leat.indexes SET state = new_state, target = new_target WHERE id = of_index AND state = old_state;
    done := FOUND;
    IF done AND new_state = 'clearing' THEN
        DELETE FROM leat.index_failures WHERE index_id = of_index;
    END IF;
    COMMIT;
END $$;

-- The arguments are three tables, column by column: the indexes, their new entries, and their new failures.
CREATE OR REPLACE PROCEDURE leat.update_indexes(
    role text, epoch uuid,
    ids bigint[], after_watermarks bigint[], new_watermarks bigint[], new_included bigint[], new_failures bigint[],
    new_halts bigint[], first_kept_failures bigint[],
    entry_indexes bigint[], entry_positions bigint[], entry_slots smallint[], entry_keys bytea[],
    failure_indexes bigint[], failure_numbers bigint[], failure_positions bigint[], failure_streams text[],
    failure_revisions bigint[], failure_included boolean[], failure_fields text[], failure_messages text[],
    OUT updated bigint[])
LANGUAGE plpgsql AS $$
BEGIN
    CALL leat.begin_fenced_write(role, epoch);
    updated := '{}';
    FOR n IN 1..cardinality(ids) LOOP
        UPDATE leat.indexes
        SET watermark = new_watermarks[n], included = new_included[n], failures = new_failures[n], halted_at = new_halts[n]
        WHERE id = ids[n] AND state = 'running' AND halted_at IS NULL AND watermark = after_watermarks[n];
        CONTINUE WHEN NOT FOUND;
        updated := updated || ids[n];
        IF ids[n] = ANY (failure_indexes) THEN
            DELETE FROM leat.index_failures WHERE index_id = ids[n] AND number < first_kept_failures[n];
        END IF;
    END LOOP;
    INSERT INTO leat.index_entries
    SELECT * FROM (SELECT unnest(entry_indexes) AS of_index, unnest(entry_positions), unnest(entry_slots), unnest(entry_keys)) e
    WHERE cardinality(updated) = cardinality(ids) OR of_index = ANY (updated);
    IF cardinality(failure_indexes) > 0 THEN
        INSERT INTO leat.index_failures (index_id, number, position, stream, revision, included, field, message)
        SELECT * FROM unnest(failure_indexes, failure_numbers, failure_positions, failure_streams, failure_revisions,
                             failure_included, failure_fields, failure_messages) f (of_index)
        WHERE of_index = ANY (updated);
    END IF;
    COMMIT;
END $$;

CREATE OR REPLACE PROCEDURE leat.skip_event(of_index bigint, at_position bigint, OUT done boolean) LANGUAGE plpgsql AS $$
BEGIN
    CALL leat.begin_write(true);
    UPDATE leat.indexes SET watermark = halted_at, halted_at = NULL WHERE id = of_index AND halted_at = at_position;
    done := FOUND;
    COMMIT;
END $$;

CREATE OR REPLACE FUNCTION leat.entry_positions(
    of_index bigint, wanted bytea, low bigint, high bigint, forwards boolean, rows_max bigint)
RETURNS bigint[]
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET jit = off
SET max_parallel_workers_per_gather = 0 SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    CASE
    WHEN wanted IS NULL AND forwards THEN
        RETURN ARRAY(SELECT position FROM leat.index_entries
                     WHERE index_id = of_index AND slot = 0 AND position BETWEEN low AND high
                     ORDER BY position LIMIT rows_max);
    WHEN wanted IS NULL THEN
        RETURN ARRAY(SELECT position FROM leat.index_entries
                     WHERE index_id = of_index AND slot = 0 AND position BETWEEN low AND high
                     ORDER BY position DESC LIMIT rows_max);
    WHEN forwards THEN
        RETURN ARRAY(SELECT position FROM leat.index_entries
                     WHERE index_id = of_index AND key = wanted AND position BETWEEN low AND high
                     ORDER BY position LIMIT rows_max);
    ELSE
        RETURN ARRAY(SELECT position FROM leat.index_entries
                     WHERE index_id = of_index AND key = wanted AND position BETWEEN low AND high
                     ORDER BY position DESC LIMIT rows_max);
    END CASE;
END $$;

-- `position = p` would give the same result, but the ORDER BY forces the planner to use index_entries_by_key.
CREATE OR REPLACE FUNCTION leat.probe_entries(of_index bigint, wanted bytea, positions bigint[]) RETURNS bigint[]
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN ARRAY(
        SELECT p FROM unnest(positions) p
        WHERE p = (SELECT position FROM leat.index_entries
                   WHERE index_id = of_index AND key = wanted AND position >= p ORDER BY position LIMIT 1));
END $$;

-- Picks rows by position, for leat.load.
CREATE OR REPLACE FUNCTION leat.locate_positions(positions bigint[]) RETURNS tid[]
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN ARRAY(SELECT (SELECT ctid FROM leat.log WHERE position = p) FROM unnest(positions) p);
END $$;

-- Looks each row up by its whole primary key. Left to itself, the planner would scan and filter a wider range.
CREATE OR REPLACE FUNCTION leat.remove_entries(of_index bigint, positions bigint[]) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    DELETE FROM leat.index_entries WHERE ctid = ANY (ARRAY(
        SELECT (SELECT ctid FROM leat.index_entries WHERE index_id = of_index AND slot = s AND position = p)
        FROM generate_series(0, (SELECT slots - 1 FROM leat.indexes WHERE id = of_index)) s, unnest(positions) p));
END $$;

CREATE OR REPLACE PROCEDURE leat.clear_entries(role text, epoch uuid, of_index bigint, positions bigint[]) LANGUAGE plpgsql AS $$
BEGIN
    CALL leat.begin_fenced_write(role, epoch);
    PERFORM leat.remove_entries(of_index, positions);
    COMMIT;
END $$;

-- The entries of an index that is clearing are left to clear_entries, with which this could deadlock.
CREATE OR REPLACE FUNCTION leat.remove_entries_of_gone() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM leat.remove_entries(id, ARRAY(SELECT position FROM gone))
    FROM leat.indexes WHERE state IN ('running', 'stopped', 'deleting');
    DELETE FROM leat.index_failures WHERE position = ANY (ARRAY(SELECT position FROM gone));
    RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER log_takes_entries_along AFTER DELETE ON leat.log REFERENCING OLD TABLE AS gone
FOR EACH STATEMENT EXECUTE FUNCTION leat.remove_entries_of_gone();
