-- Where each recent append without an expected revision was stored, so that its retry can be recognised.
-- `key` is a hash of the stream and the id of its first event, and `position` is that event's.
CREATE TABLE leat.receipts (
    key bigint NOT NULL,
    position bigint NOT NULL,
    PRIMARY KEY (key, position)
);

-- Updated by a transaction that has nothing else to write, to make its commit wait for the standbys.
CREATE TABLE leat.barrier (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    passes bigint NOT NULL
);
