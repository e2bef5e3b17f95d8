-- What only an import writes. The crate leat-sql describes the JSON.

CREATE OR REPLACE FUNCTION leat.is_importing() RETURNS boolean LANGUAGE plpgsql STABLE SET enable_seqscan = off AS $$
BEGIN
    RETURN EXISTS (SELECT FROM leat.role_state WHERE role = 'importer' AND key = 'unfinished');
END $$;

CREATE OR REPLACE PROCEDURE leat.raise_marks(marks jsonb) LANGUAGE plpgsql AS $$
BEGIN
    CALL leat.begin_write(true);
    INSERT INTO leat.streams AS s (name, scavenged)
    SELECT m ->> 1, max((m ->> 2)::bigint) FROM jsonb_array_elements(marks) m WHERE m ->> 0 = 'stream' GROUP BY 1
    ON CONFLICT (name) DO UPDATE SET scavenged = greatest(s.scavenged, excluded.scavenged);
    INSERT INTO leat.categories AS c (name, scavenged)
    SELECT m ->> 1, max((m ->> 2)::bigint) FROM jsonb_array_elements(marks) m WHERE m ->> 0 = 'category' GROUP BY 1
    ON CONFLICT (name) DO UPDATE SET scavenged = greatest(c.scavenged, excluded.scavenged);
    INSERT INTO leat.types AS t (name, scavenged)
    SELECT m ->> 1, max((m ->> 2)::bigint) FROM jsonb_array_elements(marks) m WHERE m ->> 0 = 'type' GROUP BY 1
    ON CONFLICT (name) DO UPDATE SET scavenged = greatest(t.scavenged, excluded.scavenged);
    INSERT INTO leat.originators AS o (id, scavenged)
    SELECT (m ->> 1)::bigint, max((m ->> 2)::bigint) FROM jsonb_array_elements(marks) m
    WHERE m ->> 0 = 'originator' GROUP BY 1
    ON CONFLICT (id) DO UPDATE SET scavenged = greatest(o.scavenged, excluded.scavenged);
    UPDATE leat.streams SET has_unconfirmed_rules = true
    WHERE name = ANY (ARRAY(SELECT m ->> 1 FROM jsonb_array_elements(marks) m WHERE m ->> 0 = 'unconfirmed'));
    IF EXISTS (SELECT FROM jsonb_array_elements(marks) m WHERE m ->> 0 = 'no state') THEN
        DELETE FROM leat.role_state WHERE role <> 'importer';
    END IF;
    INSERT INTO leat.role_state
    SELECT m ->> 1, decode(m ->> 2, 'hex'), decode(m ->> 3, 'hex') FROM jsonb_array_elements(marks) m
    WHERE m ->> 0 = 'state'
    ON CONFLICT (role, key) DO UPDATE SET value = excluded.value;
    COMMIT;
END $$;

CREATE OR REPLACE PROCEDURE leat.finish_import(
    head_token uuid, new_groups jsonb, new_jumps jsonb, is_restored boolean, OUT done boolean)
LANGUAGE plpgsql AS $$
BEGIN
    CALL leat.begin_write(true);
    -- Blocks swaps and other calls of this, but not reads.
    LOCK TABLE leat.commits IN EXCLUSIVE MODE;
    done := (SELECT token FROM leat.commits ORDER BY first_position DESC LIMIT 1) = head_token
            AND NOT EXISTS (SELECT FROM leat.groups);
    IF done THEN
        INSERT INTO leat.groups (address, name, version, definition, progress, deleted)
        SELECT g ->> 0, g ->> 1, (g ->> 2)::bigint, g ->> 3, g ->> 4, (g ->> 5)::boolean
        FROM jsonb_array_elements(new_groups) g;
        INSERT INTO leat.jumps SELECT (j ->> 0)::bigint, (j ->> 1)::bigint FROM jsonb_array_elements(new_jumps) j
        ON CONFLICT DO NOTHING;
        UPDATE leat.role_state SET key = 'finished' WHERE role = 'importer' AND key = 'unfinished';
        IF is_restored THEN
            CALL leat.mark_restored();
        END IF;
    END IF;
    COMMIT;
END $$;
