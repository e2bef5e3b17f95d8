-- The head of the log, and adding to it.

CREATE OR REPLACE FUNCTION leat.holds_commit(wanted_position bigint, wanted_token uuid) RETURNS boolean
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN coalesce((SELECT token = wanted_token FROM leat.commits WHERE first_position <= wanted_position
                     ORDER BY first_position DESC LIMIT 1), false);
END $$;

-- A node that names no version gets the same refusal as any other old one, on which its clients try another node.
CREATE OR REPLACE FUNCTION leat.log_end(known_position bigint, known_token uuid, version bigint DEFAULT 0)
RETURNS TABLE (last_position bigint, token uuid, created bigint, holds_known boolean, oldest_position bigint,
               is_relocated boolean, last_jump bigint)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    -- A lagging standby would look like a log that was rewound.
    IF pg_is_in_recovery() THEN
        RAISE 'the server is a standby' USING ERRCODE = 'read_only_sql_transaction';
    END IF;
    PERFORM leat.require_version(version);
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

-- A commit's events, column by column. They refer to a stream, a category or a type by its index in the matching list
-- of names. Each name comes with its id, or a null if the caller does not know the id.
DROP TYPE IF EXISTS leat.batch CASCADE;
CREATE TYPE leat.batch AS (
    stream_names text[], category_names text[], type_names text[],
    stream_ids bigint[], category_ids bigint[], type_ids bigint[],
    positions bigint[], streams integer[], revisions bigint[], createds bigint[], types integer[],
    categories integer[], category_ordinals bigint[], type_ordinals bigint[],
    ids uuid[], are_json boolean[], datas bytea[], metadatas bytea[],
    receipt_keys bigint[], receipt_positions bigint[], assumed_new_keys bigint[]
);

-- Null if the caller knows every id and has assumed no counter. The names whose counters it assumed come first in their
-- lists. It numbered the events of those streams from `revisions`, and those of so many categories and types from 0.
DROP TYPE IF EXISTS leat.unknowns CASCADE;
CREATE TYPE leat.unknowns AS (revisions bigint[], are_exact boolean[], categories integer, types integer);

-- What few commits have. The others pass a null, and save the cost of these parameters.
DROP TYPE IF EXISTS leat.extras CASCADE;
CREATE TYPE leat.extras AS (
    originators bigint[], sequences bigint[], expiries bigint[],
    ruled_streams integer[], last_metadatas bigint[], truncate_befores bigint[], max_counts bigint[], max_ages bigint[],
    step_positions bigint[], step_from_times bigint[], step_to_times bigint[],
    state_roles text[], state_keys bytea[], state_values bytea[], staged bigint[]
);

-- The ids of the streams, and for the assumed ones their states and what to add to their revisions. A shift is null if
-- its assumption is wrong, as in AssumedStream::shift. `states` has five columns, one after the other.
--
-- Like the two functions after it, this adds the names that are new, and relies on the settings of leat.try_swap.
CREATE OR REPLACE FUNCTION leat.resolve_streams(
    names text[], INOUT ids bigint[], assumed bigint[], are_exact boolean[], OUT shifts bigint[], OUT states bigint[])
LANGUAGE plpgsql AS $$
DECLARE
    assumed_count integer := cardinality(assumed);
