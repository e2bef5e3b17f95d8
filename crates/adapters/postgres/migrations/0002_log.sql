-- The log. Times are microseconds since the Unix epoch.
--
-- Queries are functions so that they can carry planner settings without relying on connection state.
-- A plan is cached, and one made while a table was tiny would go on scanning it once it is large. For the
-- same reason, joins are written as LATERAL with OFFSET 0, which leaves the planner only a lookup by key.

-- Indexes hold the numbers of names. `scavenged` is the highest revision, ordinal or sequence that a scavenge has
-- removed: a counter continues from that or from the newest row, whichever is higher.
CREATE TABLE leat.streams (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    scavenged bigint,
    -- The revision of the newest event in $$name, and the rules that it sets.
    last_metadata bigint,
    truncate_before bigint NOT NULL DEFAULT 0,
    max_count bigint,
    max_age bigint,
    name text COLLATE "C" NOT NULL UNIQUE
);
CREATE INDEX streams_ruled ON leat.streams (name)
    WHERE truncate_before > 0 OR max_count IS NOT NULL OR max_age IS NOT NULL;
CREATE INDEX streams_ruled_by_id ON leat.streams (id)
    WHERE truncate_before > 0 OR max_count IS NOT NULL OR max_age IS NOT NULL;

CREATE TABLE leat.categories (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    scavenged bigint,
    name text COLLATE "C" NOT NULL UNIQUE
);

CREATE TABLE leat.types (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    scavenged bigint,
    name text COLLATE "C" NOT NULL UNIQUE
);

CREATE TABLE leat.originators (
    id bigint PRIMARY KEY,
    scavenged bigint NOT NULL
);

-- There are no foreign keys: they would cost a lookup and a row lock for each event, and names are never removed.
-- A row repeats two names, since looking them up would slow a read by a third.
CREATE TABLE leat.log (
    position bigint PRIMARY KEY,
    stream_id bigint NOT NULL,
    revision bigint NOT NULL,
    created bigint NOT NULL,
    type_id integer NOT NULL,
    -- These three are null where the stream or the type starts with $.
    category_id integer,
    category_ordinal bigint,
    type_ordinal bigint,
    -- These three are null but for envelopes.
    originator bigint,
    sequence bigint,
    expires bigint,
    id uuid NOT NULL,
    is_json boolean NOT NULL,
    stream text COLLATE "C" NOT NULL,
    type text COLLATE "C" NOT NULL,
    data bytea NOT NULL,
    metadata bytea NOT NULL
);
CREATE UNIQUE INDEX log_by_stream ON leat.log (stream_id, revision);
CREATE INDEX log_by_category ON leat.log (category_id, position) WHERE category_id IS NOT NULL;
CREATE INDEX log_by_type ON leat.log (type_id, position) WHERE type_ordinal IS NOT NULL;
CREATE UNIQUE INDEX log_by_originator ON leat.log (originator, sequence) WHERE originator IS NOT NULL;
CREATE INDEX log_by_topic ON leat.log (stream_id, originator, sequence) WHERE originator IS NOT NULL;
CREATE INDEX log_by_expiry ON leat.log (expires) WHERE expires IS NOT NULL;

-- A chain: each commit starts just after the one before. Rows are inserted and never updated, since one
-- hot row slows to a crawl while another transaction, such as a dump, holds a snapshot.
CREATE TABLE leat.commits (
    first_position bigint PRIMARY KEY,
    last_position bigint NOT NULL,
    created bigint NOT NULL,
    token uuid NOT NULL
);
INSERT INTO leat.commits VALUES (0, 0, 0, gen_random_uuid());

CREATE TABLE leat.scavenge (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    id uuid NOT NULL,
    done_through text COLLATE "C",
    removed bigint NOT NULL,
    ended bigint
);

-- For people. Everything else in this schema is internal.
CREATE VIEW leat.events AS
SELECT log.position, streams.name AS stream, log.revision, log.type, log.id,
       timestamptz 'epoch' + log.created * interval '1 microsecond' AS created,
       CASE WHEN log.is_json THEN 'application/json' ELSE 'application/octet-stream' END AS content_type,
       log.data, log.metadata
