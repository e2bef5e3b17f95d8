-- The head of the log, and adding to it.

CREATE OR REPLACE FUNCTION leat.holds_commit(wanted_position bigint, wanted_token uuid) RETURNS boolean
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN coalesce((SELECT token = wanted_token FROM leat.commits WHERE first_position <= wanted_position
                     ORDER BY first_position DESC LIMIT 1), false);
END $$;

CREATE OR REPLACE FUNCTION leat.log_end(known_position bigint, known_token uuid)
RETURNS TABLE (last_position bigint, token uuid, created bigint, holds_known boolean, oldest_position bigint,
               is_relocated boolean, last_jump bigint)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    -- A lagging standby would look like a log that was rewound.
    IF pg_is_in_recovery() THEN
        RAISE 'the server is a standby' USING ERRCODE = 'read_only_sql_transaction';
    END IF;
    SELECT c.last_position, c.token, c.created INTO last_position, token, created
    FROM leat.commits c ORDER BY c.first_position DESC LIMIT 1;
    holds_known := known_token IS NULL OR token = known_token OR leat.holds_commit(known_position, known_token);
    IF NOT holds_known THEN
        oldest_position := (SELECT c.last_position FROM leat.commits c ORDER BY c.first_position LIMIT 1);
    END IF;
    is_relocated := (SELECT fingerprint FROM leat.location WHERE only_row) IS DISTINCT FROM leat.fingerprint();
    last_jump := (SELECT to_position FROM leat.jumps ORDER BY to_position DESC LIMIT 1);
    RETURN NEXT;
END $$;

-- A commit's events and rule changes, column by column. They refer to a stream, a category or a type by its index in
-- the matching list of names. Each name comes with its id, or a null if the caller does not know the id.
DROP TYPE IF EXISTS leat.batch CASCADE;
CREATE TYPE leat.batch AS (
    stream_names text[], category_names text[], type_names text[],
    stream_ids bigint[], category_ids bigint[], type_ids bigint[],
    positions bigint[], streams integer[], revisions bigint[], createds bigint[], types integer[],
    categories integer[], category_ordinals bigint[], type_ordinals bigint[],
    originators bigint[], sequences bigint[], expiries bigint[],
    ids uuid[], are_json boolean[], datas bytea[], metadatas bytea[],
    ruled_streams integer[], last_metadatas bigint[], truncate_befores bigint[], max_counts bigint[], max_ages bigint[],
    step_positions bigint[], step_from_times bigint[], step_to_times bigint[],
    receipt_keys bigint[], receipt_positions bigint[], assumed_new_keys bigint[],
    state_roles text[], state_keys bytea[], state_values bytea[]
);

-- If any name was looked up, `name_ids` has the ids of all names: streams, then categories, then types.
CREATE OR REPLACE FUNCTION leat.try_swap(
    after_position bigint, after_token uuid, next leat.commits, batch leat.batch,
    OUT outcome text, OUT name_ids bigint[])
LANGUAGE plpgsql SET enable_seqscan = off SET enable_sort = off
SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    -- Copied into variables, where an array of text is indexed in constant time.
    stream_names text[] := batch.stream_names;
    type_names text[] := batch.type_names;
    stream_ids bigint[] := batch.stream_ids;
    category_ids bigint[] := batch.category_ids;
    type_ids bigint[] := batch.type_ids;
