-- Where `created` goes back along the log: `position` is the first with the earlier time. Until this migration it
-- never did.
CREATE TABLE leat.steps_back (
    position bigint PRIMARY KEY,
    from_time bigint NOT NULL,
    to_time bigint NOT NULL
);

-- True from when an upgrade brings a stream's rules into force until they are next written.
ALTER TABLE leat.streams ADD COLUMN has_unconfirmed_rules boolean NOT NULL DEFAULT false;