FROM leat.log
JOIN leat.streams ON streams.id = log.stream_id
-- It holds the hashes of passwords.
WHERE streams.name <> '$leat-users';

CREATE FUNCTION leat.holds_commit(wanted_position bigint, wanted_token uuid) RETURNS boolean
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN coalesce((SELECT token = wanted_token FROM leat.commits WHERE first_position <= wanted_position
                     ORDER BY first_position DESC LIMIT 1), false);
END $$;

CREATE FUNCTION leat.head(known_position bigint, known_token uuid)
RETURNS TABLE (last_position bigint, token uuid, created bigint, holds_known boolean, oldest_position bigint)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    -- A standby that lags would pass for a log that was rewound.
    IF pg_is_in_recovery() THEN
        RAISE 'the server is a standby' USING ERRCODE = 'read_only_sql_transaction';
    END IF;
    SELECT c.last_position, c.token, c.created INTO last_position, token, created
    FROM leat.commits c ORDER BY c.first_position DESC LIMIT 1;
    holds_known := known_token IS NULL OR token = known_token OR leat.holds_commit(known_position, known_token);
    IF NOT holds_known THEN
        oldest_position := (SELECT c.last_position FROM leat.commits c ORDER BY c.first_position LIMIT 1);
    END IF;
    RETURN NEXT;
END $$;

-- A commit's events and rule changes, column by column. They name a stream, a category or a type by
-- its place in the matching list of names. Each name comes with its number, or a null if the caller has none.
CREATE TYPE leat.batch AS (
    stream_names text[], category_names text[], type_names text[],
    stream_ids bigint[], category_ids bigint[], type_ids bigint[],
    positions bigint[], streams integer[], revisions bigint[], createds bigint[], types integer[],
    categories integer[], category_ordinals bigint[], type_ordinals bigint[],
    originators bigint[], sequences bigint[], expiries bigint[],
    ids uuid[], are_json boolean[], datas bytea[], metadatas bytea[],
    ruled_streams integer[], last_metadatas bigint[], truncate_befores bigint[], max_counts bigint[], max_ages bigint[]
);

-- If any name was looked up, `name_ids` has the numbers of all: streams, then categories, then types.
CREATE FUNCTION leat.try_swap(
    after_position bigint, after_token uuid, next leat.commits, batch leat.batch,
    OUT outcome text, OUT name_ids bigint[])
LANGUAGE plpgsql SET enable_seqscan = off SET enable_sort = off
SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    -- In a variable, an array of text is indexed in constant time.
    stream_names text[] := batch.stream_names;
    type_names text[] := batch.type_names;
    stream_ids bigint[] := batch.stream_ids;
    category_ids bigint[] := batch.category_ids;
    type_ids bigint[] := batch.type_ids;
