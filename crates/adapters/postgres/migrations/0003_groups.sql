-- Consumer groups. A save changes no indexed column, so with room on the page it is a HOT update.
CREATE TABLE leat.groups (
    address text COLLATE "C" NOT NULL,
    name text COLLATE "C" NOT NULL,
    -- Ascends with each write.
    version bigint NOT NULL,
    -- Each is a format number, a checksum and JSON. Editing one by hand damages the group.
    definition text NOT NULL,
    progress text NOT NULL,
    -- The row goes once the parked stream is deleted too.
    deleted boolean NOT NULL,
    PRIMARY KEY (address, name)
) WITH (fillfactor = 50);
-- This text names the parked stream, which two groups must not share.
CREATE UNIQUE INDEX groups_by_id ON leat.groups ((address || '::' || name));

CREATE PROCEDURE leat.create_group(role text, epoch uuid, new leat.groups, OUT done boolean) LANGUAGE plpgsql AS $$
BEGIN
    CALL leat.begin_fenced_write(role, epoch);
    INSERT INTO leat.groups SELECT new.* ON CONFLICT DO NOTHING;
    done := FOUND;
    COMMIT;
END $$;

CREATE PROCEDURE leat.save_group(role text, epoch uuid, new leat.groups, OUT done boolean) LANGUAGE plpgsql AS $$
BEGIN
    CALL leat.begin_fenced_write(role, epoch);
    UPDATE leat.groups g
    SET version = new.version, definition = new.definition, progress = new.progress, deleted = new.deleted
    WHERE g.address = new.address AND g.name = new.name AND g.version < new.version;
    done := FOUND;
    COMMIT;
END $$;

CREATE PROCEDURE leat.purge_group(role text, epoch uuid, at_address text, named text) LANGUAGE plpgsql AS $$
BEGIN
    CALL leat.begin_fenced_write(role, epoch);
    DELETE FROM leat.groups WHERE address = at_address AND name = named AND deleted;
    COMMIT;
END $$;
