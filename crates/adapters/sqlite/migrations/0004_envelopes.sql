-- The key that signs XMTP envelopes.

CREATE TABLE signing_key (
    only_row INTEGER PRIMARY KEY CHECK (only_row = 1),
    secret BLOB NOT NULL CHECK (length(secret) = 32)
) STRICT;