BEGIN
    -- The lock stops a prune from taking the predecessor and its true successor between look and insert.
    INSERT INTO leat.commits
    SELECT next.first_position, next.last_position, next.created, next.token
    FROM (SELECT token FROM leat.commits WHERE first_position <= after_position
          ORDER BY first_position DESC LIMIT 1 FOR KEY SHARE) predecessor
    WHERE predecessor.token = after_token
    ON CONFLICT DO NOTHING;
    IF NOT FOUND THEN
        outcome := (SELECT CASE
            WHEN leat.holds_commit(next.first_position, next.token) THEN 'committed'
            WHEN oldest.first_position > next.first_position THEN 'forgotten'
            ELSE 'conflict' END FROM leat.commits oldest ORDER BY first_position LIMIT 1);
        RETURN;
    END IF;

    -- Rivals now wait for this transaction, so nobody else adds names.
    WHILE array_position(stream_ids || category_ids || type_ids, NULL) IS NOT NULL LOOP
        SELECT ARRAY(SELECT coalesce(known, (SELECT id FROM leat.streams WHERE name = n))
                     FROM unnest(batch.stream_names, stream_ids) u(n, known)),
               ARRAY(SELECT coalesce(known, (SELECT id FROM leat.categories WHERE name = n))
                     FROM unnest(batch.category_names, category_ids) u(n, known)),
               ARRAY(SELECT coalesce(known, (SELECT id FROM leat.types WHERE name = n))
                     FROM unnest(batch.type_names, type_ids) u(n, known))
        INTO stream_ids, category_ids, type_ids;
        name_ids := stream_ids || category_ids || type_ids;
        EXIT WHEN array_position(name_ids, NULL) IS NULL;
        INSERT INTO leat.streams (name) SELECT n FROM unnest(batch.stream_names, stream_ids) u(n, id) WHERE id IS NULL;
        INSERT INTO leat.categories (name)
        SELECT n FROM unnest(batch.category_names, category_ids) u(n, id) WHERE id IS NULL;
        INSERT INTO leat.types (name) SELECT n FROM unnest(batch.type_names, type_ids) u(n, id) WHERE id IS NULL;
    END LOOP;

    INSERT INTO leat.log
    SELECT e.position, stream_ids[e.stream], e.revision, e.created, type_ids[e.type], category_ids[e.category],
           e.category_ordinal, e.type_ordinal, e.originator, e.sequence, e.expires, e.id, e.is_json,
           stream_names[e.stream], type_names[e.type], e.data, e.metadata
    FROM (SELECT unnest(batch.positions), unnest(batch.streams), unnest(batch.revisions), unnest(batch.createds),
                 unnest(batch.types), unnest(batch.categories), unnest(batch.category_ordinals),
                 unnest(batch.type_ordinals), unnest(batch.originators), unnest(batch.sequences),
                 unnest(batch.expiries), unnest(batch.ids), unnest(batch.are_json), unnest(batch.datas),
                 unnest(batch.metadatas))
         e(position, stream, revision, created, type, category, category_ordinal, type_ordinal,
           originator, sequence, expires, id, is_json, data, metadata);

    FOR i IN 1..cardinality(batch.ruled_streams) LOOP
        UPDATE leat.streams
        SET last_metadata = batch.last_metadatas[i], truncate_before = batch.truncate_befores[i],
            max_count = batch.max_counts[i], max_age = batch.max_ages[i]
        WHERE id = stream_ids[batch.ruled_streams[i]];
    END LOOP;
    outcome := 'committed';
END $$;

-- `fenced` is the place, from 0, of the first fence that no longer stands.
CREATE PROCEDURE leat.swap(
    after_position bigint, after_token uuid, next leat.commits, batch leat.batch, roles text[], epochs uuid[],
    OUT outcome text, OUT fenced bigint, OUT name_ids bigint[])
LANGUAGE plpgsql AS $$
DECLARE
    tried record;
BEGIN
    CALL leat.begin_write(true);
    FOR i IN 1..cardinality(roles) LOOP
        IF NOT leat.fence_stands(roles[i], epochs[i]) THEN
            fenced := i - 1;
            outcome := CASE WHEN leat.holds_commit(next.first_position, next.token) THEN 'committed' ELSE 'fenced' END;
            EXIT;
        END IF;
    END LOOP;
    IF fenced IS NULL THEN
        tried := leat.try_swap(after_position, after_token, next, batch);
        outcome := tried.outcome;
        name_ids := tried.name_ids;
    END IF;
    COMMIT;
END $$;

CREATE PROCEDURE leat.prune_commits(role text, epoch uuid, keep bigint) LANGUAGE plpgsql AS $$
BEGIN
    CALL leat.begin_fenced_write(role, epoch);
    DELETE FROM leat.commits WHERE first_position <=
        (SELECT first_position FROM leat.commits ORDER BY first_position DESC OFFSET keep LIMIT 1);
    COMMIT;
END $$;

