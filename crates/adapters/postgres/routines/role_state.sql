-- What roles store in the same commit as their events, or by itself.

-- A null value removes its key. Each pair of role and key occurs at most once.
CREATE OR REPLACE FUNCTION leat.change_role_state(roles text[], keys bytea[], new_values bytea[]) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    change record;
BEGIN
    INSERT INTO leat.role_state SELECT * FROM unnest(roles, keys, new_values) u(role, key, value) WHERE value IS NOT NULL
    ON CONFLICT (role, key) DO UPDATE SET value = excluded.value;
    FOR change IN SELECT * FROM unnest(roles, keys, new_values) u(role, key, value) WHERE value IS NULL LOOP
        DELETE FROM leat.role_state WHERE role = change.role COLLATE "C" AND key = change.key;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION leat.read_role_state(wanted_role text, keys bytea[]) RETURNS TABLE (is_set boolean, stored bytea)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY
    SELECT s.value IS NOT NULL, s.value FROM unnest(keys) WITH ORDINALITY u(key, rank)
    LEFT JOIN LATERAL (SELECT value FROM leat.role_state WHERE role = wanted_role AND key = u.key OFFSET 0) s ON true
    ORDER BY u.rank;
END $$;

CREATE OR REPLACE FUNCTION leat.scan_role_state(wanted_role text, first_key bytea, end_key bytea, rows_max bigint)
RETURNS TABLE (found_key bytea, stored bytea)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY SELECT key, value FROM leat.role_state
    WHERE role = wanted_role AND key >= first_key AND key < end_key ORDER BY key LIMIT rows_max;
END $$;

CREATE OR REPLACE PROCEDURE leat.save_role_state(own_role text, epoch uuid, keys bytea[], new_values bytea[])
LANGUAGE plpgsql AS $$
BEGIN
    CALL leat.begin_fenced_write(own_role, epoch);
    PERFORM leat.change_role_state(array_fill(own_role, ARRAY[cardinality(keys)]), keys, new_values);
    COMMIT;
END $$;

CREATE OR REPLACE PROCEDURE leat.remove_role_state(
    own_role text, epoch uuid, first_key bytea, end_key bytea, rows_max bigint, OUT removed bigint)
LANGUAGE plpgsql AS $$
BEGIN
    CALL leat.begin_fenced_write(own_role, epoch);
    DELETE FROM leat.role_state WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM leat.role_state WHERE role = own_role AND key >= first_key AND key < end_key
        ORDER BY key LIMIT rows_max));
    GET DIAGNOSTICS removed = ROW_COUNT;
    COMMIT;
END $$;
