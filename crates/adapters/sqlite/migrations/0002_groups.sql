-- Consumer groups, as in the PostgreSQL store, whose migration explains the columns.

CREATE TABLE groups (
    address TEXT NOT NULL,
    name TEXT NOT NULL,
    version INTEGER NOT NULL,
    definition TEXT NOT NULL,
    progress TEXT NOT NULL,
    deleted INTEGER NOT NULL,
    PRIMARY KEY (address, name)
) STRICT;
CREATE UNIQUE INDEX groups_by_id ON groups (address || '::' || name);