-- Here and in leat.scan, `= ANY` stands where `=` would let the planner drop the first sort key and walk
-- the primary key instead, which takes for ever in a rare category.
CREATE FUNCTION leat.counters(stream_names text[], category_names text[], type_names text[], originator_ids bigint[])
RETURNS TABLE (kind bigint, last bigint, last_metadata bigint, truncate_before bigint, max_count bigint, max_age bigint)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY
    SELECT 1::bigint, greatest(s.scavenged, (
               SELECT revision FROM leat.log WHERE stream_id = s.id ORDER BY revision DESC LIMIT 1)),
           s.last_metadata, s.truncate_before, s.max_count, s.max_age
    FROM unnest(stream_names) WITH ORDINALITY u(name, rank)
    LEFT JOIN LATERAL (SELECT * FROM leat.streams WHERE name = u.name OFFSET 0) s ON true ORDER BY u.rank;
    IF cardinality(category_names) + cardinality(type_names) + cardinality(originator_ids) = 0 THEN
        RETURN;
    END IF;
    RETURN QUERY
    SELECT 2::bigint, greatest(c.scavenged, (
               SELECT category_ordinal FROM leat.log WHERE category_id = ANY (ARRAY[c.id]) AND category_id IS NOT NULL
               ORDER BY category_id DESC, position DESC LIMIT 1)),
           NULL::bigint, NULL::bigint, NULL::bigint, NULL::bigint
    FROM unnest(category_names) WITH ORDINALITY u(name, rank)
    LEFT JOIN LATERAL (SELECT * FROM leat.categories WHERE name = u.name OFFSET 0) c ON true ORDER BY u.rank;
    RETURN QUERY
    SELECT 3::bigint, greatest(t.scavenged, (
               SELECT type_ordinal FROM leat.log WHERE type_id = ANY (ARRAY[t.id]) AND type_ordinal IS NOT NULL
               ORDER BY type_id DESC, position DESC LIMIT 1)),
           NULL::bigint, NULL::bigint, NULL::bigint, NULL::bigint
    FROM unnest(type_names) WITH ORDINALITY u(name, rank)
    LEFT JOIN LATERAL (SELECT * FROM leat.types WHERE name = u.name OFFSET 0) t ON true ORDER BY u.rank;
    RETURN QUERY
    SELECT 4::bigint, greatest(o.scavenged, (
               SELECT sequence FROM leat.log WHERE originator = u.id ORDER BY sequence DESC LIMIT 1)),
           NULL::bigint, NULL::bigint, NULL::bigint, NULL::bigint
    FROM unnest(originator_ids) WITH ORDINALITY u(id, rank)
    LEFT JOIN LATERAL (SELECT * FROM leat.originators WHERE id = u.id OFFSET 0) o ON true ORDER BY u.rank;
END $$;

-- A read has two halves: leat.scan or leat.locate picks rows, and leat.load fetches them. Both halves
-- must be in one statement, so that they share a snapshot in which the row addresses hold.
CREATE FUNCTION leat.scan(lane text, lane_name text, low bigint, high bigint, forwards boolean, rows_max bigint)
RETURNS tid[]
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET jit = off
SET max_parallel_workers_per_gather = 0 SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    lane_id bigint;
BEGIN
    CASE lane
    WHEN 'log' THEN
        IF forwards THEN
            RETURN ARRAY(SELECT ctid FROM leat.log WHERE position BETWEEN low AND high ORDER BY position LIMIT rows_max);
        END IF;
        RETURN ARRAY(SELECT ctid FROM leat.log WHERE position BETWEEN low AND high ORDER BY position DESC LIMIT rows_max);
    WHEN 'stream' THEN
        lane_id := (SELECT id FROM leat.streams WHERE name = lane_name);
        IF forwards THEN
            RETURN ARRAY(SELECT ctid FROM leat.log WHERE stream_id = lane_id AND revision BETWEEN low AND high
                         ORDER BY revision LIMIT rows_max);
        END IF;
        RETURN ARRAY(SELECT ctid FROM leat.log WHERE stream_id = lane_id AND revision BETWEEN low AND high
                     ORDER BY revision DESC LIMIT rows_max);
    WHEN 'category' THEN
        lane_id := (SELECT id FROM leat.categories WHERE name = lane_name);
        IF forwards THEN
            RETURN ARRAY(SELECT ctid FROM leat.log
                         WHERE category_id = ANY (ARRAY[lane_id]) AND category_id IS NOT NULL
                           AND position BETWEEN low AND high
                         ORDER BY category_id, position LIMIT rows_max);
        END IF;
        RETURN ARRAY(SELECT ctid FROM leat.log
                     WHERE category_id = ANY (ARRAY[lane_id]) AND category_id IS NOT NULL
                       AND position BETWEEN low AND high
                     ORDER BY category_id DESC, position DESC LIMIT rows_max);
    WHEN 'type' THEN
        lane_id := (SELECT id FROM leat.types WHERE name = lane_name);
        IF forwards THEN
            RETURN ARRAY(SELECT ctid FROM leat.log
                         WHERE type_id = ANY (ARRAY[lane_id]) AND type_ordinal IS NOT NULL
                           AND position BETWEEN low AND high
                         ORDER BY type_id, position LIMIT rows_max);
        END IF;
        RETURN ARRAY(SELECT ctid FROM leat.log
                     WHERE type_id = ANY (ARRAY[lane_id]) AND type_ordinal IS NOT NULL
                       AND position BETWEEN low AND high
                     ORDER BY type_id DESC, position DESC LIMIT rows_max);
    END CASE;
