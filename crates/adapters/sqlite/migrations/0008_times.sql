-- As in the PostgreSQL store, whose migration explains the columns.

CREATE TABLE steps_back (position INTEGER PRIMARY KEY, from_time INTEGER NOT NULL, to_time INTEGER NOT NULL) STRICT;

ALTER TABLE streams ADD COLUMN has_unconfirmed_rules INTEGER NOT NULL DEFAULT 0;
