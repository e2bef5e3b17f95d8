-- The failures of user-defined indexes.

-- halted_at is the position of the event on which a script passed a limit, until an operator skips it.
ALTER TABLE leat.indexes DROP COLUMN failure_position, DROP COLUMN failure, ADD COLUMN halted_at bigint;

-- The latest failures of each index. number counts them from 1, field is null unless a selector failed, and
-- included says whether the event is in the index all the same.
CREATE TABLE leat.index_failures (
    index_id bigint NOT NULL,
    number bigint NOT NULL,
    position bigint NOT NULL,
    stream text NOT NULL,
    revision bigint NOT NULL,
    included boolean NOT NULL,
    field text,
    message text NOT NULL,
    PRIMARY KEY (index_id, number)
);
CREATE INDEX index_failures_by_position ON leat.index_failures (position);

-- An index that an earlier release built may lack events or hold rounded keys, and nothing stored tells which. So
-- each is replaced by an empty one with the same name and definition, and its entries are cleared in the background.
-- Groups refer to an index by name and to events by position, so they keep their progress. The two rows cannot hold
-- the name at once, hence the temporary states.
INSERT INTO leat.indexes (name, definition, state, target, slots)
SELECT name, definition, 'new ' || state, greatest(target, watermark), slots
FROM leat.indexes WHERE state IN ('running', 'stopped') ORDER BY id;
UPDATE leat.indexes SET state = 'clearing' WHERE state IN ('running', 'stopped');
UPDATE leat.indexes SET state = substr(state, 5) WHERE state IN ('new running', 'new stopped');