END $$;

CREATE FUNCTION leat.locate(stream_names text[], revisions bigint[]) RETURNS tid[]
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN ARRAY(
        SELECT (SELECT ctid FROM leat.log
                WHERE stream_id = (SELECT id FROM leat.streams WHERE name = u.name) AND revision = u.revision)
        FROM unnest(stream_names, revisions) u(name, revision));
END $$;

-- The rows up to the one whose payload reaches the budget; without a budget, all of them with no payloads.
-- Each comes once, and in no order, which is a third cheaper. Measuring a payload does not read it.
CREATE FUNCTION leat.load(addresses tid[], budget bigint)
RETURNS TABLE ("position" bigint, stream text, revision bigint, created bigint, category_ordinal bigint,
               type_ordinal bigint, id uuid, type text, is_json boolean, data bytea, metadata bytea,
               originator bigint, sequence bigint, expires bigint,
               truncate_before bigint, max_count bigint, max_age bigint, stream_last bigint)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    total bigint;
    stream_ids bigint[];
    is_any_ruled boolean;
BEGIN
    SELECT sum(length(l.data) + length(l.metadata)), array_agg(l.stream_id) INTO total, stream_ids
    FROM leat.log l WHERE ctid = ANY (addresses);
    -- Most pages have no stream with rules, and one look for all costs a fraction of one for each row.
    -- The order rules out streams_ruled, which a plan made while it was empty would walk.
    is_any_ruled := (SELECT r.id FROM leat.streams r WHERE r.id = ANY (stream_ids)
                     AND (r.truncate_before > 0 OR r.max_count IS NOT NULL OR r.max_age IS NOT NULL)
                     ORDER BY r.id LIMIT 1) IS NOT NULL;
    -- A running total costs several times as much as a plain one, and most pages fit.
    IF budget <= total THEN
        addresses := ARRAY(
            SELECT address FROM (
                SELECT u.*, sum(size) OVER (ORDER BY u.rank ROWS UNBOUNDED PRECEDING) - size AS spent
                FROM unnest(addresses) WITH ORDINALITY u(address, rank)
                CROSS JOIN LATERAL (SELECT length(l.data) + length(l.metadata) AS size
                                    FROM leat.log l WHERE ctid = u.address OFFSET 0) l) running
            WHERE spent < budget);
    END IF;
    RETURN QUERY
    SELECT e.position, e.stream, e.revision, e.created, e.category_ordinal, e.type_ordinal, e.id, e.type, e.is_json,
           CASE WHEN budget IS NULL THEN '' ELSE e.data END, CASE WHEN budget IS NULL THEN '' ELSE e.metadata END,
           e.originator, e.sequence, e.expires, s.truncate_before, s.max_count, s.max_age,
           CASE WHEN s.max_count IS NOT NULL THEN
               (SELECT l.revision FROM leat.log l WHERE l.stream_id = s.id ORDER BY l.revision DESC LIMIT 1) END
    FROM leat.log e
    -- As above, but here it takes a range to keep the order in the plan.
    LEFT JOIN LATERAL (SELECT * FROM leat.streams r WHERE is_any_ruled AND r.id BETWEEN e.stream_id AND e.stream_id
                       AND (r.truncate_before > 0 OR r.max_count IS NOT NULL OR r.max_age IS NOT NULL)
                       ORDER BY r.id OFFSET 0) s ON true
    WHERE e.ctid = ANY (addresses);
