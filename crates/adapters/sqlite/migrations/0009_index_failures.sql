-- The failures of user-defined indexes, and the rebuild of existing indexes. The PostgreSQL store's migration
-- explains both.

ALTER TABLE indexes DROP COLUMN failure_position;
ALTER TABLE indexes DROP COLUMN failure;
ALTER TABLE indexes ADD COLUMN halted_at INTEGER;

CREATE TABLE index_failures (
    index_id INTEGER NOT NULL,
    number INTEGER NOT NULL,
    position INTEGER NOT NULL,
    stream TEXT NOT NULL,
    revision INTEGER NOT NULL,
    included INTEGER NOT NULL,
    field TEXT,
    message TEXT NOT NULL,
    PRIMARY KEY (index_id, number)
) STRICT;
CREATE INDEX index_failures_by_position ON index_failures (position);

INSERT INTO indexes (name, definition, state, target)
SELECT name, definition, 'new ' || state, max(target, watermark)
FROM indexes WHERE state IN ('running', 'stopped') ORDER BY id;
UPDATE indexes SET state = 'clearing' WHERE state IN ('running', 'stopped');
UPDATE indexes SET state = substr(state, 5) WHERE state IN ('new running', 'new stopped');
