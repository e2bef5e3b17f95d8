-- The id of a published envelope begins with its hash, so this finds the stored copy of one that is published again.
CREATE INDEX log_by_envelope_id ON leat.log (id) WHERE originator IS NOT NULL;

-- These now deal in positions.
DROP FUNCTION IF EXISTS leat.topic_sequences, leat.scan_envelopes, leat.locate_envelopes, leat.newest_envelopes;