BEGIN
    SELECT array_agg(coalesce(ids[i], s.id)),
           (array_agg(CASE WHEN 9223372036854775807 IN (s.truncate_before, s.last) THEN NULL
                           WHEN coalesce(s.last, -1) = assumed[i] - 1 THEN 0
                           WHEN s.last >= assumed[i] AND NOT are_exact[i] THEN s.last - assumed[i] + 1 END))[:assumed_count],
           (array_agg(s.last))[:assumed_count] || (array_agg(s.last_metadata))[:assumed_count]
           || (array_agg(s.truncate_before))[:assumed_count] || (array_agg(s.max_count))[:assumed_count]
           || (array_agg(s.max_age))[:assumed_count]
    INTO ids, shifts, states
    FROM (SELECT generate_series(1, cardinality(names))) u(i)
    LEFT JOIN LATERAL (
        SELECT id, last_metadata, truncate_before, max_count, max_age,
               CASE WHEN i <= assumed_count THEN greatest(scavenged, (
                   SELECT revision FROM leat.log WHERE stream_id = r.id ORDER BY revision DESC LIMIT 1)) END AS last
        FROM leat.streams r WHERE name = names[i] AND (ids[i] IS NULL OR i <= assumed_count) OFFSET 0) s ON true;
    IF array_position(ids, NULL) IS NOT NULL THEN
        INSERT INTO leat.streams (name) SELECT name FROM (SELECT unnest(names), unnest(ids)) u(name, id) WHERE id IS NULL;
        ids := ARRAY(SELECT coalesce(known, (SELECT id FROM leat.streams WHERE name = n))
                     FROM (SELECT unnest(names), unnest(ids)) u(n, known));
    END IF;
END $$;

CREATE OR REPLACE FUNCTION leat.resolve_categories(names text[], ids bigint[]) RETURNS bigint[] LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO leat.categories (name) SELECT n FROM unnest(names, ids) u(n, known)
    WHERE known IS NULL AND (SELECT id FROM leat.categories WHERE name = n) IS NULL;
    RETURN ARRAY(SELECT coalesce(known, (SELECT id FROM leat.categories WHERE name = n)) FROM unnest(names, ids) u(n, known));
END $$;

CREATE OR REPLACE FUNCTION leat.resolve_types(names text[], ids bigint[]) RETURNS bigint[] LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO leat.types (name) SELECT n FROM unnest(names, ids) u(n, known)
    WHERE known IS NULL AND (SELECT id FROM leat.types WHERE name = n) IS NULL;
    RETURN ARRAY(SELECT coalesce(known, (SELECT id FROM leat.types WHERE name = n)) FROM unnest(names, ids) u(n, known));
END $$;

-- `name_ids` has the ids of all names: streams, then categories, then types. `counters` has the states of the assumed
-- streams, then the next ordinals of the assumed categories and types. Without `unknowns`, both are null.
--
-- Setting up statements and expressions costs more than a small commit's rows do, so the usual commit passes few.
CREATE OR REPLACE FUNCTION leat.try_swap(
    after_position bigint, after_token uuid, next leat.commits,
    batch leat.batch, unknowns leat.unknowns, extras leat.extras,
    OUT outcome text, OUT name_ids bigint[], OUT counters bigint[])
LANGUAGE plpgsql SET enable_seqscan = off SET enable_sort = off
SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    -- Copied into variables, where an array of text is indexed in constant time.
    stream_names text[] := batch.stream_names;
    type_names text[] := batch.type_names;
    stream_ids bigint[] := batch.stream_ids;
    category_ids bigint[] := batch.category_ids;
    type_ids bigint[] := batch.type_ids;
    stream_shifts bigint[];
    category_shifts bigint[];
    type_shifts bigint[];
    resolved record;
