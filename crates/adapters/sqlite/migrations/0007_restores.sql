-- Restored logs, and logs whose positions have gaps.
-- The PostgreSQL store's migration explains the tables.

CREATE TABLE gaps (first_position INTEGER PRIMARY KEY, last_position INTEGER NOT NULL, skipped INTEGER NOT NULL) STRICT;
CREATE TABLE jumps (to_position INTEGER PRIMARY KEY, from_position INTEGER NOT NULL) STRICT;
CREATE TABLE location (only_row INTEGER PRIMARY KEY CHECK (only_row = 1), fingerprint TEXT NOT NULL) STRICT;
CREATE TABLE role_state (role TEXT NOT NULL, key BLOB NOT NULL, value BLOB NOT NULL, PRIMARY KEY (role, key)) STRICT;
