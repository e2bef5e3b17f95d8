-- The log, table for table as in the PostgreSQL store, whose migration explains the columns.

CREATE TABLE streams (
    id INTEGER PRIMARY KEY,
    scavenged INTEGER,
    last_metadata INTEGER,
    truncate_before INTEGER NOT NULL DEFAULT 0,
    max_count INTEGER,
    max_age INTEGER,
    name TEXT NOT NULL UNIQUE
) STRICT;
CREATE INDEX streams_ruled ON streams (name)
    WHERE truncate_before > 0 OR max_count IS NOT NULL OR max_age IS NOT NULL;

CREATE TABLE categories (id INTEGER PRIMARY KEY, scavenged INTEGER, name TEXT NOT NULL UNIQUE) STRICT;
CREATE TABLE types (id INTEGER PRIMARY KEY, scavenged INTEGER, name TEXT NOT NULL UNIQUE) STRICT;
CREATE TABLE originators (id INTEGER PRIMARY KEY, scavenged INTEGER NOT NULL) STRICT;

-- Payloads come last, so that reading the other columns never follows overflow pages.
CREATE TABLE log (
    position INTEGER PRIMARY KEY,
    stream_id INTEGER NOT NULL,
    revision INTEGER NOT NULL,
    created INTEGER NOT NULL,
    type_id INTEGER NOT NULL,
    category_id INTEGER,
    category_ordinal INTEGER,
    type_ordinal INTEGER,
    originator INTEGER,
    sequence INTEGER,
    expires INTEGER,
    id BLOB NOT NULL,
    is_json INTEGER NOT NULL,
    data BLOB NOT NULL,
    metadata BLOB NOT NULL
) STRICT;
CREATE UNIQUE INDEX log_by_stream ON log (stream_id, revision);
-- Every index ends with the row id, which is the position.
CREATE INDEX log_by_category ON log (category_id) WHERE category_id IS NOT NULL;
CREATE INDEX log_by_type ON log (type_id) WHERE type_ordinal IS NOT NULL;
CREATE UNIQUE INDEX log_by_originator ON log (originator, sequence) WHERE originator IS NOT NULL;
CREATE INDEX log_by_topic ON log (stream_id, originator, sequence) WHERE originator IS NOT NULL;
CREATE INDEX log_by_expiry ON log (expires) WHERE expires IS NOT NULL;

-- Raises the marks that counters continue from, in the statement that removes the row.
CREATE TRIGGER log_keeps_counters AFTER DELETE ON log BEGIN
    UPDATE streams SET scavenged = old.revision WHERE id = old.stream_id AND coalesce(scavenged, -1) < old.revision;
    UPDATE categories SET scavenged = old.category_ordinal
    WHERE id = old.category_id AND coalesce(scavenged, -1) < old.category_ordinal;
    UPDATE types SET scavenged = old.type_ordinal WHERE id = old.type_id AND coalesce(scavenged, -1) < old.type_ordinal;
    INSERT INTO originators SELECT old.originator, old.sequence WHERE old.originator IS NOT NULL
    ON CONFLICT (id) DO UPDATE SET scavenged = max(scavenged, excluded.scavenged);
END;

CREATE TABLE commits (
    first_position INTEGER PRIMARY KEY,
    last_position INTEGER NOT NULL,
    created INTEGER NOT NULL,
    token BLOB NOT NULL
) STRICT;
INSERT INTO commits VALUES (0, 0, 0, randomblob(16));

CREATE TABLE scavenge (
    only_row INTEGER PRIMARY KEY CHECK (only_row = 1),
    id BLOB NOT NULL,
    done_through TEXT,
    removed INTEGER NOT NULL,
    ended INTEGER
) STRICT;

-- For people. Everything else in this file is internal.
CREATE VIEW events AS
SELECT log.position, streams.name AS stream, log.revision, types.name AS type,
       lower(printf('%s-%s-%s-%s-%s', hex(substr(log.id, 1, 4)), hex(substr(log.id, 5, 2)), hex(substr(log.id, 7, 2)),
                    hex(substr(log.id, 9, 2)), hex(substr(log.id, 11)))) AS id,
       printf('%s.%06dZ', strftime('%Y-%m-%dT%H:%M:%S', log.created / 1000000, 'unixepoch'), log.created % 1000000)
           AS created,
       iif(log.is_json, 'application/json', 'application/octet-stream') AS content_type,
       log.data, log.metadata
FROM log
JOIN streams ON streams.id = log.stream_id
JOIN types ON types.id = log.type_id
WHERE streams.name <> '$leat-users';
