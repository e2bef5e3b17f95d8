-- The id of a published envelope begins with its hash, so this finds the stored copy of one that is published again.
CREATE INDEX log_by_envelope_id ON log (id) WHERE originator IS NOT NULL;
