-- As in the PostgreSQL store, whose migration explains the column.
ALTER TABLE scavenge ADD COLUMN interruption TEXT;