END $$;

-- Removes rows, and in the same statement raises the marks that their counters continue from.
CREATE FUNCTION leat.remove(positions bigint[]) RETURNS bigint
LANGUAGE sql SET enable_seqscan = off SET jit = off AS $$
    WITH gone AS (
        DELETE FROM leat.log WHERE position = ANY (positions)
        RETURNING stream_id, revision, category_id, category_ordinal, type_id, type_ordinal, originator, sequence
    ), streams AS (
        UPDATE leat.streams SET scavenged = greatest(scavenged, mark)
        FROM (SELECT stream_id, max(revision) AS mark FROM gone GROUP BY 1) g WHERE id = g.stream_id
    ), categories AS (
        UPDATE leat.categories SET scavenged = greatest(scavenged, mark)
        FROM (SELECT category_id, max(category_ordinal) AS mark FROM gone GROUP BY 1) g WHERE id = g.category_id
    ), types AS (
        UPDATE leat.types SET scavenged = greatest(scavenged, mark)
        FROM (SELECT type_id, max(type_ordinal) AS mark FROM gone GROUP BY 1) g WHERE id = g.type_id
    ), originators AS (
        INSERT INTO leat.originators AS o SELECT originator, max(sequence) FROM gone WHERE originator IS NOT NULL GROUP BY 1
        ON CONFLICT (id) DO UPDATE SET scavenged = greatest(o.scavenged, excluded.scavenged)
    )
    SELECT count(*) FROM gone;
$$;

CREATE FUNCTION leat.try_remove_hidden(stream_name text, before bigint, hiding_metadata bigint, rows_max bigint)
RETURNS bigint
LANGUAGE plpgsql SET enable_seqscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    doomed bigint[] := ARRAY(
        SELECT position FROM leat.log
        WHERE stream_id = (SELECT id FROM leat.streams WHERE name = stream_name) AND revision < before
        ORDER BY revision LIMIT rows_max);
BEGIN
    IF cardinality(doomed) = 0 THEN
        RETURN 0;
    END IF;
    -- The writer changes the rules in this row, so the lock holds them still.
    PERFORM FROM leat.streams WHERE name = stream_name AND last_metadata IS NOT DISTINCT FROM hiding_metadata FOR UPDATE;
    RETURN CASE WHEN FOUND THEN leat.remove(doomed) ELSE 0 END;
END $$;

CREATE PROCEDURE leat.remove_hidden(
    role text, epoch uuid, stream_name text, before bigint, hiding_metadata bigint, rows_max bigint, OUT removed bigint)
LANGUAGE plpgsql AS $$
BEGIN
    CALL leat.begin_fenced_write(role, epoch);
    removed := leat.try_remove_hidden(stream_name, before, hiding_metadata, rows_max);
    COMMIT;
END $$;

CREATE PROCEDURE leat.remove_expired(role text, epoch uuid, before bigint, rows_max bigint, OUT removed bigint)
LANGUAGE plpgsql AS $$
BEGIN
    CALL leat.begin_fenced_write(role, epoch);
    SET LOCAL enable_seqscan = off;
    removed := leat.remove(ARRAY(SELECT position FROM leat.log WHERE expires < before ORDER BY expires LIMIT rows_max));
    COMMIT;
END $$;

CREATE PROCEDURE leat.save_scavenge(role text, epoch uuid, new leat.scavenge) LANGUAGE plpgsql AS $$
BEGIN
    CALL leat.begin_fenced_write(role, epoch);
    INSERT INTO leat.scavenge SELECT new.*
    ON CONFLICT (only_row) DO UPDATE
    SET id = new.id, done_through = new.done_through, removed = new.removed, ended = new.ended;
    COMMIT;
END $$;