BEGIN
    -- Receipts after the preceding commit are ignored: they can only come from an earlier try of this swap, or from a
    -- competing swap that wins.
    IF cardinality(batch.assumed_new_keys) > 0 THEN
        PERFORM FROM leat.receipts WHERE key = ANY (batch.assumed_new_keys) AND position <= after_position LIMIT 1;
        IF FOUND THEN
            outcome := 'wrong assumption';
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

    -- Competing swaps now wait for this transaction, so nobody else adds names or moves counters.
    IF unknowns IS DISTINCT FROM NULL THEN
        resolved := leat.resolve_streams(stream_names, stream_ids, unknowns.revisions, unknowns.are_exact);
        stream_ids := resolved.ids;
        stream_shifts := resolved.shifts;
        IF array_position(stream_shifts, NULL) IS NOT NULL THEN
            outcome := 'wrong assumption';
            RETURN;
        END IF;
        IF unknowns.categories + unknowns.types > 0 OR array_position(category_ids || type_ids, NULL) IS NOT NULL THEN
            category_ids := leat.resolve_categories(batch.category_names, category_ids);
            type_ids := leat.resolve_types(type_names, type_ids);
            SELECT array_agg(coalesce(last + 1, 0)) FILTER (WHERE kind = 2),
                   array_agg(coalesce(last + 1, 0)) FILTER (WHERE kind = 3)
            INTO category_shifts, type_shifts
            FROM leat.counters('{}', batch.category_names[:unknowns.categories], type_names[:unknowns.types], '{}');
        END IF;
        name_ids := stream_ids || category_ids || type_ids;
        counters := resolved.states || category_shifts || type_shifts;
    END IF;

    INSERT INTO leat.log
    SELECT e.position, stream_ids[e.stream], e.revision + coalesce(stream_shifts[e.stream], 0), e.created,
           type_ids[e.type], category_ids[e.category], e.category_ordinal + coalesce(category_shifts[e.category], 0),
           e.type_ordinal + coalesce(type_shifts[e.type], 0), e.originator, e.sequence, e.expires, e.id, e.is_json,
           stream_names[e.stream], type_names[e.type], e.data, e.metadata
    FROM (SELECT unnest(batch.positions), unnest(batch.streams), unnest(batch.revisions), unnest(batch.createds),
                 unnest(batch.types), unnest(batch.categories), unnest(batch.category_ordinals),
                 unnest(batch.type_ordinals), unnest(extras.originators), unnest(extras.sequences),
                 unnest(extras.expiries), unnest(batch.ids), unnest(batch.are_json), unnest(batch.datas),
                 unnest(batch.metadatas))
         e(position, stream, revision, created, type, category, category_ordinal, type_ordinal,
           originator, sequence, expires, id, is_json, data, metadata);

    IF cardinality(batch.receipt_keys) > 0 THEN
        INSERT INTO leat.receipts SELECT unnest(batch.receipt_keys), unnest(batch.receipt_positions);
    END IF;
    IF next.last_position - after_position > cardinality(batch.positions) THEN
        PERFORM leat.record_gaps(after_position, next.last_position, batch.positions);
    END IF;
    IF extras IS DISTINCT FROM NULL THEN
        IF cardinality(extras.step_positions) > 0 THEN
            INSERT INTO leat.steps_back
            SELECT * FROM unnest(extras.step_positions, extras.step_from_times, extras.step_to_times);
        END IF;
        FOR i IN 1..cardinality(extras.ruled_streams) LOOP
            UPDATE leat.streams
            SET last_metadata = extras.last_metadatas[i], truncate_before = extras.truncate_befores[i],
                max_count = extras.max_counts[i], max_age = extras.max_ages[i], has_unconfirmed_rules = false
            WHERE id = stream_ids[extras.ruled_streams[i]];
        END LOOP;
        IF cardinality(extras.state_keys) > 0 THEN
            PERFORM leat.change_role_state(extras.state_roles, extras.state_keys, extras.state_values);
        END IF;
        IF cardinality(extras.staged) > 0 AND NOT leat.remove_staged(extras.staged) THEN
            outcome := 'moved already';
            RETURN;
        END IF;
    END IF;
    outcome := 'committed';
END $$;

-- `fenced` is the index, from 0, of the first fence that is no longer valid.
CREATE OR REPLACE PROCEDURE leat.swap(
    after_position bigint, after_token uuid, next leat.commits, roles text[], epochs uuid[],
    batch leat.batch, unknowns leat.unknowns, extras leat.extras,
    OUT outcome text, OUT fenced bigint, OUT name_ids bigint[], OUT counters bigint[])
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
        tried := leat.try_swap(after_position, after_token, next, batch, unknowns, extras);
        outcome := tried.outcome;
        name_ids := tried.name_ids;
        counters := tried.counters;
    END IF;
    -- The earlier try may not have reached the standbys.
    IF outcome = 'committed earlier' THEN
        PERFORM leat.make_commit_wait();
    ELSIF outcome = 'wrong assumption' THEN
        ROLLBACK;
    ELSIF outcome = 'moved already' THEN
        ROLLBACK;
        outcome := 'fenced';
        fenced := array_position(roles, 'mover') - 1;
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