BEGIN
    -- Receipts after the preceding commit are ignored: they can only come from an earlier try of this swap, or from a
    -- competing swap that wins.
    IF cardinality(batch.assumed_new_keys) > 0 THEN
        PERFORM FROM leat.receipts WHERE key = ANY (batch.assumed_new_keys) AND position <= after_position LIMIT 1;
        IF FOUND THEN
            outcome := 'possible retry';
            RETURN;
        END IF;
    END IF;

    -- The row lock stops a prune from deleting the predecessor and its real successor between the check and the insert.
    INSERT INTO leat.commits
    SELECT next.first_position, next.last_position, next.created, next.token
    FROM (SELECT token FROM leat.commits WHERE first_position <= after_position
          ORDER BY first_position DESC LIMIT 1 FOR KEY SHARE) predecessor
    WHERE predecessor.token = after_token
    ON CONFLICT DO NOTHING;
    IF NOT FOUND THEN
        outcome := (SELECT CASE
            WHEN leat.holds_commit(next.first_position, next.token) THEN 'committed earlier'
            WHEN oldest.first_position > next.first_position THEN 'forgotten'
            ELSE 'conflict' END FROM leat.commits oldest ORDER BY first_position LIMIT 1);
        RETURN;
    END IF;

    -- Competing swaps now wait for this transaction, so nobody else adds names.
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

    IF cardinality(batch.step_positions) > 0 THEN
        INSERT INTO leat.steps_back
        SELECT * FROM unnest(batch.step_positions, batch.step_from_times, batch.step_to_times);
    END IF;
    IF cardinality(batch.receipt_keys) > 0 THEN
        INSERT INTO leat.receipts SELECT unnest(batch.receipt_keys), unnest(batch.receipt_positions);
    END IF;

    FOR i IN 1..cardinality(batch.ruled_streams) LOOP
        UPDATE leat.streams
        SET last_metadata = batch.last_metadatas[i], truncate_before = batch.truncate_befores[i],
            max_count = batch.max_counts[i], max_age = batch.max_ages[i], has_unconfirmed_rules = false
        WHERE id = stream_ids[batch.ruled_streams[i]];
    END LOOP;
    IF next.last_position - after_position > cardinality(batch.positions) THEN
        PERFORM leat.record_gaps(after_position, next.last_position, batch.positions);
    END IF;
    IF cardinality(batch.state_keys) > 0 THEN
        PERFORM leat.change_role_state(batch.state_roles, batch.state_keys, batch.state_values);
    END IF;
    outcome := 'committed';
END $$;

-- `fenced` is the index, from 0, of the first fence that is no longer valid.
CREATE OR REPLACE PROCEDURE leat.swap(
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
            outcome := CASE WHEN leat.holds_commit(next.first_position, next.token) THEN 'committed earlier'
                       ELSE 'fenced' END;
            EXIT;
        END IF;
    END LOOP;
    IF fenced IS NULL THEN
        tried := leat.try_swap(after_position, after_token, next, batch);
        outcome := tried.outcome;
        name_ids := tried.name_ids;
    END IF;
    -- The earlier try may not have reached the standbys.
    IF outcome = 'committed earlier' THEN
        PERFORM leat.make_commit_wait();
        outcome := 'committed';
    END IF;
    COMMIT;
END $$;

CREATE OR REPLACE PROCEDURE leat.prune_commits(role text, epoch uuid, keep bigint) LANGUAGE plpgsql AS $$
BEGIN
    CALL leat.begin_fenced_write(role, epoch);
    DELETE FROM leat.commits WHERE first_position <=
        (SELECT first_position FROM leat.commits ORDER BY first_position DESC OFFSET keep LIMIT 1);
    COMMIT;
END $$;

CREATE OR REPLACE FUNCTION leat.find_receipts(keys bigint[]) RETURNS SETOF bigint
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY SELECT (SELECT max(r.position) FROM leat.receipts r WHERE r.key = u.key)
    FROM unnest(keys) WITH ORDINALITY u(key, rank) ORDER BY u.rank;
END $$;

-- This scans the table, which costs less than keeping a second index up to date.
CREATE OR REPLACE PROCEDURE leat.prune_receipts(role text, epoch uuid, through bigint, rows_max bigint, OUT removed bigint)
LANGUAGE plpgsql AS $$
BEGIN
    CALL leat.begin_fenced_write(role, epoch);
    DELETE FROM leat.receipts
    WHERE ctid = ANY (ARRAY(SELECT ctid FROM leat.receipts WHERE position <= through LIMIT rows_max));
    GET DIAGNOSTICS removed = ROW_COUNT;
    COMMIT;
END $$;

-- Here and in leat.scan, `= ANY` replaces `=`, which would let the planner drop the first sort key and walk the primary
-- key instead. That is very slow for a rare category.
CREATE OR REPLACE FUNCTION leat.counters(stream_names text[], category_names text[], type_names text[], originator_ids bigint[])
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
