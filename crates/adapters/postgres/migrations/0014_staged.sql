-- Events that applications have appended in their own transactions, until they are moved into the log.
CREATE TABLE leat.staged (
    -- With a cache of 1, numbers are given out in the order of the calls.
    number bigint GENERATED ALWAYS AS IDENTITY (CACHE 1) PRIMARY KEY,
    transaction xid8 NOT NULL,
    -- After a restore into another cluster, a new transaction can have the id of one that still waits here.
    began timestamptz NOT NULL DEFAULT transaction_timestamp(),
    id uuid NOT NULL,
    is_json boolean NOT NULL,
    stream text COLLATE "C" NOT NULL,
    type text COLLATE "C" NOT NULL,
    data bytea NOT NULL,
    metadata bytea NOT NULL
);
CREATE INDEX staged_by_transaction ON leat.staged (transaction, number);

-- Set when an erasure begins. Of a staged event that comes too late for such a stream, no payload is kept.
ALTER TABLE leat.streams ADD COLUMN is_erased boolean NOT NULL DEFAULT false;

-- It now has every row, since a condition on a view's `type` can use no index that leaves some out.
DROP INDEX leat.log_by_type;
CREATE INDEX log_by_type ON leat.log (type_id, position);
