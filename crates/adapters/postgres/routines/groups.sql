-- Consumer groups.

CREATE OR REPLACE PROCEDURE leat.create_group(role text, epoch uuid, new leat.groups, OUT done boolean) LANGUAGE plpgsql AS $$
BEGIN
    CALL leat.begin_fenced_write(role, epoch);
    INSERT INTO leat.groups SELECT new.* ON CONFLICT DO NOTHING;
    done := FOUND;
    COMMIT;
END $$;

CREATE OR REPLACE PROCEDURE leat.save_group(role text, epoch uuid, new leat.groups, OUT done boolean) LANGUAGE plpgsql AS $$
BEGIN
    CALL leat.begin_fenced_write(role, epoch);
    UPDATE leat.groups g
    SET version = new.version, definition = new.definition, progress = new.progress, deleted = new.deleted
    WHERE g.address = new.address AND g.name = new.name AND g.version < new.version;
    done := FOUND;
    COMMIT;
END $$;

CREATE OR REPLACE PROCEDURE leat.purge_group(role text, epoch uuid, at_address text, named text) LANGUAGE plpgsql AS $$
BEGIN
    CALL leat.begin_fenced_write(role, epoch);
    DELETE FROM leat.groups WHERE address = at_address AND name = named AND deleted;
    COMMIT;
END $$;
