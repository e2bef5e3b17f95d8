-- Restored logs, and logs whose positions have gaps.

-- Each run of positions that no event ever had. `skipped` is the length of this gap and all before it, so an
-- event's ordinal in the log is its position less the `skipped` of the last gap below it. A dense log has no rows.
CREATE TABLE leat.gaps (
    first_position bigint PRIMARY KEY,
    last_position bigint NOT NULL,
    skipped bigint NOT NULL
);

-- Each time that the head moved ahead because the database was restored, promoted or moved.
CREATE TABLE leat.jumps (
    to_position bigint PRIMARY KEY,
    from_position bigint NOT NULL
);

-- What leat.fingerprint() returned when the log was created or last jumped.
CREATE TABLE leat.location (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    fingerprint text NOT NULL
);

-- What roles store in the same commit as their events.
CREATE TABLE leat.role_state (
    role text COLLATE "C",
    key bytea,
    value bytea NOT NULL,
    PRIMARY KEY (role, key)
);
