-- As in the PostgreSQL store, whose migration explains the columns.
CREATE TABLE receipts (
    key INTEGER NOT NULL,
    position INTEGER NOT NULL,
    PRIMARY KEY (key, position)
) STRICT, WITHOUT ROWID;
