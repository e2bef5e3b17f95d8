-- User-defined indexes, as in the PostgreSQL store, whose migration explains the columns.

CREATE TABLE indexes (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL,
    state TEXT NOT NULL,
    target INTEGER NOT NULL,
    watermark INTEGER NOT NULL DEFAULT 0,
    included INTEGER NOT NULL DEFAULT 0,
    failures INTEGER NOT NULL DEFAULT 0,
    failure_position INTEGER,
    failure TEXT,
    definition TEXT NOT NULL
) STRICT;
CREATE INDEX indexes_by_name ON indexes (name);
CREATE UNIQUE INDEX indexes_holding_names ON indexes (name) WHERE state IN ('running', 'stopped', 'deleting');

-- Queries here name the index that they use, so an entry's rows can lie together.
CREATE TABLE index_entries (
    index_id INTEGER NOT NULL,
    position INTEGER NOT NULL,
    slot INTEGER NOT NULL,
    key BLOB,
    PRIMARY KEY (index_id, position, slot)
) STRICT, WITHOUT ROWID;
CREATE INDEX index_entries_by_key ON index_entries (index_id, key, position) WHERE key IS NOT NULL;

CREATE TRIGGER log_takes_entries_along AFTER DELETE ON log BEGIN
    DELETE FROM index_entries
    WHERE index_id IN (SELECT id FROM indexes WHERE state IN ('running', 'stopped', 'deleting'))
      AND position = old.position;
END;
