-- Consumer groups. A save changes no indexed column, so with room on the page it is a HOT update.
CREATE TABLE leat.groups (
    address text COLLATE "C" NOT NULL,
    name text COLLATE "C" NOT NULL,
    -- Ascends with each write. `writer` is drawn anew whenever a server loads the group.
    version bigint NOT NULL,
    writer uuid NOT NULL,
    -- Each is a format number, a checksum and JSON. Editing one by hand damages the group.
    definition text NOT NULL,
    progress text NOT NULL,
    -- The row goes once the parked stream is deleted too.
    deleted boolean NOT NULL,
    PRIMARY KEY (address, name)
) WITH (fillfactor = 50);
-- This text names the parked stream, which two groups must not share.
CREATE UNIQUE INDEX groups_by_id ON leat.groups ((address || '::' || name));

-- Like leat.swap, these commit inside themselves, durably and at a known isolation level.
CREATE PROCEDURE leat.create_group(new leat.groups, OUT done boolean) LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        COMMIT;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    END IF;
    PERFORM leat.commit_durably();
    INSERT INTO leat.groups SELECT new.* ON CONFLICT DO NOTHING;
    done := FOUND;
    COMMIT;
END $$;

CREATE PROCEDURE leat.save_group(new leat.groups, seen_version bigint, seen_writer uuid, OUT done boolean)
LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        COMMIT;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    END IF;
    PERFORM leat.commit_durably();
    UPDATE leat.groups g
    SET version = new.version, writer = new.writer, definition = new.definition, progress = new.progress,
        deleted = new.deleted
    WHERE g.address = new.address AND g.name = new.name AND g.version < new.version
      AND (g.writer = new.writer OR (g.version = seen_version AND g.writer = seen_writer));
    done := FOUND;
    COMMIT;
END $$;
