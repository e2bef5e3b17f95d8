SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

CREATE SCHEMA leat;

CREATE TYPE leat.batch AS (
	stream_names text[],
	category_names text[],
	type_names text[],
	stream_ids bigint[],
	category_ids bigint[],
	type_ids bigint[],
	positions bigint[],
	streams integer[],
	revisions bigint[],
	createds bigint[],
	types integer[],
	categories integer[],
	category_ordinals bigint[],
	type_ordinals bigint[],
	ids uuid[],
	are_json boolean[],
	datas bytea[],
	metadatas bytea[],
	receipt_keys bigint[],
	receipt_positions bigint[],
	assumed_new_keys bigint[]
);

CREATE TYPE leat.extras AS (
	originators bigint[],
	sequences bigint[],
	expiries bigint[],
	ruled_streams integer[],
	last_metadatas bigint[],
	truncate_befores bigint[],
	max_counts bigint[],
	max_ages bigint[],
	step_positions bigint[],
	step_from_times bigint[],
	step_to_times bigint[],
	state_roles text[],
	state_keys bytea[],
	state_values bytea[],
	staged bigint[]
);

CREATE TYPE leat.unknowns AS (
	revisions bigint[],
	are_exact boolean[],
	categories integer,
	types integer
);

CREATE PROCEDURE leat.add_node(IN node uuid, IN at_address text, IN with_credentials bytea, IN lease_ms bigint, IN version bigint)
    LANGUAGE plpgsql
    AS $$
BEGIN
    CALL leat.begin_write(false);
    PERFORM leat.require_version(version);
    INSERT INTO leat.nodes VALUES (node, at_address, with_credentials, clock_timestamp() + lease_ms * interval '1 ms')
    ON CONFLICT (id) DO UPDATE SET lease_until = excluded.lease_until;
    COMMIT;
END $$;

CREATE FUNCTION leat.append(stream text, type text, data anycompatible, metadata anycompatible DEFAULT NULL::unknown, id uuid DEFAULT NULL::uuid) RETURNS uuid
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    AS $_$
#variable_conflict use_variable
DECLARE
    -- The count and the size of this transaction's events. Reading them from the table would make serializable
    -- transactions conflict with each other.
    used bigint[] := coalesce(nullif(current_setting('leat.staged', true), ''), '{0,0}');
    is_json boolean := pg_typeof(data) <> 'bytea'::regtype;
    data_bytes bytea;
    metadata_bytes bytea;
    size bigint;
    problem text;
BEGIN
    problem := CASE
        WHEN coalesce(stream, '') = '' THEN 'the stream name is empty'
        WHEN coalesce(type, '') = '' THEN 'the event type is empty'
        WHEN octet_length(stream) > 2000 THEN 'the stream name is over 2000 bytes long'
        WHEN octet_length(type) > 2000 THEN 'the event type is over 2000 bytes long'
        WHEN starts_with(stream, '$') OR starts_with(stream, 'xmtp.') THEN
            format('stream %L is reserved: SQL cannot append to names that begin with $ or xmtp.', stream)
        WHEN type = '$streamDeleted' THEN 'the type $streamDeleted is reserved for tombstones'
        WHEN id = '00000000-0000-0000-0000-000000000000' THEN 'the id is the nil UUID'
        -- The cast of any other type could run its owner's code with Leat's rights.
        WHEN pg_typeof(data) NOT IN ('text', 'varchar', 'json', 'jsonb', 'bytea') THEN
            format('the data is of type %s: pass json, jsonb, text or bytea, such as to_jsonb(…)', pg_typeof(data))
        WHEN data IS NULL THEN 'the data is null: for none, pass ''{}'''
    END;
    IF problem IS NOT NULL THEN
        RAISE 'leat.append: %', problem USING ERRCODE = 'invalid_parameter_value';
    END IF;
    -- An SQL_ASCII database holds any bytes as text.
    PERFORM convert_to(stream || type, 'UTF8');

    IF is_json THEN
        data_bytes := convert_to(data::text::json::text, 'UTF8');
        metadata_bytes := coalesce(convert_to(metadata::text::json::text, 'UTF8'), '');
    ELSE
        data_bytes := data;
        metadata_bytes := coalesce(metadata, '');
    END IF;
    size := octet_length(data_bytes)::bigint + octet_length(metadata_bytes) + 2 * octet_length(type);
    used := ARRAY[used[1] + 1, used[2] + size + octet_length(stream)];
    IF size > 16777216 THEN
        RAISE 'leat.append: the event is % bytes, and the limit is 16777216', size USING ERRCODE = 'program_limit_exceeded';
    ELSIF used[1] > 100000 OR used[2] > 33554432 THEN
        RAISE 'leat.append: a transaction can append 100000 events and 32 MiB: split it'
            USING ERRCODE = 'program_limit_exceeded';
    END IF;
    IF EXISTS (SELECT FROM leat.log l
               WHERE l.stream_id = (SELECT s.id FROM leat.streams s WHERE s.name = stream COLLATE "C")
                 AND l.revision = 9223372036854775807) THEN
        RAISE 'leat.append: stream % is tombstoned', quote_literal(stream) USING ERRCODE = 'object_not_in_prerequisite_state';
    ELSIF leat.is_importing() THEN
        RAISE 'leat.append: an import into this database is unfinished' USING ERRCODE = 'object_not_in_prerequisite_state';
    END IF;

    id := coalesce(id, gen_random_uuid());
    PERFORM set_config('leat.staged', used::text, true);
    INSERT INTO leat.staged (transaction, id, is_json, stream, type, data, metadata)
    VALUES (pg_current_xact_id(), id, is_json, stream, type, data_bytes, metadata_bytes);
    RETURN id;
END $_$;

CREATE PROCEDURE leat.await_durable()
    LANGUAGE plpgsql
    AS $$
BEGIN
    CALL leat.begin_write(true);
    PERFORM leat.make_commit_wait();
    COMMIT;
END $$;

CREATE PROCEDURE leat.begin_fenced_write(IN role text, IN claimed uuid)
    LANGUAGE plpgsql
    AS $$
BEGIN
    CALL leat.begin_write(true);
    IF NOT leat.fence_stands(role, claimed) THEN
        RAISE 'another node has taken over a role' USING ERRCODE = 'LE001';
    END IF;
END $$;

CREATE PROCEDURE leat.begin_write(IN durably boolean)
    LANGUAGE plpgsql
    AS $$
DECLARE
    -- An assignment only evaluates its expression, where PERFORM would start a whole query.
    unused text;
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        COMMIT;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    END IF;
    unused := set_config('lock_timeout', '5s', true) || set_config('synchronous_commit', CASE
        WHEN NOT durably THEN 'off'
        WHEN current_setting('synchronous_commit') = 'remote_apply' THEN 'remote_apply'
        ELSE 'on' END, true) || set_config('client_min_messages', 'error', true);
    -- When a commit's wait for a standby is cancelled, PostgreSQL reports success with a warning. The client treats
    -- every warning as that one. Assigning a transaction id can warn too, so it is done before warnings are enabled.
    IF durably THEN
        unused := pg_current_xact_id()::text;
        unused := set_config('client_min_messages', 'warning', true);
    END IF;
END $$;

CREATE FUNCTION leat.category_counts(first_name text, rows_max bigint) RETURNS TABLE(category text, events bigint, last_created bigint)
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
BEGIN
    RETURN QUERY
    SELECT c.name, greatest(c.scavenged, n.category_ordinal) + 1, n.created FROM leat.categories c
    LEFT JOIN LATERAL (SELECT category_ordinal, created FROM leat.log
                       WHERE category_id = ANY (ARRAY[c.id]) AND category_id IS NOT NULL
                       ORDER BY category_id DESC, position DESC LIMIT 1) n ON true
    WHERE c.name >= first_name AND greatest(c.scavenged, n.category_ordinal) IS NOT NULL
    ORDER BY c.name LIMIT rows_max;
END $$;

CREATE PROCEDURE leat.change_index(IN of_index bigint, IN old_state text, IN new_state text, IN new_target bigint, OUT done boolean)
    LANGUAGE plpgsql
    AS $$
BEGIN
    CALL leat.begin_write(true);
    UPDATE leat.indexes SET state = new_state, target = new_target WHERE id = of_index AND state = old_state;
    done := FOUND;
    IF done AND new_state = 'clearing' THEN
        DELETE FROM leat.index_failures WHERE index_id = of_index;
    END IF;
    COMMIT;
END $$;

CREATE FUNCTION leat.change_role_state(roles text[], keys bytea[], new_values bytea[]) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
DECLARE
    change record;
BEGIN
    INSERT INTO leat.role_state SELECT * FROM unnest(roles, keys, new_values) u(role, key, value) WHERE value IS NOT NULL
    ON CONFLICT (role, key) DO UPDATE SET value = excluded.value;
    FOR change IN SELECT * FROM unnest(roles, keys, new_values) u(role, key, value) WHERE value IS NULL LOOP
        DELETE FROM leat.role_state WHERE role = change.role COLLATE "C" AND key = change.key;
    END LOOP;
END $$;

CREATE PROCEDURE leat.claim(IN role text, IN claimed uuid, IN node uuid, OUT holder uuid)
    LANGUAGE plpgsql
    AS $$
DECLARE
    key bigint := leat.role_lock(role);
    patience timestamptz := clock_timestamp() + interval '300 ms';
BEGIN
    CALL leat.begin_write(true);
    INSERT INTO leat.roles AS held SELECT role, id, claimed FROM leat.nodes WHERE id = node FOR KEY SHARE
    ON CONFLICT (name) DO UPDATE SET epoch = claimed WHERE held.owner = node;
    IF FOUND THEN
        -- Any holder of the lock is writing under an earlier claim. If it does not finish soon, it is terminated.
        WHILE NOT pg_try_advisory_xact_lock(key) LOOP
            IF clock_timestamp() > patience THEN
                PERFORM pg_terminate_backend(pid) FROM pg_locks
                WHERE locktype = 'advisory' AND objsubid = 1 AND granted
                  AND (classid::bigint << 32 | objid::bigint) = key
                  AND database = (SELECT oid FROM pg_database WHERE datname = current_database());
                PERFORM pg_advisory_xact_lock(key);
            ELSE
                PERFORM pg_sleep(0.01);
            END IF;
        END LOOP;
    END IF;
    holder := (SELECT owner FROM leat.roles WHERE name = role);
    COMMIT;
END $$;

CREATE PROCEDURE leat.claim_signing_key(INOUT key bytea)
    LANGUAGE plpgsql
    AS $$
BEGIN
    CALL leat.begin_write(true);
    INSERT INTO leat.signing_key AS stored (secret) VALUES (key)
    ON CONFLICT (only_row) DO UPDATE SET secret = stored.secret RETURNING secret INTO key;
    COMMIT;
END $$;

CREATE PROCEDURE leat.clear_entries(IN role text, IN epoch uuid, IN of_index bigint, IN positions bigint[])
    LANGUAGE plpgsql
    AS $$
BEGIN
    CALL leat.begin_fenced_write(role, epoch);
    PERFORM leat.remove_entries(of_index, positions);
    COMMIT;
END $$;

CREATE FUNCTION leat.clock() RETURNS bigint
    LANGUAGE plpgsql
    AS $$
BEGIN
    RETURN extract(epoch FROM clock_timestamp()) * 1000000;
END $$;

CREATE FUNCTION leat.count_through(positions bigint[]) RETURNS SETOF bigint
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
BEGIN
    RETURN QUERY
    SELECT greatest(u.position, g.last_position) - coalesce(g.skipped, 0)
    FROM unnest(positions) WITH ORDINALITY u(position, rank)
    LEFT JOIN LATERAL (SELECT * FROM leat.gaps WHERE first_position <= u.position
                       ORDER BY first_position DESC LIMIT 1) g ON true
    ORDER BY u.rank;
END $$;

CREATE FUNCTION leat.counters(stream_names text[], category_names text[], type_names text[], originator_ids bigint[]) RETURNS TABLE(kind bigint, last bigint, last_metadata bigint, truncate_before bigint, max_count bigint, max_age bigint)
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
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

SET default_tablespace = '';

SET default_table_access_method = heap;

CREATE TABLE leat.groups (
    address text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    version bigint NOT NULL,
    definition text NOT NULL,
    progress text NOT NULL,
    deleted boolean NOT NULL
)
WITH (fillfactor='50');

CREATE PROCEDURE leat.create_group(IN role text, IN epoch uuid, IN new leat.groups, OUT done boolean)
    LANGUAGE plpgsql
    AS $$
BEGIN
    CALL leat.begin_fenced_write(role, epoch);
    INSERT INTO leat.groups SELECT new.* ON CONFLICT DO NOTHING;
    done := FOUND;
    COMMIT;
END $$;

CREATE PROCEDURE leat.create_index(IN named text, IN defined_as text, IN first_state text, IN first_target bigint, IN most_slots bigint, OUT done boolean)
    LANGUAGE plpgsql
    AS $$
BEGIN
    CALL leat.begin_write(true);
    INSERT INTO leat.indexes (name, definition, state, target, slots)
    VALUES (named, defined_as, first_state, first_target, most_slots) ON CONFLICT DO NOTHING;
    done := FOUND;
    COMMIT;
END $$;

CREATE FUNCTION leat.drop_hidden(addresses tid[], forwards boolean, rows_max bigint, now bigint) RETURNS tid[]
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
DECLARE
    last_address tid := addresses[cardinality(addresses)];
    stream_ids bigint[];
    firsts bigint[];
    oldests bigint[];
BEGIN
    -- The rules are read once for each stream, and kept for those streams that may have a row to show.
    SELECT array_agg(g.stream_id), array_agg(s.first), array_agg(s.oldest) INTO stream_ids, firsts, oldests
    FROM (SELECT stream_id, max(revision) AS revision, max(created) AS created
          FROM (SELECT stream_id, revision, created FROM leat.log WHERE ctid = ANY (addresses) OFFSET 0) l
          GROUP BY stream_id) g
    CROSS JOIN LATERAL (
        SELECT leat.oldest_kept(max_age, now) AS oldest,
               leat.first_kept(truncate_before, max_count, CASE WHEN max_count IS NOT NULL THEN greatest(scavenged,
                   (SELECT revision FROM leat.log WHERE stream_id = r.id ORDER BY revision DESC LIMIT 1)) END) AS first
        FROM leat.streams r WHERE id = g.stream_id OFFSET 0) s
    WHERE g.revision >= s.first AND g.created >= s.oldest;
    IF stream_ids IS NULL THEN
        RETURN ARRAY[last_address];
    END IF;
    -- A full join cannot be a nested loop, which the planner would choose, since it expects arrays to be short.
    RETURN ARRAY(
        SELECT address FROM (
            SELECT * FROM (SELECT ctid AS address, position, stream_id, revision, created
                           FROM leat.log WHERE ctid = ANY (addresses) OFFSET 0) l
            FULL JOIN unnest(stream_ids, firsts, oldests) s(id, first, oldest) ON s.id = l.stream_id OFFSET 0) joined
        WHERE (revision >= first AND created >= oldest) OR address = last_address
        ORDER BY CASE WHEN forwards THEN position ELSE -position END LIMIT rows_max);
END $$;

CREATE FUNCTION leat.entry_positions(of_index bigint, wanted bytea, low bigint, high bigint, forwards boolean, rows_max bigint) RETURNS bigint[]
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
BEGIN
    CASE
    WHEN wanted IS NULL AND forwards THEN
        RETURN ARRAY(SELECT position FROM leat.index_entries
                     WHERE index_id = of_index AND slot = 0 AND position BETWEEN low AND high
                     ORDER BY position LIMIT rows_max);
    WHEN wanted IS NULL THEN
        RETURN ARRAY(SELECT position FROM leat.index_entries
                     WHERE index_id = of_index AND slot = 0 AND position BETWEEN low AND high
                     ORDER BY position DESC LIMIT rows_max);
    WHEN forwards THEN
        RETURN ARRAY(SELECT position FROM leat.index_entries
                     WHERE index_id = of_index AND key = wanted AND position BETWEEN low AND high
                     ORDER BY position LIMIT rows_max);
    ELSE
        RETURN ARRAY(SELECT position FROM leat.index_entries
                     WHERE index_id = of_index AND key = wanted AND position BETWEEN low AND high
                     ORDER BY position DESC LIMIT rows_max);
    END CASE;
END $$;

CREATE FUNCTION leat.envelope_copies(low_ids uuid[], high_ids uuid[]) RETURNS SETOF bigint
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
BEGIN
    RETURN QUERY
    SELECT (SELECT position FROM leat.log WHERE originator IS NOT NULL AND id BETWEEN u.low AND u.high
            ORDER BY id LIMIT 1)
    FROM unnest(low_ids, high_ids) WITH ORDINALITY u(low, high, rank) ORDER BY u.rank;
END $$;

CREATE PROCEDURE leat.evict(IN node uuid, IN only_if_lapsed boolean)
    LANGUAGE plpgsql
    AS $$
BEGIN
    CALL leat.begin_write(false);
    DELETE FROM leat.nodes WHERE id = node AND (lease_until < clock_timestamp() OR NOT only_if_lapsed);
    COMMIT;
END $$;

CREATE FUNCTION leat.fence_stands(role text, claimed uuid) RETURNS boolean
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    AS $$
DECLARE
    unused text;
BEGIN
    unused := pg_advisory_xact_lock_shared(leat.role_lock(role))::text;
    PERFORM FROM leat.roles WHERE name = role AND epoch = claimed;
    RETURN FOUND;
END $$;

CREATE FUNCTION leat.find_ordinal(is_category boolean, subset_name text, wanted bigint, OUT last bigint, OUT head bigint, OUT low bigint) RETURNS record
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
DECLARE
    subset_id bigint;
    high bigint;
    probe bigint := 0;
    member record;
BEGIN
    IF is_category THEN
        subset_id := (SELECT id FROM leat.categories WHERE name = subset_name);
        last := (SELECT c.last FROM leat.counters('{}', ARRAY[subset_name], '{}', '{}') c);
    ELSE
        subset_id := (SELECT id FROM leat.types WHERE name = subset_name);
        last := (SELECT c.last FROM leat.counters('{}', '{}', ARRAY[subset_name], '{}') c);
    END IF;
    head := (SELECT last_position FROM leat.commits ORDER BY first_position DESC LIMIT 1);
    -- Every event below `low` has a lower ordinal than the one wanted, and none from `high` on has.
    high := head + 1;
    low := CASE WHEN wanted <= last THEN 0 ELSE high END;
    WHILE low < high LOOP
        member := leat.member_from(is_category, subset_id, probe);
        IF member.ordinal < wanted THEN
            low := member.at + 1;
        ELSIF member.ordinal = wanted THEN
            low := member.at;
            EXIT;
        ELSE
            high := probe;
        END IF;
        probe := (low + high) / 2;
    END LOOP;
END $$;

CREATE FUNCTION leat.find_receipts(keys bigint[]) RETURNS SETOF bigint
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
BEGIN
    RETURN QUERY SELECT (SELECT max(r.position) FROM leat.receipts r WHERE r.key = u.key)
    FROM unnest(keys) WITH ORDINALITY u(key, rank) ORDER BY u.rank;
END $$;

CREATE FUNCTION leat.find_staged(seen pg_snapshot, seen_through bigint, OUT snapshot text, OUT first bigint, OUT last bigint) RETURNS record
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
DECLARE
    current pg_snapshot := pg_current_snapshot();
    ended xid8[] := ARRAY(SELECT x FROM pg_snapshot_xip(seen) x WHERE pg_visible_in_snapshot(x, current));
BEGIN
    snapshot := current;
    SELECT min(number), coalesce(max(number), seen_through) INTO first, last FROM leat.staged WHERE number > seen_through;
    -- A transaction that was open in `seen` can have lower numbers.
    first := least(first, (
        SELECT min(its_last) FROM (
            SELECT max(number) FROM leat.staged WHERE transaction = ANY (ended) GROUP BY transaction
            UNION ALL
            SELECT max(number) FROM leat.staged
            WHERE transaction >= pg_snapshot_xmax(seen) AND transaction < pg_snapshot_xmax(current) GROUP BY transaction
        ) late (its_last)));
END $$;

CREATE FUNCTION leat.fingerprint() RETURNS text
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
DECLARE
    cluster_id text := '?';
    timeline text := '?';
BEGIN
    BEGIN
        cluster_id := (pg_control_system()).system_identifier;
    EXCEPTION WHEN insufficient_privilege OR feature_not_supported OR object_not_in_prerequisite_state THEN
    END;
    BEGIN
        -- The control file has the timeline too, but only from the first checkpoint after a promotion.
        timeline := left(pg_walfile_name(pg_current_wal_lsn()), 8);
    EXCEPTION WHEN insufficient_privilege OR feature_not_supported OR object_not_in_prerequisite_state THEN
    END;
    RETURN format('cluster %s timeline %s database %s table %s', cluster_id, timeline,
                  (SELECT oid FROM pg_database WHERE datname = current_database()), 'leat.commits'::regclass::oid);
END $$;

CREATE PROCEDURE leat.finish_import(IN head_token uuid, IN new_groups jsonb, IN new_jumps jsonb, IN is_restored boolean, OUT done boolean)
    LANGUAGE plpgsql
    AS $$
BEGIN
    CALL leat.begin_write(true);
    -- Blocks swaps and other calls of this, but not reads.
    LOCK TABLE leat.commits IN EXCLUSIVE MODE;
    done := (SELECT token FROM leat.commits ORDER BY first_position DESC LIMIT 1) = head_token
            AND NOT EXISTS (SELECT FROM leat.groups);
    IF done THEN
        INSERT INTO leat.groups (address, name, version, definition, progress, deleted)
        SELECT g ->> 0, g ->> 1, (g ->> 2)::bigint, g ->> 3, g ->> 4, (g ->> 5)::boolean
        FROM jsonb_array_elements(new_groups) g;
        INSERT INTO leat.jumps SELECT (j ->> 0)::bigint, (j ->> 1)::bigint FROM jsonb_array_elements(new_jumps) j
        ON CONFLICT DO NOTHING;
        UPDATE leat.role_state SET key = 'finished' WHERE role = 'importer' AND key = 'unfinished';
        IF is_restored THEN
            CALL leat.mark_restored();
        END IF;
    END IF;
    COMMIT;
END $$;

CREATE FUNCTION leat.first_kept(truncate_before bigint, max_count bigint, last bigint) RETURNS bigint
    LANGUAGE sql IMMUTABLE
    RETURN GREATEST(truncate_before, ((last - max_count) + 1));

CREATE FUNCTION leat.frontier() RETURNS TABLE(originator_id bigint, reached bigint)
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
DECLARE
    below bigint := 2147483648;
BEGIN
    RETURN QUERY SELECT NULL::bigint, last_position FROM leat.log_end(NULL, NULL, NULL);
    RETURN QUERY SELECT id, scavenged FROM leat.originators;
    LOOP
        SELECT originator, sequence INTO originator_id, reached FROM leat.log WHERE originator < below
        ORDER BY originator DESC, sequence DESC LIMIT 1;
        EXIT WHEN NOT FOUND;
        RETURN NEXT;
        below := originator_id;
    END LOOP;
END $$;

CREATE FUNCTION leat.holds_commit(wanted_position bigint, wanted_token uuid) RETURNS boolean
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_sort TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
BEGIN
    RETURN coalesce((SELECT token = wanted_token FROM leat.commits WHERE first_position <= wanted_position
                     ORDER BY first_position DESC LIMIT 1), false);
END $$;

CREATE FUNCTION leat.is_importing() RETURNS boolean
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    AS $$
BEGIN
    RETURN EXISTS (SELECT FROM leat.role_state WHERE role = 'importer' AND key = 'unfinished');
END $$;

CREATE FUNCTION leat.json_or_null(bytes bytea) RETURNS jsonb
    LANGUAGE plpgsql IMMUTABLE STRICT
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
BEGIN
    RETURN convert_from(CASE WHEN substr(bytes, 1, 3) = decode('efbbbf', 'hex') THEN substr(bytes, 4) ELSE bytes END, 'UTF8')::jsonb;
EXCEPTION WHEN data_exception OR program_limit_exceeded OR feature_not_supported THEN
    RETURN NULL;
END $$;

CREATE PROCEDURE leat.jump(IN last_jump bigint, IN target bigint, IN new_token uuid)
    LANGUAGE plpgsql
    AS $$
DECLARE
    newest leat.commits;
BEGIN
    CALL leat.begin_write(false);
    -- Reads wait for the jump, and a primary that was just promoted may have no standby yet. A standby that
    -- misses the jump makes its own when it is promoted.
    SET LOCAL synchronous_commit = local;
    -- Blocks swaps and other jumps, but not reads. A compare-and-swap could lose to a busy writer for ever.
    LOCK TABLE leat.commits IN EXCLUSIVE MODE;
    SELECT * INTO newest FROM leat.commits ORDER BY first_position DESC LIMIT 1;
    IF newest.last_position < target AND last_jump = (SELECT coalesce(max(to_position), 0) FROM leat.jumps) THEN
        INSERT INTO leat.jumps VALUES (target, newest.last_position);
        PERFORM leat.record_gaps(newest.last_position, target, '{}');
        newest.first_position := newest.last_position + 1;
        newest.last_position := target;
        newest.token := new_token;
        INSERT INTO leat.commits SELECT newest.*;
        UPDATE leat.location SET fingerprint = leat.fingerprint();
    END IF;
    COMMIT;
END $$;

CREATE FUNCTION leat.load(addresses tid[], budget bigint) RETURNS TABLE("position" bigint, stream text, revision bigint, created bigint, category_ordinal bigint, type_ordinal bigint, id uuid, type text, is_json boolean, data bytea, metadata bytea, originator bigint, sequence bigint, expires bigint, truncate_before bigint, max_count bigint, max_age bigint, stream_last bigint)
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
DECLARE
    total bigint;
    stream_ids bigint[];
    is_any_ruled boolean;
BEGIN
    SELECT sum(length(l.data) + length(l.metadata)), array_agg(l.stream_id) INTO total, stream_ids
    FROM leat.log l WHERE ctid = ANY (addresses);
    -- Most pages have no stream with retention rules, and one check for the page is far cheaper than one for each row.
    -- The ORDER BY rules out the index streams_ruled, which a plan made while it was empty would walk.
    is_any_ruled := (SELECT r.id FROM leat.streams r WHERE r.id = ANY (stream_ids)
                     AND (r.truncate_before > 0 OR r.max_count IS NOT NULL OR r.max_age IS NOT NULL)
                     ORDER BY r.id LIMIT 1) IS NOT NULL;
    -- A running total costs several times as much as a plain sum, and most pages fit the budget.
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
           CASE WHEN s.max_count IS NOT NULL THEN greatest(s.scavenged,
               (SELECT l.revision FROM leat.log l WHERE l.stream_id = s.id ORDER BY l.revision DESC LIMIT 1)) END
    FROM leat.log e
    -- The ORDER BY again rules out streams_ruled. With `=` in place of BETWEEN, the planner would drop it.
    LEFT JOIN LATERAL (SELECT * FROM leat.streams r WHERE is_any_ruled AND r.id BETWEEN e.stream_id AND e.stream_id
                       AND (r.truncate_before > 0 OR r.max_count IS NOT NULL OR r.max_age IS NOT NULL)
                       ORDER BY r.id OFFSET 0) s ON true
    WHERE e.ctid = ANY (addresses);
END $$;

CREATE FUNCTION leat.locate(stream_names text[], revisions bigint[]) RETURNS tid[]
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
BEGIN
    RETURN ARRAY(
        SELECT (SELECT ctid FROM leat.log
                WHERE stream_id = (SELECT id FROM leat.streams WHERE name = u.name) AND revision = u.revision)
        FROM unnest(stream_names, revisions) u(name, revision));
END $$;

CREATE FUNCTION leat.locate_envelopes(positions bigint[]) RETURNS tid[]
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
BEGIN
    RETURN ARRAY(
        SELECT (SELECT CASE WHEN originator IS NOT NULL THEN ctid END FROM leat.log WHERE position = wanted)
        FROM unnest(positions) wanted);
END $$;

CREATE FUNCTION leat.locate_positions(positions bigint[]) RETURNS tid[]
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
BEGIN
    RETURN ARRAY(SELECT (SELECT ctid FROM leat.log WHERE position = p) FROM unnest(positions) p);
END $$;

CREATE FUNCTION leat.locate_sorted(positions bigint[]) RETURNS tid[]
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
DECLARE
    first bigint := positions[1];
    last bigint := positions[cardinality(positions)];
BEGIN
    CASE WHEN abs(last - first) >= 4 * cardinality(positions) THEN
        RETURN leat.locate_positions(positions);
    WHEN first <= last THEN
        RETURN ARRAY(SELECT ctid FROM leat.log WHERE position BETWEEN first AND last
                     AND (position IN (SELECT unnest(positions))) IS TRUE ORDER BY position);
    ELSE
        RETURN ARRAY(SELECT ctid FROM leat.log WHERE position BETWEEN last AND first
                     AND (position IN (SELECT unnest(positions))) IS TRUE ORDER BY position DESC);
    END CASE;
END $$;

CREATE FUNCTION leat.log_end(known_position bigint, known_token uuid, version bigint DEFAULT 0) RETURNS TABLE(last_position bigint, token uuid, created bigint, holds_known boolean, oldest_position bigint, is_relocated boolean, last_jump bigint)
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_sort TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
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

CREATE FUNCTION leat.make_commit_wait() RETURNS void
    LANGUAGE sql
    AS $$
    INSERT INTO leat.barrier AS b VALUES (true, 1) ON CONFLICT (only_row) DO UPDATE SET passes = b.passes + 1;
$$;

CREATE PROCEDURE leat.mark_restored()
    LANGUAGE sql
    AS $$
    UPDATE leat.location SET fingerprint = 'restored';
$$;

CREATE FUNCTION leat.member_from(is_category boolean, subset_id bigint, low bigint, OUT at bigint, OUT ordinal bigint) RETURNS record
    LANGUAGE plpgsql STABLE
    AS $$
BEGIN
    IF is_category THEN
        SELECT position, category_ordinal INTO at, ordinal FROM leat.log
        WHERE category_id = ANY (ARRAY[subset_id]) AND category_id IS NOT NULL AND position >= low
        ORDER BY category_id, position LIMIT 1;
    ELSE
        SELECT position, type_ordinal INTO at, ordinal FROM leat.log
        WHERE type_id = ANY (ARRAY[subset_id]) AND type_ordinal IS NOT NULL AND position >= low
        ORDER BY type_id, position LIMIT 1;
    END IF;
END $$;

CREATE FUNCTION leat.newest_envelopes(stream_names text[]) RETURNS SETOF bigint
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
BEGIN
    RETURN QUERY
    SELECT (SELECT CASE WHEN originator IS NOT NULL THEN position END FROM leat.log
            WHERE stream_id = (SELECT id FROM leat.streams WHERE streams.name = u.name)
            ORDER BY revision DESC LIMIT 1)
    FROM unnest(stream_names) WITH ORDINALITY u(name, rank) ORDER BY u.rank;
END $$;

CREATE FUNCTION leat.oldest_kept(max_age bigint, now bigint) RETURNS bigint
    LANGUAGE sql IMMUTABLE
    RETURN CASE WHEN (max_age < '1000000000000'::bigint) THEN (now - (max_age * 1000000)) ELSE '-9223372036854775807'::bigint END;

CREATE FUNCTION leat.position_at(at timestamp with time zone) RETURNS bigint
    LANGUAGE plpgsql STABLE STRICT SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    AS $$
DECLARE
    micros numeric := extract(epoch FROM at) * 1000000;
    log_end bigint := (SELECT coalesce(max(position), 0) + 1 FROM leat.log);
    part_end bigint := 1;
    low bigint;
    high bigint;
    middle bigint;
    probed record;
    answer bigint;
BEGIN
    WHILE answer IS NULL AND part_end < log_end LOOP
        low := part_end;
        part_end := (SELECT coalesce(min(position), log_end) FROM leat.steps_back
                     WHERE position > low AND to_time < micros AND micros <= from_time);
        high := part_end;
        WHILE low < high LOOP
            middle := low + (high - low) / 2;
            SELECT position, created INTO probed FROM leat.log
            WHERE position >= middle AND position < high ORDER BY position LIMIT 1;
            IF probed.created < micros THEN
                low := probed.position + 1;
            ELSE
                answer := coalesce(probed.position, answer);
                high := middle;
            END IF;
        END LOOP;
    END LOOP;
    RETURN coalesce(answer, log_end);
END $$;

CREATE FUNCTION leat.probe_entries(of_index bigint, wanted bytea, positions bigint[]) RETURNS bigint[]
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
BEGIN
    RETURN ARRAY(
        SELECT p FROM unnest(positions) p
        WHERE p = (SELECT position FROM leat.index_entries
                   WHERE index_id = of_index AND key = wanted AND position >= p ORDER BY position LIMIT 1));
END $$;

CREATE PROCEDURE leat.prune_commits(IN role text, IN epoch uuid, IN keep bigint)
    LANGUAGE plpgsql
    AS $$
BEGIN
    CALL leat.begin_fenced_write(role, epoch);
    DELETE FROM leat.commits WHERE first_position <=
        (SELECT first_position FROM leat.commits ORDER BY first_position DESC OFFSET keep LIMIT 1);
    COMMIT;
END $$;

CREATE PROCEDURE leat.prune_receipts(IN role text, IN epoch uuid, IN through bigint, IN rows_max bigint, OUT removed bigint)
    LANGUAGE plpgsql
    AS $$
BEGIN
    CALL leat.begin_fenced_write(role, epoch);
    DELETE FROM leat.receipts
    WHERE ctid = ANY (ARRAY(SELECT ctid FROM leat.receipts WHERE position <= through LIMIT rows_max));
    GET DIAGNOSTICS removed = ROW_COUNT;
    COMMIT;
END $$;

CREATE PROCEDURE leat.purge_group(IN role text, IN epoch uuid, IN at_address text, IN named text)
    LANGUAGE plpgsql
    AS $$
BEGIN
    CALL leat.begin_fenced_write(role, epoch);
    DELETE FROM leat.groups WHERE address = at_address AND name = named AND deleted;
    COMMIT;
END $$;

CREATE PROCEDURE leat.raise_marks(IN marks jsonb)
    LANGUAGE plpgsql
    AS $$
BEGIN
    CALL leat.begin_write(true);
    INSERT INTO leat.streams AS s (name, scavenged)
    SELECT m ->> 1, max((m ->> 2)::bigint) FROM jsonb_array_elements(marks) m WHERE m ->> 0 = 'stream' GROUP BY 1
    ON CONFLICT (name) DO UPDATE SET scavenged = greatest(s.scavenged, excluded.scavenged);
    INSERT INTO leat.categories AS c (name, scavenged)
    SELECT m ->> 1, max((m ->> 2)::bigint) FROM jsonb_array_elements(marks) m WHERE m ->> 0 = 'category' GROUP BY 1
    ON CONFLICT (name) DO UPDATE SET scavenged = greatest(c.scavenged, excluded.scavenged);
    INSERT INTO leat.types AS t (name, scavenged)
    SELECT m ->> 1, max((m ->> 2)::bigint) FROM jsonb_array_elements(marks) m WHERE m ->> 0 = 'type' GROUP BY 1
    ON CONFLICT (name) DO UPDATE SET scavenged = greatest(t.scavenged, excluded.scavenged);
    INSERT INTO leat.originators AS o (id, scavenged)
    SELECT (m ->> 1)::bigint, max((m ->> 2)::bigint) FROM jsonb_array_elements(marks) m
    WHERE m ->> 0 = 'originator' GROUP BY 1
    ON CONFLICT (id) DO UPDATE SET scavenged = greatest(o.scavenged, excluded.scavenged);
    UPDATE leat.streams SET has_unconfirmed_rules = true
    WHERE name = ANY (ARRAY(SELECT m ->> 1 FROM jsonb_array_elements(marks) m WHERE m ->> 0 = 'unconfirmed'));
    IF EXISTS (SELECT FROM jsonb_array_elements(marks) m WHERE m ->> 0 = 'no state') THEN
        DELETE FROM leat.role_state WHERE role <> 'importer';
    END IF;
    INSERT INTO leat.role_state
    SELECT m ->> 1, decode(m ->> 2, 'hex'), decode(m ->> 3, 'hex') FROM jsonb_array_elements(marks) m
    WHERE m ->> 0 = 'state'
    ON CONFLICT (role, key) DO UPDATE SET value = excluded.value;
    COMMIT;
END $$;

CREATE FUNCTION leat.read_role_state(wanted_role text, keys bytea[]) RETURNS TABLE(is_set boolean, stored bytea)
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
BEGIN
    RETURN QUERY
    SELECT s.value IS NOT NULL, s.value FROM unnest(keys) WITH ORDINALITY u(key, rank)
    LEFT JOIN LATERAL (SELECT value FROM leat.role_state WHERE role = wanted_role AND key = u.key OFFSET 0) s ON true
    ORDER BY u.rank;
END $$;

CREATE FUNCTION leat.read_staged(first bigint, last bigint, events_max bigint, bytes_max bigint) RETURNS TABLE(number bigint, stream text, type text, id uuid, is_json boolean, data bytea, metadata bytea)
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
#variable_conflict use_column
DECLARE
    candidate record;
    taken xid8[] := '{}';
    taken_began timestamptz[] := '{}';
    events bigint := 0;
    bytes bigint := 0;
    next bigint;
BEGIN
    FOR candidate IN
        SELECT s.number, s.transaction, s.began, size.* FROM leat.staged s, LATERAL (
            SELECT count(*) AS events,
                   sum(octet_length(data) + octet_length(metadata) + octet_length(stream) + octet_length(type)) AS bytes
            FROM leat.staged WHERE transaction = s.transaction AND began = s.began) size
        WHERE s.number BETWEEN first AND last
          AND NOT EXISTS (SELECT FROM leat.staged
                          WHERE (transaction, number) > (s.transaction, s.number) AND transaction <= s.transaction
                            AND began = s.began OFFSET 0)
        ORDER BY s.number
    LOOP
        IF events > 0 AND (events + candidate.events > events_max OR bytes + candidate.bytes > bytes_max) THEN
            next := candidate.number;
            EXIT;
        END IF;
        taken := taken || candidate.transaction;
        taken_began := taken_began || candidate.began;
        events := events + candidate.events;
        bytes := bytes + candidate.bytes;
    END LOOP;

    IF events <= 100000 AND bytes <= 33554432 THEN
        RETURN QUERY SELECT e.* FROM unnest(taken, taken_began) t(x, x_began), LATERAL (
            SELECT number, stream, type, id, is_json, data, metadata FROM leat.staged
            WHERE transaction = ANY (ARRAY[x]) AND began = x_began ORDER BY transaction, number OFFSET 0) e;
    ELSE
        next := first;
        RETURN QUERY SELECT number, stream, type, id, is_json, data, metadata FROM (
            SELECT *, sum(octet_length(data) + octet_length(metadata)) OVER (
                ORDER BY number ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS before
            FROM leat.staged WHERE transaction = taken[1] AND began = taken_began[1] ORDER BY number LIMIT events_max) e
        WHERE coalesce(before, 0) < bytes_max;
    END IF;
    number := next;
    RETURN NEXT;
END $$;

CREATE FUNCTION leat.read_streams(names text[], starts bigint[], are_forwards boolean[], row_limits bigint[], bytes_max bigint, expired_max bigint, now bigint) RETURNS TABLE("position" bigint, read bigint, revision bigint, created bigint, category_ordinal bigint, type_ordinal bigint, id uuid, type text, is_json boolean, data bytea, metadata bytea, originator bigint, sequence bigint, expires bigint, truncate_before bigint, max_count bigint, max_age bigint, stream_last bigint)
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
BEGIN
    IF true = ANY (are_forwards) THEN
        RETURN QUERY
        SELECT e.position, u.read::bigint, e.revision, e.created, e.category_ordinal, e.type_ordinal, e.id, e.type,
               e.is_json, e.data, e.metadata, e.originator, e.sequence, e.expires,
               nullif(s.truncate_before, 0), s.max_count, s.max_age, s.last
        FROM (SELECT unnest(array_positions(are_forwards, true))) u(read)
        CROSS JOIN LATERAL leat.stream_to_read(
            names[u.read], starts[u.read], NULL, row_limits[u.read], bytes_max, expired_max, now) s
        LEFT JOIN LATERAL (
            SELECT l.position, l.revision, l.created, l.category_ordinal, l.type_ordinal, l.id, l.type, l.is_json,
                   CASE WHEN length(l.data) + length(l.metadata) <= s.size_max THEN l.data END AS data,
                   CASE WHEN length(l.data) + length(l.metadata) <= s.size_max THEN l.metadata END AS metadata,
                   l.originator, l.sequence, l.expires
            FROM leat.log l
            WHERE l.stream_id = s.id AND l.revision >= s.first AND l.created >= s.oldest
            ORDER BY l.revision LIMIT row_limits[u.read]) e ON true;
    END IF;
    IF false = ANY (are_forwards) THEN
        RETURN QUERY
        SELECT e.position, u.read::bigint, e.revision, e.created, e.category_ordinal, e.type_ordinal, e.id, e.type,
               e.is_json, e.data, e.metadata, e.originator, e.sequence, e.expires,
               nullif(s.truncate_before, 0), s.max_count, s.max_age, s.last
        FROM (SELECT unnest(array_positions(are_forwards, false))) u(read)
        CROSS JOIN LATERAL leat.stream_to_read(
            names[u.read], 0, starts[u.read], row_limits[u.read], bytes_max, expired_max, now) s
        LEFT JOIN LATERAL (
            SELECT l.position, l.revision, l.created, l.category_ordinal, l.type_ordinal, l.id, l.type, l.is_json,
                   CASE WHEN length(l.data) + length(l.metadata) <= s.size_max THEN l.data END AS data,
                   CASE WHEN length(l.data) + length(l.metadata) <= s.size_max THEN l.metadata END AS metadata,
                   l.originator, l.sequence, l.expires
            FROM leat.log l
            WHERE l.stream_id = s.id AND l.revision BETWEEN s.first AND starts[u.read] AND l.created >= s.oldest
            ORDER BY l.revision DESC LIMIT row_limits[u.read]) e ON true;
    END IF;
END $$;

CREATE FUNCTION leat.record_gaps(after_position bigint, head_position bigint, positions bigint[]) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
DECLARE
    skipped_before bigint := coalesce((SELECT skipped FROM leat.gaps ORDER BY first_position DESC LIMIT 1), 0);
BEGIN
    INSERT INTO leat.gaps
    SELECT below + 1, above - 1, skipped_before + above - after_position - rank
    FROM unnest(after_position || positions, positions || (head_position + 1)) WITH ORDINALITY u(below, above, rank)
    WHERE above > below + 1;
END $$;

CREATE PROCEDURE leat.release(IN role text, IN claimed uuid)
    LANGUAGE plpgsql
    AS $$
BEGIN
    CALL leat.begin_write(false);
    DELETE FROM leat.roles WHERE name = role AND epoch = claimed;
    COMMIT;
END $$;

CREATE FUNCTION leat.remove(positions bigint[]) RETURNS bigint
    LANGUAGE sql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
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

CREATE FUNCTION leat.remove_entries(of_index bigint, positions bigint[]) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
BEGIN
    DELETE FROM leat.index_entries WHERE ctid = ANY (ARRAY(
        SELECT (SELECT ctid FROM leat.index_entries WHERE index_id = of_index AND slot = s AND position = p)
        FROM generate_series(0, (SELECT slots - 1 FROM leat.indexes WHERE id = of_index)) s, unnest(positions) p));
END $$;

CREATE FUNCTION leat.remove_entries_of_gone() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
BEGIN
    PERFORM leat.remove_entries(id, ARRAY(SELECT position FROM gone))
    FROM leat.indexes WHERE state IN ('running', 'stopped', 'deleting');
    DELETE FROM leat.index_failures WHERE position = ANY (ARRAY(SELECT position FROM gone));
    RETURN NULL;
END $$;

CREATE PROCEDURE leat.remove_expired(IN role text, IN epoch uuid, IN before bigint, IN rows_max bigint, OUT removed bigint)
    LANGUAGE plpgsql
    AS $$
BEGIN
    CALL leat.begin_fenced_write(role, epoch);
    SET LOCAL enable_seqscan = off;
    removed := leat.remove(ARRAY(SELECT position FROM leat.log WHERE expires < before ORDER BY expires LIMIT rows_max));
    COMMIT;
END $$;

CREATE PROCEDURE leat.remove_hidden(IN role text, IN epoch uuid, IN stream_name text, IN low bigint, IN before bigint, IN hiding_metadata bigint, IN rows_max bigint, OUT removed bigint)
    LANGUAGE plpgsql
    AS $$
BEGIN
    CALL leat.begin_fenced_write(role, epoch);
    removed := leat.try_remove_hidden(stream_name, low, before, hiding_metadata, rows_max);
    COMMIT;
END $$;

CREATE PROCEDURE leat.remove_role_state(IN own_role text, IN epoch uuid, IN first_key bytea, IN end_key bytea, IN rows_max bigint, OUT removed bigint)
    LANGUAGE plpgsql
    AS $$
BEGIN
    CALL leat.begin_fenced_write(own_role, epoch);
    DELETE FROM leat.role_state WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM leat.role_state WHERE role = own_role AND key >= first_key AND key < end_key
        ORDER BY key LIMIT rows_max));
    GET DIAGNOSTICS removed = ROW_COUNT;
    COMMIT;
END $$;

CREATE PROCEDURE leat.remove_rows(IN stream_name text, IN positions bigint[])
    LANGUAGE plpgsql
    AS $$
BEGIN
    CALL leat.begin_write(true);
    SET LOCAL enable_seqscan = off;
    PERFORM leat.remove(ARRAY(SELECT position FROM leat.log WHERE position = ANY (positions) AND stream = stream_name));
    COMMIT;
END $$;

CREATE FUNCTION leat.remove_staged(numbers bigint[]) RETURNS boolean
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
DECLARE
    removed bigint;
BEGIN
    DELETE FROM leat.staged WHERE number = ANY (numbers);
    GET DIAGNOSTICS removed = ROW_COUNT;
    RETURN removed = cardinality(numbers);
END $$;

CREATE PROCEDURE leat.remove_tombstoned(IN stream_name text, IN subject_name text, IN rows_max bigint, OUT removed bigint)
    LANGUAGE plpgsql
    AS $$
BEGIN
    CALL leat.begin_write(true);
    SET LOCAL enable_seqscan = off;
    UPDATE leat.streams s SET is_erased = true
    WHERE name = subject_name AND NOT is_erased
      AND EXISTS (SELECT FROM leat.log WHERE stream_id = s.id AND revision = 9223372036854775807);
    removed := leat.remove(ARRAY(
        SELECT position FROM leat.log
        WHERE stream_id = (SELECT id FROM leat.streams WHERE name = stream_name) AND revision < 9223372036854775807
          AND EXISTS (SELECT FROM leat.log t WHERE t.stream_id = (SELECT id FROM leat.streams WHERE name = subject_name)
                                               AND t.revision = 9223372036854775807)
        ORDER BY revision LIMIT rows_max));
    COMMIT;
END $$;

CREATE PROCEDURE leat.renew(IN node uuid, IN lease_ms bigint, IN cannot_reach uuid[], IN has_withdrawn boolean, OUT is_listed boolean)
    LANGUAGE plpgsql
    AS $$
BEGIN
    CALL leat.begin_write(false);
    UPDATE leat.nodes
    SET lease_until = clock_timestamp() + lease_ms * interval '1 ms', unreached = cannot_reach, is_withdrawn = has_withdrawn
    WHERE id = node;
    is_listed := FOUND;
    IF has_withdrawn THEN
        DELETE FROM leat.roles WHERE owner = node;
    END IF;
    -- Shortens leases that end too far ahead. If the clock is set back, a dead node would otherwise keep its roles
    -- longer by that amount.
    UPDATE leat.nodes SET lease_until = clock_timestamp() + lease_ms * interval '1 ms'
    WHERE id IN (SELECT id FROM leat.nodes WHERE lease_until > clock_timestamp() + 2 * lease_ms * interval '1 ms'
                 FOR NO KEY UPDATE SKIP LOCKED);
    COMMIT;
END $$;

CREATE FUNCTION leat.require_version(known bigint) RETURNS void
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
BEGIN
    IF EXISTS (SELECT FROM leat.migrations WHERE version > known) THEN
        RAISE 'a newer Leat has migrated the database: replace this node' USING ERRCODE = 'object_not_in_prerequisite_state';
    END IF;
END $$;

CREATE FUNCTION leat.resolve_categories(names text[], ids bigint[]) RETURNS bigint[]
    LANGUAGE plpgsql
    AS $$
BEGIN
    INSERT INTO leat.categories (name) SELECT n FROM unnest(names, ids) u(n, known)
    WHERE known IS NULL AND (SELECT id FROM leat.categories WHERE name = n) IS NULL;
    RETURN ARRAY(SELECT coalesce(known, (SELECT id FROM leat.categories WHERE name = n)) FROM unnest(names, ids) u(n, known));
END $$;

CREATE FUNCTION leat.resolve_streams(names text[], INOUT ids bigint[], assumed bigint[], are_exact boolean[], OUT shifts bigint[], OUT states bigint[]) RETURNS record
    LANGUAGE plpgsql
    AS $$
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

CREATE FUNCTION leat.resolve_types(names text[], ids bigint[]) RETURNS bigint[]
    LANGUAGE plpgsql
    AS $$
BEGIN
    INSERT INTO leat.types (name) SELECT n FROM unnest(names, ids) u(n, known)
    WHERE known IS NULL AND (SELECT id FROM leat.types WHERE name = n) IS NULL;
    RETURN ARRAY(SELECT coalesce(known, (SELECT id FROM leat.types WHERE name = n)) FROM unnest(names, ids) u(n, known));
END $$;

CREATE FUNCTION leat.role_lock(role text) RETURNS bigint
    LANGUAGE sql IMMUTABLE
    RETURN hashtextextended((role COLLATE "C"), (('01101100011001010110000101110100'::"bit")::integer)::bigint);

CREATE PROCEDURE leat.save_group(IN role text, IN epoch uuid, IN new leat.groups, OUT done boolean)
    LANGUAGE plpgsql
    AS $$
BEGIN
    CALL leat.begin_fenced_write(role, epoch);
    UPDATE leat.groups g
    SET version = new.version, definition = new.definition, progress = new.progress, deleted = new.deleted
    WHERE g.address = new.address AND g.name = new.name AND g.version < new.version;
    done := FOUND;
    COMMIT;
END $$;

CREATE PROCEDURE leat.save_role_state(IN own_role text, IN epoch uuid, IN keys bytea[], IN new_values bytea[])
    LANGUAGE plpgsql
    AS $$
BEGIN
    CALL leat.begin_fenced_write(own_role, epoch);
    PERFORM leat.change_role_state(array_fill(own_role, ARRAY[cardinality(keys)]), keys, new_values);
    COMMIT;
END $$;

CREATE TABLE leat.scavenge (
    only_row boolean DEFAULT true NOT NULL,
    id uuid NOT NULL,
    done_through text COLLATE pg_catalog."C",
    removed bigint NOT NULL,
    ended bigint,
    interruption text,
    CONSTRAINT scavenge_only_row_check CHECK (only_row)
);

CREATE PROCEDURE leat.save_scavenge(IN role text, IN epoch uuid, IN new leat.scavenge)
    LANGUAGE plpgsql
    AS $$
BEGIN
    CALL leat.begin_fenced_write(role, epoch);
    INSERT INTO leat.scavenge SELECT new.*
    ON CONFLICT (only_row) DO UPDATE
    SET id = new.id, done_through = new.done_through, removed = new.removed, ended = new.ended,
        interruption = new.interruption;
    COMMIT;
END $$;

CREATE FUNCTION leat.scan(subset text, subset_name text, low bigint, high bigint, forwards boolean, rows_max bigint) RETURNS tid[]
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
DECLARE
    subset_id bigint;
BEGIN
    CASE subset
    WHEN 'log' THEN
        IF forwards THEN
            RETURN ARRAY(SELECT ctid FROM leat.log WHERE position BETWEEN low AND high ORDER BY position LIMIT rows_max);
        END IF;
        RETURN ARRAY(SELECT ctid FROM leat.log WHERE position BETWEEN low AND high ORDER BY position DESC LIMIT rows_max);
    WHEN 'stream' THEN
        subset_id := (SELECT id FROM leat.streams WHERE name = subset_name);
        IF forwards THEN
            RETURN ARRAY(SELECT ctid FROM leat.log WHERE stream_id = subset_id AND revision BETWEEN low AND high
                         ORDER BY revision LIMIT rows_max);
        END IF;
        RETURN ARRAY(SELECT ctid FROM leat.log WHERE stream_id = subset_id AND revision BETWEEN low AND high
                     ORDER BY revision DESC LIMIT rows_max);
    WHEN 'category' THEN
        subset_id := (SELECT id FROM leat.categories WHERE name = subset_name);
        IF forwards THEN
            RETURN ARRAY(SELECT ctid FROM leat.log
                         WHERE category_id = ANY (ARRAY[subset_id]) AND category_id IS NOT NULL
                           AND position BETWEEN low AND high
                         ORDER BY category_id, position LIMIT rows_max);
        END IF;
        RETURN ARRAY(SELECT ctid FROM leat.log
                     WHERE category_id = ANY (ARRAY[subset_id]) AND category_id IS NOT NULL
                       AND position BETWEEN low AND high
                     ORDER BY category_id DESC, position DESC LIMIT rows_max);
    WHEN 'type' THEN
        subset_id := (SELECT id FROM leat.types WHERE name = subset_name);
        IF forwards THEN
            RETURN ARRAY(SELECT ctid FROM leat.log
                         WHERE type_id = ANY (ARRAY[subset_id]) AND type_ordinal IS NOT NULL
                           AND position BETWEEN low AND high
                         ORDER BY type_id, position LIMIT rows_max);
        END IF;
        RETURN ARRAY(SELECT ctid FROM leat.log
                     WHERE type_id = ANY (ARRAY[subset_id]) AND type_ordinal IS NOT NULL
                       AND position BETWEEN low AND high
                     ORDER BY type_id DESC, position DESC LIMIT rows_max);
    END CASE;
END $$;

CREATE FUNCTION leat.scan_envelopes(wanted bigint, low bigint, high bigint, rows_max bigint) RETURNS TABLE(found_sequence bigint, found_position bigint)
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
BEGIN
    RETURN QUERY
    SELECT sequence, position FROM leat.log WHERE originator = wanted AND sequence BETWEEN low AND high
    ORDER BY sequence LIMIT rows_max;
END $$;

CREATE FUNCTION leat.scan_role_state(wanted_role text, first_key bytea, end_key bytea, rows_max bigint) RETURNS TABLE(found_key bytea, stored bytea)
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
BEGIN
    RETURN QUERY SELECT key, value FROM leat.role_state
    WHERE role = wanted_role AND key >= first_key AND key < end_key ORDER BY key LIMIT rows_max;
END $$;

CREATE PROCEDURE leat.skip_event(IN of_index bigint, IN at_position bigint, OUT done boolean)
    LANGUAGE plpgsql
    AS $$
BEGIN
    CALL leat.begin_write(true);
    UPDATE leat.indexes SET watermark = halted_at, halted_at = NULL WHERE id = of_index AND halted_at = at_position;
    done := FOUND;
    COMMIT;
END $$;

CREATE FUNCTION leat.stream_ends(stream_names text[], revisions bigint[]) RETURNS TABLE(oldest_revision bigint, first_revision bigint, first_position bigint, first_created bigint, newest_revision bigint, newest_position bigint, newest_created bigint)
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
BEGIN
    RETURN QUERY
    SELECT (SELECT revision FROM leat.log WHERE stream_id = s.id AND revision < 9223372036854775807
            ORDER BY revision LIMIT 1), f.*, n.*
    FROM unnest(stream_names, revisions) WITH ORDINALITY u(name, low, rank)
    LEFT JOIN LATERAL (SELECT id FROM leat.streams WHERE name = u.name OFFSET 0) s ON true
    LEFT JOIN LATERAL (SELECT revision, position, created FROM leat.log
                       WHERE stream_id = s.id AND revision >= u.low AND revision < 9223372036854775807
                       ORDER BY revision LIMIT 1) f ON true
    LEFT JOIN LATERAL (SELECT revision, position, created FROM leat.log
                       WHERE stream_id = s.id AND revision < 9223372036854775807
                       ORDER BY revision DESC LIMIT 1) n ON true
    ORDER BY u.rank;
END $$;

CREATE FUNCTION leat.stream_names(first_name text, rows_max bigint) RETURNS SETOF text
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
BEGIN
    RETURN QUERY SELECT name FROM leat.streams WHERE name >= first_name ORDER BY name LIMIT rows_max;
END $$;

CREATE FUNCTION leat.stream_to_read(wanted text, low bigint, high bigint, rows_max bigint, bytes_max bigint, expired_max bigint, now bigint) RETURNS TABLE(id bigint, last bigint, truncate_before bigint, max_count bigint, max_age bigint, first bigint, oldest bigint, size_max bigint)
    LANGUAGE sql STABLE
    AS $$
    SELECT id, last, truncate_before, max_count, max_age, first,
           leat.oldest_kept(CASE WHEN least(last, high) - first < expired_max THEN max_age END, now),
           bytes_max / (greatest(least(rows_max - 1, least(last, high) - first), 0) + 1)
    FROM (SELECT *, greatest(low, lowest, leat.first_kept(truncate_before, max_count, last)) AS first
          FROM (SELECT id, truncate_before, max_count, max_age,
                       greatest(scavenged, (SELECT revision FROM leat.log WHERE stream_id = r.id
                                            ORDER BY revision DESC LIMIT 1)) AS last,
                       CASE WHEN scavenged IS NOT NULL THEN (SELECT revision FROM leat.log WHERE stream_id = r.id
                                                             ORDER BY revision LIMIT 1) END AS lowest
                FROM leat.streams r WHERE name = wanted OFFSET 0) stored OFFSET 0) s
    OFFSET 0
$$;

CREATE TABLE leat.commits (
    first_position bigint NOT NULL,
    last_position bigint NOT NULL,
    created bigint NOT NULL,
    token uuid NOT NULL
);

CREATE PROCEDURE leat.swap(IN after_position bigint, IN after_token uuid, IN next leat.commits, IN roles text[], IN epochs uuid[], IN batch leat.batch, IN unknowns leat.unknowns, IN extras leat.extras, OUT outcome text, OUT fenced bigint, OUT name_ids bigint[], OUT counters bigint[])
    LANGUAGE plpgsql
    AS $$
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

CREATE FUNCTION leat.topic_sequences(wanted bigint, stream_names text[], bounds bigint[], through bigint) RETURNS TABLE(found_sequence bigint, found_position bigint, topic bigint)
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
BEGIN
    RETURN QUERY
    SELECT e.sequence, e.position, u.rank - 1
    FROM unnest(stream_names, bounds) WITH ORDINALITY u(name, bound, rank)
    CROSS JOIN LATERAL (SELECT id FROM leat.streams WHERE streams.name = u.name OFFSET 0) s
    CROSS JOIN LATERAL (
        (SELECT sequence, position FROM leat.log
         WHERE stream_id = ANY (ARRAY[s.id]) AND originator = wanted AND sequence > u.bound AND sequence <= through
         ORDER BY stream_id, sequence OFFSET 0)
        UNION ALL
        (SELECT sequence, position FROM leat.log
         WHERE stream_id = ANY (ARRAY[s.id]) AND originator = wanted AND sequence > through
         ORDER BY stream_id, sequence LIMIT 1)) e;
END $$;

CREATE FUNCTION leat.try_remove_hidden(stream_name text, low bigint, before bigint, hiding_metadata bigint, rows_max bigint) RETURNS bigint
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
DECLARE
    positions bigint[] := ARRAY(
        SELECT position FROM leat.log
        WHERE stream_id = (SELECT id FROM leat.streams WHERE name = stream_name) AND revision >= low AND revision < before
        ORDER BY revision LIMIT rows_max);
BEGIN
    IF cardinality(positions) = 0 THEN
        RETURN 0;
    END IF;
    -- The writer changes the rules in this row, so they cannot change until the removal has committed.
    PERFORM FROM leat.streams WHERE name = stream_name AND last_metadata IS NOT DISTINCT FROM hiding_metadata FOR UPDATE;
    RETURN CASE WHEN FOUND THEN leat.remove(positions) ELSE 0 END;
END $$;

CREATE FUNCTION leat.try_swap(after_position bigint, after_token uuid, next leat.commits, batch leat.batch, unknowns leat.unknowns, extras leat.extras, OUT outcome text, OUT name_ids bigint[], OUT counters bigint[]) RETURNS record
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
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

CREATE FUNCTION leat.type_counts(first_name text, rows_max bigint) RETURNS TABLE(event_type text, events bigint, last_created bigint)
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
BEGIN
    RETURN QUERY
    SELECT t.name, greatest(t.scavenged, n.type_ordinal) + 1, n.created FROM leat.types t
    LEFT JOIN LATERAL (SELECT type_ordinal, created FROM leat.log
                       WHERE type_id = ANY (ARRAY[t.id]) AND type_ordinal IS NOT NULL
                       ORDER BY type_id DESC, position DESC LIMIT 1) n ON true
    WHERE t.name >= first_name AND greatest(t.scavenged, n.type_ordinal) IS NOT NULL
    ORDER BY t.name LIMIT rows_max;
END $$;

CREATE PROCEDURE leat.update_indexes(IN role text, IN epoch uuid, IN ids bigint[], IN after_watermarks bigint[], IN new_watermarks bigint[], IN new_included bigint[], IN new_failures bigint[], IN new_halts bigint[], IN first_kept_failures bigint[], IN entry_indexes bigint[], IN entry_positions bigint[], IN entry_slots smallint[], IN entry_keys bytea[], IN failure_indexes bigint[], IN failure_numbers bigint[], IN failure_positions bigint[], IN failure_streams text[], IN failure_revisions bigint[], IN failure_included boolean[], IN failure_fields text[], IN failure_messages text[], OUT updated bigint[])
    LANGUAGE plpgsql
    AS $$
BEGIN
    CALL leat.begin_fenced_write(role, epoch);
    updated := '{}';
    FOR n IN 1..cardinality(ids) LOOP
        UPDATE leat.indexes
        SET watermark = new_watermarks[n], included = new_included[n], failures = new_failures[n], halted_at = new_halts[n]
        WHERE id = ids[n] AND state = 'running' AND halted_at IS NULL AND watermark = after_watermarks[n];
        CONTINUE WHEN NOT FOUND;
        updated := updated || ids[n];
        IF ids[n] = ANY (failure_indexes) THEN
            DELETE FROM leat.index_failures WHERE index_id = ids[n] AND number < first_kept_failures[n];
        END IF;
    END LOOP;
    INSERT INTO leat.index_entries
    SELECT * FROM (SELECT unnest(entry_indexes) AS of_index, unnest(entry_positions), unnest(entry_slots), unnest(entry_keys)) e
    WHERE cardinality(updated) = cardinality(ids) OR of_index = ANY (updated);
    IF cardinality(failure_indexes) > 0 THEN
        INSERT INTO leat.index_failures (index_id, number, position, stream, revision, included, field, message)
        SELECT * FROM unnest(failure_indexes, failure_numbers, failure_positions, failure_streams, failure_revisions,
                             failure_included, failure_fields, failure_messages) f (of_index)
        WHERE of_index = ANY (updated);
    END IF;
    COMMIT;
END $$;

CREATE TABLE leat.categories (
    id integer NOT NULL,
    scavenged bigint,
    name text NOT NULL COLLATE pg_catalog."C"
);

CREATE TABLE leat.log (
    "position" bigint NOT NULL,
    stream_id bigint NOT NULL,
    revision bigint NOT NULL,
    created bigint NOT NULL,
    type_id integer NOT NULL,
    category_id integer,
    category_ordinal bigint,
    type_ordinal bigint,
    originator bigint,
    sequence bigint,
    expires bigint,
    id uuid NOT NULL,
    is_json boolean NOT NULL,
    stream text NOT NULL COLLATE pg_catalog."C",
    type text NOT NULL COLLATE pg_catalog."C",
    data bytea NOT NULL,
    metadata bytea NOT NULL
);

CREATE TABLE leat.streams (
    id bigint NOT NULL,
    scavenged bigint,
    last_metadata bigint,
    truncate_before bigint DEFAULT 0 NOT NULL,
    max_count bigint,
    max_age bigint,
    name text NOT NULL COLLATE pg_catalog."C",
    has_unconfirmed_rules boolean DEFAULT false NOT NULL,
    is_erased boolean DEFAULT false NOT NULL
);

CREATE TABLE leat.types (
    id integer NOT NULL,
    scavenged bigint,
    name text NOT NULL COLLATE pg_catalog."C"
);

CREATE VIEW leat.all_events AS
 SELECT log."position",
    streams.name AS stream,
    log.revision,
    types.name AS type,
    log.id,
    ('1970-01-01 00:00:00+00'::timestamp with time zone + ((log.created)::double precision * '00:00:00.000001'::interval)) AS created,
        CASE
            WHEN log.is_json THEN 'application/json'::text
            ELSE 'application/octet-stream'::text
        END AS content_type,
    log.data,
    log.metadata,
    categories.name AS category,
    leat.json_or_null(log.data) AS data_json,
    leat.json_or_null(NULLIF(log.metadata, '\x'::bytea)) AS metadata_json
   FROM (((leat.log
     JOIN leat.streams ON ((streams.id = log.stream_id)))
     LEFT JOIN leat.types ON ((types.id = log.type_id)))
     LEFT JOIN leat.categories ON ((categories.id = log.category_id)))
  WHERE ((streams.name <> '$leat-users'::text) AND (streams.name !~~ '$persistentsubscription-$all::%-parked'::text));

CREATE TABLE leat.barrier (
    only_row boolean DEFAULT true NOT NULL,
    passes bigint NOT NULL,
    CONSTRAINT barrier_only_row_check CHECK (only_row)
);

ALTER TABLE leat.categories ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME leat.categories_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE VIEW leat.events AS
 SELECT log."position",
    streams.name AS stream,
    log.revision,
    types.name AS type,
    log.id,
    ('1970-01-01 00:00:00+00'::timestamp with time zone + ((log.created)::double precision * '00:00:00.000001'::interval)) AS created,
        CASE
            WHEN log.is_json THEN 'application/json'::text
            ELSE 'application/octet-stream'::text
        END AS content_type,
    log.data,
    log.metadata,
    categories.name AS category,
    leat.json_or_null(log.data) AS data_json,
    leat.json_or_null(NULLIF(log.metadata, '\x'::bytea)) AS metadata_json
   FROM (((leat.log
     JOIN leat.streams ON ((streams.id = log.stream_id)))
     LEFT JOIN leat.types ON ((types.id = log.type_id)))
     LEFT JOIN leat.categories ON ((categories.id = log.category_id)))
  WHERE ((streams.name <> '$leat-users'::text) AND (log.revision >= streams.truncate_before) AND (log.revision <> '9223372036854775807'::bigint) AND ((streams.name !~~ '$$%'::text) OR (NOT (EXISTS ( SELECT
           FROM leat.log tombstone
          WHERE ((tombstone.stream_id = ( SELECT subject.id
                   FROM leat.streams subject
                  WHERE (subject.name = substr(streams.name, 3)))) AND (tombstone.revision = '9223372036854775807'::bigint)))))) AND ((streams.max_count IS NULL) OR (streams.max_count > (GREATEST(streams.scavenged, ( SELECT max(newest.revision) AS max
           FROM leat.log newest
          WHERE (newest.stream_id = streams.id))) - log.revision))) AND ((streams.max_age IS NULL) OR (log.created >= (( SELECT ((EXTRACT(epoch FROM statement_timestamp()) * (1000000)::numeric))::bigint AS int8) - (LEAST(streams.max_age, '9000000000000'::bigint) * 1000000)))));

CREATE TABLE leat.gaps (
    first_position bigint NOT NULL,
    last_position bigint NOT NULL,
    skipped bigint NOT NULL
);

CREATE VIEW leat.group_progress AS
 SELECT g.address AS source,
    g.name,
    ((d.d ->> 'paused'::text))::boolean AS paused,
        CASE
            WHEN (floor.floor > ((p.p ->> 'origin'::text))::bigint) THEN (floor.floor - 1)
            ELSE NULL::bigint
        END AS checkpoint,
    ((p.p ->> 'next'::text))::bigint AS next_offset,
    (((jsonb_array_length((p.p -> 'unfinished'::text)))::numeric + deferred.count))::bigint AS unfinished,
    (((((((p.p -> 'parked'::text) ->> 'end'::text))::bigint + jsonb_array_length(((p.p -> 'parked'::text) -> 'outbox'::text))))::numeric - done.count))::bigint AS parked
   FROM leat.groups g,
    LATERAL leat.json_or_null(convert_to(substr(g.definition, 20), 'UTF8'::name)) d(d),
    LATERAL leat.json_or_null(convert_to(substr(g.progress, 20), 'UTF8'::name)) p(p),
    LATERAL ( SELECT min(((jsonb_each.value ->> 'from'::text))::bigint) AS first,
            COALESCE(sum(((jsonb_each.value ->> 'count'::text))::bigint), (0)::numeric) AS count
           FROM jsonb_each((p.p -> 'deferred'::text)) jsonb_each(key, value)) deferred,
    LATERAL ( SELECT COALESCE(sum((((jsonb_array_elements.value ->> 1))::bigint - ((jsonb_array_elements.value ->> 0))::bigint)), (0)::numeric) AS count
           FROM jsonb_array_elements(((p.p -> 'parked'::text) -> 'done'::text)) jsonb_array_elements(value)) done,
    LATERAL LEAST(((p.p ->> 'next'::text))::bigint, (((p.p -> 'unfinished'::text) ->> 0))::bigint, deferred.first) floor(floor)
  WHERE (NOT g.deleted);

CREATE TABLE leat.index_entries (
    index_id bigint NOT NULL,
    "position" bigint NOT NULL,
    slot smallint NOT NULL,
    key bytea
);

CREATE TABLE leat.index_failures (
    index_id bigint NOT NULL,
    number bigint NOT NULL,
    "position" bigint NOT NULL,
    stream text NOT NULL,
    revision bigint NOT NULL,
    included boolean NOT NULL,
    field text,
    message text NOT NULL
);

CREATE TABLE leat.indexes (
    id bigint NOT NULL,
    name text NOT NULL COLLATE pg_catalog."C",
    definition text NOT NULL,
    state text NOT NULL,
    target bigint NOT NULL,
    watermark bigint DEFAULT 0 NOT NULL,
    included bigint DEFAULT 0 NOT NULL,
    failures bigint DEFAULT 0 NOT NULL,
    slots bigint NOT NULL,
    halted_at bigint
);

CREATE VIEW leat.index_progress AS
 SELECT indexes.name,
        CASE
            WHEN (indexes.state = 'stopped'::text) THEN 'stopped'::text
            WHEN (indexes.halted_at IS NOT NULL) THEN 'halted'::text
            WHEN (indexes.watermark < indexes.target) THEN 'building'::text
            ELSE 'live'::text
        END AS state,
    indexes.watermark AS "position",
    indexes.included AS entries,
    indexes.failures,
    indexes.halted_at
   FROM leat.indexes
  WHERE (indexes.state = ANY (ARRAY['running'::text, 'stopped'::text]));

ALTER TABLE leat.indexes ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME leat.indexes_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE leat.jumps (
    to_position bigint NOT NULL,
    from_position bigint NOT NULL
);

CREATE TABLE leat.location (
    only_row boolean DEFAULT true NOT NULL,
    fingerprint text NOT NULL,
    CONSTRAINT location_only_row_check CHECK (only_row)
);

CREATE TABLE leat.migrations (
    version bigint NOT NULL,
    applied timestamp with time zone DEFAULT now() NOT NULL
);

CREATE TABLE leat.nodes (
    id uuid NOT NULL,
    address text NOT NULL,
    credentials bytea NOT NULL,
    lease_until timestamp with time zone NOT NULL,
    unreached uuid[] DEFAULT '{}'::uuid[] NOT NULL,
    is_withdrawn boolean DEFAULT false NOT NULL
)
WITH (fillfactor='50');

CREATE TABLE leat.originators (
    id bigint NOT NULL,
    scavenged bigint NOT NULL
);

CREATE TABLE leat.receipts (
    key bigint NOT NULL,
    "position" bigint NOT NULL
);

CREATE TABLE leat.role_state (
    role text NOT NULL COLLATE pg_catalog."C",
    key bytea NOT NULL,
    value bytea NOT NULL
);

CREATE TABLE leat.roles (
    name text NOT NULL COLLATE pg_catalog."C",
    owner uuid NOT NULL,
    epoch uuid NOT NULL
);

CREATE TABLE leat.signing_key (
    only_row boolean DEFAULT true NOT NULL,
    secret bytea NOT NULL,
    CONSTRAINT signing_key_only_row_check CHECK (only_row),
    CONSTRAINT signing_key_secret_check CHECK ((length(secret) = 32))
);

CREATE TABLE leat.staged (
    number bigint NOT NULL,
    transaction xid8 NOT NULL,
    began timestamp with time zone DEFAULT transaction_timestamp() NOT NULL,
    id uuid NOT NULL,
    is_json boolean NOT NULL,
    stream text NOT NULL COLLATE pg_catalog."C",
    type text NOT NULL COLLATE pg_catalog."C",
    data bytea NOT NULL,
    metadata bytea NOT NULL
);

ALTER TABLE leat.staged ALTER COLUMN number ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME leat.staged_number_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE leat.steps_back (
    "position" bigint NOT NULL,
    from_time bigint NOT NULL,
    to_time bigint NOT NULL
);

ALTER TABLE leat.streams ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME leat.streams_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

ALTER TABLE leat.types ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME leat.types_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

INSERT INTO leat.categories OVERRIDING SYSTEM VALUE VALUES (1, NULL, 'xmtp.group');
INSERT INTO leat.categories OVERRIDING SYSTEM VALUE VALUES (3, 1, 'expired');
INSERT INTO leat.categories OVERRIDING SYSTEM VALUE VALUES (2, 2, 'purged');
INSERT INTO leat.categories OVERRIDING SYSTEM VALUE VALUES (4, NULL, 'order');
INSERT INTO leat.categories OVERRIDING SYSTEM VALUE VALUES (5, NULL, 'blob');
INSERT INTO leat.categories OVERRIDING SYSTEM VALUE VALUES (6, NULL, 'capped');
INSERT INTO leat.categories OVERRIDING SYSTEM VALUE VALUES (7, NULL, 'truncated');
INSERT INTO leat.categories OVERRIDING SYSTEM VALUE VALUES (8, NULL, 'deleted');
INSERT INTO leat.categories OVERRIDING SYSTEM VALUE VALUES (9, NULL, 'tombstoned');
INSERT INTO leat.categories OVERRIDING SYSTEM VALUE VALUES (10, NULL, 'secret');

INSERT INTO leat.commits VALUES (0, 0, 0, '61778950-28b5-413d-afa3-1a6649727a09');
INSERT INTO leat.commits VALUES (1, 1, 1798715011821611, 'db6b895e-bbb4-4044-9f73-cd62eef4220a');
INSERT INTO leat.commits VALUES (2, 2, 1798715011835662, 'd2cabf2b-5fe9-4018-8393-cc122d47f43a');
INSERT INTO leat.commits VALUES (3, 3, 1798715011846862, 'fd6c6d5b-83ef-42f2-9c08-3e54f54dcd7d');
INSERT INTO leat.commits VALUES (4, 4, 1798715012034035, 'bb531ac3-f9aa-4884-9164-5c19b745061f');
INSERT INTO leat.commits VALUES (5, 5, 1798715012162212, '0004dae3-35c1-46d0-b2d1-c171065aea14');
INSERT INTO leat.commits VALUES (6, 6, 1798715012216150, '2c795967-138e-440c-acdc-af081ed39468');
INSERT INTO leat.commits VALUES (7, 7, 1798715012236337, '2ddcc2b7-c338-48de-854e-53353621a22f');
INSERT INTO leat.commits VALUES (8, 8, 1798715012287634, 'c419a6b7-685b-4541-a0fe-f91c8e110903');
INSERT INTO leat.commits VALUES (9, 9, 1798715012307917, '6863b934-b0a4-4346-aa33-b2a80b8062d7');
INSERT INTO leat.commits VALUES (10, 10, 1798715012360564, 'cdf59eeb-6d69-475a-ac04-26f88c19e167');
INSERT INTO leat.commits VALUES (11, 11, 1798715012412951, 'ec2a094d-2458-4110-afd9-28937871d77e');
INSERT INTO leat.commits VALUES (12, 14, 1798715012431629, '4259d5f5-0e6c-444c-9ec7-8cc66fc7bb7f');
INSERT INTO leat.commits VALUES (15, 15, 1798715012434742, '143e1b7b-d6cf-4297-be6f-90c2432e36e7');
INSERT INTO leat.commits VALUES (16, 17, 1798715012445605, 'dd62aa4a-c0fe-4365-b64e-32bf5b76f940');
INSERT INTO leat.commits VALUES (18, 18, 1798715012455454, '14c493ee-2313-4f09-808c-88abc42a5b52');
INSERT INTO leat.commits VALUES (19, 20, 1798715014140994, '0369d8f4-7b6d-4efc-9057-886ba98dff48');
INSERT INTO leat.commits VALUES (21, 23, 1798715014189661, 'a9457b7b-f935-4f12-921c-45063f1ea134');
INSERT INTO leat.commits VALUES (24, 24, 1798715014195459, '4b892a4e-6e9e-46a5-b4a3-bce7ce98ec55');
INSERT INTO leat.commits VALUES (25, 27, 1798715014206235, '5291d641-f2aa-4af8-8188-2e3d52ae9a50');
INSERT INTO leat.commits VALUES (28, 30, 1798715014211367, '960e0090-c20b-4b03-9d74-a2bb59dc7b7d');
INSERT INTO leat.commits VALUES (31, 33, 1798715014220786, 'ce1a6f05-60d0-4e7c-8e47-1ea2fe6b3120');
INSERT INTO leat.commits VALUES (34, 36, 1798715014231413, '9db71a8a-d7f3-40c4-b8b5-7b465883ba1f');
INSERT INTO leat.commits VALUES (37, 39, 1798715014236564, 'defeb54a-39e7-47ba-96d2-0887d831ba20');
INSERT INTO leat.commits VALUES (40, 40, 1798715014245659, 'd7f8c1d9-229c-43d9-ad2a-a9e9bfcf6c8d');
INSERT INTO leat.commits VALUES (41, 41, 1798715014254220, 'a3454a62-dd0c-4b1f-8221-763f3a2b2927');
INSERT INTO leat.commits VALUES (42, 42, 1798715014268039, '1c74971a-171e-4b8c-84f7-767345ad434a');
INSERT INTO leat.commits VALUES (43, 43, 1798715014282100, '5f43fb82-0537-4452-ae8b-0e8ae6a2d89c');
INSERT INTO leat.commits VALUES (44, 44, 1798715014284671, '9cbeb974-ef02-4d83-a831-96e0f1248bd6');
INSERT INTO leat.commits VALUES (45, 45, 1798715014300114, 'ef2d8878-728e-4422-87cb-9a0bf46045ec');
INSERT INTO leat.commits VALUES (46, 46, 1798715014307111, '8e58ba5d-ec6c-4ea6-bd35-9a47bf5d9874');
INSERT INTO leat.commits VALUES (47, 47, 1798715014904281, '6b724ff9-a0de-4fef-a772-eb8587dd7004');
INSERT INTO leat.commits VALUES (48, 48, 1798715015026451, '826e26d7-356a-4ead-9ffc-9f4aa433617d');
INSERT INTO leat.commits VALUES (49, 49, 1798715015090219, '81aa51d3-e099-4739-9f20-a22e38ebec85');

INSERT INTO leat.groups VALUES ('$all', 'correlated', 2, '1:a22f6badb8663a22:{"incarnation":"9d4d9df1-a6d0-41db-a9a8-2a6fe7f0ab40","source":{"filtered":["stream",{"prefixes":["order-"]}]},"start":0,"settings":{"strategy":"PinnedByCorrelation","resolve_links":false,"ack_timeout":{"secs":30,"nanos":0},"max_retries":10,"max_consumers":0,"backoff":null,"hold_on_park":false,"tuning":{"extra_statistics":false,"checkpoint_after":{"secs":2,"nanos":0},"min_checkpoint_count":10,"max_checkpoint_count":1000,"live_buffer_size":500,"history_buffer_size":500,"read_batch_size":20}},"paused":false}', '1:49a4e354afdffd4e:{"origin":0,"next":48,"unfinished":[22,23],"deferred":{},"attempts":[],"parked":{"total":0,"outbox":[],"end":0,"replaying":[],"done":[],"holds":{},"truncated_before":0}}', false);
INSERT INTO leat.groups VALUES ('order-1', 'round-robin', 2, '1:888976c9c72b9dd5:{"incarnation":"8d3a29fc-5962-4566-8032-a3aa68f6b5e5","source":{"named":"order-1"},"start":0,"settings":{"strategy":"RoundRobin","resolve_links":false,"ack_timeout":{"secs":30,"nanos":0},"max_retries":10,"max_consumers":0,"backoff":null,"hold_on_park":false,"tuning":{"extra_statistics":false,"checkpoint_after":{"secs":2,"nanos":0},"min_checkpoint_count":10,"max_checkpoint_count":1000,"live_buffer_size":500,"history_buffer_size":500,"read_batch_size":20}},"paused":false}', '1:621996ede77a3c43:{"origin":0,"next":2,"unfinished":[1],"deferred":{},"attempts":[[{"source":1},{"failures":0,"disconnects":1,"crashes":0,"company":null}]],"parked":{"total":0,"outbox":[],"end":0,"replaying":[],"done":[],"holds":{},"truncated_before":0}}', false);
INSERT INTO leat.groups VALUES ('$ce-order', 'single', 2, '1:f5f9b1daf3290308:{"incarnation":"cf59a03f-6d54-4be2-b5cd-71e746cf612c","source":{"named":"$ce-order"},"start":0,"settings":{"strategy":"DispatchToSingle","resolve_links":true,"ack_timeout":{"secs":30,"nanos":0},"max_retries":10,"max_consumers":2,"backoff":null,"hold_on_park":false,"tuning":{"extra_statistics":false,"checkpoint_after":{"secs":2,"nanos":0},"min_checkpoint_count":10,"max_checkpoint_count":1000,"live_buffer_size":500,"history_buffer_size":500,"read_batch_size":20}},"paused":false}', '1:31bb52d59c8eb129:{"origin":0,"next":5,"unfinished":[2,4],"deferred":{},"attempts":[],"parked":{"total":0,"outbox":[],"end":0,"replaying":[],"done":[],"holds":{},"truncated_before":0}}', false);
INSERT INTO leat.groups VALUES ('$et-Placed', 'pinned', 3, '1:ab028322a7c4462e:{"incarnation":"3595391f-0ad4-466d-a126-7de6959973b2","source":{"named":"$et-Placed"},"start":0,"settings":{"strategy":"Pinned","resolve_links":true,"ack_timeout":{"secs":30,"nanos":0},"max_retries":10,"max_consumers":0,"backoff":null,"hold_on_park":false,"tuning":{"extra_statistics":false,"checkpoint_after":{"secs":2,"nanos":0},"min_checkpoint_count":10,"max_checkpoint_count":1000,"live_buffer_size":500,"history_buffer_size":500,"read_batch_size":20}},"paused":false}', '1:304b809f13e300a0:{"origin":0,"next":3,"unfinished":[2],"deferred":{},"attempts":[],"parked":{"total":1,"outbox":[],"end":1,"replaying":[],"done":[],"holds":{},"truncated_before":0}}', false);
INSERT INTO leat.groups VALUES ('$idx-user-orders:country=nl', 'paused', 3, '1:78998d89f38f8e06:{"incarnation":"466dbe89-d089-4246-87cf-285397e8a046","source":{"named":"$idx-user-orders:country=nl"},"start":0,"settings":{"strategy":"RoundRobin","resolve_links":false,"ack_timeout":{"secs":30,"nanos":0},"max_retries":10,"max_consumers":0,"backoff":null,"hold_on_park":false,"tuning":{"extra_statistics":false,"checkpoint_after":{"secs":2,"nanos":0},"min_checkpoint_count":10,"max_checkpoint_count":1000,"live_buffer_size":500,"history_buffer_size":500,"read_batch_size":20}},"paused":true}', '1:38fcb8ceda0ad9e1:{"origin":0,"next":50,"unfinished":[23],"deferred":{},"attempts":[],"parked":{"total":0,"outbox":[],"end":0,"replaying":[],"done":[],"holds":{},"truncated_before":0}}', false);
INSERT INTO leat.groups VALUES ('$idx-ce-order', 'ordered', 3, '1:1a9b5cd969c1bd0d:{"incarnation":"b9ddb7d6-b222-4f3c-a1ba-1955833d555c","source":{"named":"$idx-ce-order"},"start":0,"settings":{"strategy":"Ordered","resolve_links":false,"ack_timeout":{"secs":120,"nanos":0},"max_retries":3,"max_consumers":0,"backoff":{"first":{"secs":0,"nanos":100000000},"longest":{"secs":2,"nanos":0}},"hold_on_park":false,"tuning":{"extra_statistics":false,"checkpoint_after":{"secs":2,"nanos":0},"min_checkpoint_count":10,"max_checkpoint_count":1000,"live_buffer_size":500,"history_buffer_size":500,"read_batch_size":20}},"paused":false}', '1:5869dd3c71b14e01:{"origin":0,"next":48,"unfinished":[19,20,22,23],"deferred":{},"attempts":[[{"source":19},{"failures":1,"disconnects":0,"crashes":0,"company":null}]],"parked":{"total":1,"outbox":[],"end":1,"replaying":[],"done":[],"holds":{},"truncated_before":0}}', false);
INSERT INTO leat.groups VALUES ('$idx-ce-order', 'holding', 3, '1:254f486a67c7dfe0:{"incarnation":"aa0dedd5-4cf2-4b64-819d-41b4215580a7","source":{"named":"$idx-ce-order"},"start":0,"settings":{"strategy":"Ordered","resolve_links":false,"ack_timeout":{"secs":30,"nanos":0},"max_retries":10,"max_consumers":0,"backoff":null,"hold_on_park":true,"tuning":{"extra_statistics":false,"checkpoint_after":{"secs":2,"nanos":0},"min_checkpoint_count":10,"max_checkpoint_count":1000,"live_buffer_size":500,"history_buffer_size":500,"read_batch_size":20}},"paused":false}', '1:3b4033972b6fd72d:{"origin":0,"next":49,"unfinished":[20,23],"deferred":{},"attempts":[],"parked":{"total":1,"outbox":[],"end":1,"replaying":[],"done":[],"holds":{"0":17145836837575567827},"truncated_before":0}}', false);
INSERT INTO leat.groups VALUES ('$all', 'by-regex', 1, '1:147790b6be7c7e7f:{"incarnation":"5c0768b1-e9fc-4b08-af93-98d20322bc5a","source":{"filtered":["event_type",{"regex":"^Up"}]},"start":0,"settings":{"strategy":"RoundRobin","resolve_links":false,"ack_timeout":{"secs":30,"nanos":0},"max_retries":10,"max_consumers":0,"backoff":null,"hold_on_park":false,"tuning":{"extra_statistics":false,"checkpoint_after":{"secs":2,"nanos":0},"min_checkpoint_count":10,"max_checkpoint_count":1000,"live_buffer_size":500,"history_buffer_size":500,"read_batch_size":20}},"paused":false}', '1:21ba821969248325:{"origin":0,"next":0,"unfinished":[],"deferred":{},"attempts":[],"parked":{"total":0,"outbox":[],"end":0,"replaying":[],"done":[],"holds":{},"truncated_before":0}}', false);
INSERT INTO leat.groups VALUES ('$idx-all', 'late', 1, '1:8549934a5e325988:{"incarnation":"b80e6901-af7b-46b2-be93-43df49074d20","source":{"named":"$idx-all"},"start":null,"settings":{"strategy":"RoundRobin","resolve_links":false,"ack_timeout":{"secs":30,"nanos":0},"max_retries":10,"max_consumers":0,"backoff":null,"hold_on_park":false,"tuning":{"extra_statistics":false,"checkpoint_after":{"secs":2,"nanos":0},"min_checkpoint_count":10,"max_checkpoint_count":1000,"live_buffer_size":500,"history_buffer_size":500,"read_batch_size":20}},"paused":false}', '1:ffb5be42c5569f42:{"origin":50,"next":50,"unfinished":[],"deferred":{},"attempts":[],"parked":{"total":0,"outbox":[],"end":0,"replaying":[],"done":[],"holds":{},"truncated_before":0}}', false);
INSERT INTO leat.groups VALUES ('$idx-user-shipped', 'waiting', 2, '1:3fdfec7e5ec2dbe0:{"incarnation":"dad7c284-6dd4-479c-9b2f-13bfb68d0acd","source":{"named":"$idx-user-shipped"},"start":0,"settings":{"strategy":"RoundRobin","resolve_links":false,"ack_timeout":{"secs":30,"nanos":0},"max_retries":10,"max_consumers":0,"backoff":null,"hold_on_park":false,"tuning":{"extra_statistics":false,"checkpoint_after":{"secs":2,"nanos":0},"min_checkpoint_count":10,"max_checkpoint_count":1000,"live_buffer_size":500,"history_buffer_size":500,"read_batch_size":20}},"paused":false}', '1:538e4cc8c59d1859:{"origin":0,"next":50,"unfinished":[22],"deferred":{},"attempts":[],"parked":{"total":0,"outbox":[],"end":0,"replaying":[],"done":[],"holds":{},"truncated_before":0}}', false);
INSERT INTO leat.groups VALUES ('$idx-et-Shipped', 'by-type', 2, '1:b8c7474ce1a1b3eb:{"incarnation":"c147d357-331c-4f7b-8733-f31af216193d","source":{"named":"$idx-et-Shipped"},"start":0,"settings":{"strategy":"RoundRobin","resolve_links":false,"ack_timeout":{"secs":30,"nanos":0},"max_retries":10,"max_consumers":0,"backoff":null,"hold_on_park":false,"tuning":{"extra_statistics":false,"checkpoint_after":{"secs":2,"nanos":0},"min_checkpoint_count":10,"max_checkpoint_count":1000,"live_buffer_size":500,"history_buffer_size":500,"read_batch_size":20}},"paused":false}', '1:5f3c490b3ee8d49a:{"origin":0,"next":50,"unfinished":[20],"deferred":{},"attempts":[],"parked":{"total":0,"outbox":[],"end":0,"replaying":[],"done":[],"holds":{},"truncated_before":0}}', false);
INSERT INTO leat.groups VALUES ('$all', 'latest', 1, '1:877a844ee12776f1:{"incarnation":"e9b2f9a2-db6b-4e82-bd1d-f85cedeb86fa","source":{"named":"$all"},"start":null,"settings":{"strategy":"RoundRobin","resolve_links":false,"ack_timeout":{"secs":30,"nanos":0},"max_retries":10,"max_consumers":0,"backoff":null,"hold_on_park":false,"tuning":{"extra_statistics":false,"checkpoint_after":{"secs":2,"nanos":0},"min_checkpoint_count":10,"max_checkpoint_count":1000,"live_buffer_size":500,"history_buffer_size":500,"read_batch_size":20}},"paused":false}', '1:ffb5be42c5569f42:{"origin":50,"next":50,"unfinished":[],"deferred":{},"attempts":[],"parked":{"total":0,"outbox":[],"end":0,"replaying":[],"done":[],"holds":{},"truncated_before":0}}', false);

INSERT INTO leat.index_entries VALUES (4, 19, 0, '\x006e6c');
INSERT INTO leat.index_entries VALUES (4, 19, 1, '\x010000000000000002');
INSERT INTO leat.index_entries VALUES (4, 19, 2, '\x02403e800000000000');
INSERT INTO leat.index_entries VALUES (4, 19, 3, '\x030020000000000001');
INSERT INTO leat.index_entries VALUES (4, 23, 0, '\x006e6c');
INSERT INTO leat.index_entries VALUES (4, 23, 1, '\x010000000000000001');
INSERT INTO leat.index_entries VALUES (4, 23, 2, '\x024010000000000000');
INSERT INTO leat.index_entries VALUES (4, 23, 3, '\x030000000000000007');

INSERT INTO leat.index_failures VALUES (4, 1, 21, 'order-2', 0, false, NULL, 'the filter failed: TypeError: cannot read property ''length'' of undefined');

INSERT INTO leat.indexes OVERRIDING SYSTEM VALUE VALUES (3, 'dropped', '{"filter":"e => e.schema.name == \"Shipped\"","fields":[]}', 'deleted', 46, 46, 2, 0, 1, NULL);
INSERT INTO leat.indexes OVERRIDING SYSTEM VALUE VALUES (5, 'shipped', '{"filter":"e => e.schema.name == \"Shipped\"","fields":[]}', 'stopped', 49, 0, 0, 0, 1, NULL);
INSERT INTO leat.indexes OVERRIDING SYSTEM VALUE VALUES (1, 'orders', '{"filter":"e => e.schema.name == \"Placed\" && e.value.lines.length > 0","fields":[{"name":"country","selector":"e => e.value.country","type":"string","optimize_lookups":false},{"name":"lines","selector":"e => e.value.lines.length","type":"int32","optimize_lookups":false},{"name":"total","selector":"e => e.value.total","type":"double","optimize_lookups":false},{"name":"customer","selector":"e => BigInt(e.value.customer)","type":"int64","optimize_lookups":false}]}', 'deleted', 46, 49, 2, 1, 4, NULL);
INSERT INTO leat.indexes OVERRIDING SYSTEM VALUE VALUES (2, 'shipped', '{"filter":"e => e.schema.name == \"Shipped\"","fields":[]}', 'deleted', 49, 49, 2, 0, 1, NULL);
INSERT INTO leat.indexes OVERRIDING SYSTEM VALUE VALUES (4, 'orders', '{"filter":"e => e.schema.name == \"Placed\" && e.value.lines.length > 0","fields":[{"name":"country","selector":"e => e.value.country","type":"string","optimize_lookups":false},{"name":"lines","selector":"e => e.value.lines.length","type":"int32","optimize_lookups":false},{"name":"total","selector":"e => e.value.total","type":"double","optimize_lookups":false},{"name":"customer","selector":"e => BigInt(e.value.customer)","type":"int64","optimize_lookups":false}]}', 'running', 49, 49, 2, 1, 4, NULL);

INSERT INTO leat.location VALUES (true, 'cluster 7725633501901810067 timeline 00000001 database 44379 table 44433');

INSERT INTO leat.log VALUES (1, 1, 0, 1798715011821611, 1, 1, 0, 0, 100, 1, NULL, 'f8eb6d3e-47c8-449b-9ba1-8e2e920380da', false, 'xmtp.group-00000000000000000000000000000001', 'xmtp.envelope', '\x0a99010864100118b8e7c19adfb894fb182288010a390a131211000000000000000000000000000000000112220a200a1e00010002100000000000000000000000000000000100000000000000000112430a4179be667ef9dcbbac55a06295ce870b07029bfcdb2dce28d959f2815b16f81798000000000000000000000000000000000000000000000000000000000000000100186420ffffffff0f12430a417f2f2bcb1116dd44b98823f6860717c952a78f49c3b10351192e3c783258adfc13908b9bfe24ba8dca035a0b2b55d484dfa845af6772b00a8ffbfaaf76442eeb00', '\x');
INSERT INTO leat.log VALUES (2, 2, 0, 1798715011835662, 1, 1, 1, 1, 100, 2, 1830251011000000, '14a951c7-aa0a-444e-9c2e-8c2c97419a6b', false, 'xmtp.group-00000000000000000000000000000002', 'xmtp.envelope', '\x0a9c010864100218c0d1e1a4dfb894fb182285010a390a131211000000000000000000000000000000000212220a200a1e00010002100000000000000000000000000000000200000000000000000112430a4179be667ef9dcbbac55a06295ce870b07029bfcdb2dce28d959f2815b16f81798000000000000000000000000000000000000000000000000000000000000000100186420ed023883d4dde80612430a41fd7351e3d38703a9b4927bab8aba42167d04827a6b467e1dbfe9f28b973458c228cbc49112c0062296f31a122b72dba838f93e53b2c53de4d50d11cba555748001', '\x');
INSERT INTO leat.log VALUES (3, 1, 1, 1798715011846862, 1, 1, 2, 2, 100, 3, NULL, 'aefc1166-11d8-4fef-8fa7-6818312f63c9', false, 'xmtp.group-00000000000000000000000000000001', 'xmtp.envelope', '\x0a99010864100318988ca5aadfb894fb182288010a390a131211000000000000000000000000000000000112220a200a1e00010002100000000000000000000000000000000100000000000000000112430a4179be667ef9dcbbac55a06295ce870b07029bfcdb2dce28d959f2815b16f81798000000000000000000000000000000000000000000000000000000000000000100186420ffffffff0f12430a412fb76123ef6923ab6cd347df1e43dfc5cec432bcf870d75cc0d795a03f8a51c82fd82491400736ea79c30ee9c35deb4e0297f526b2ca43f058b9376a39426f1700', '\x');
INSERT INTO leat.log VALUES (4, 3, 0, 1798715012034035, 2, NULL, NULL, NULL, NULL, NULL, NULL, 'b70d9eb1-1351-4570-a115-ca75f359c7c9', true, '$leat-users', '$user', '\x7b226e616d65223a2261646d696e222c226163636f756e74223a7b2270726f66696c65223a7b2266756c6c5f6e616d65223a22222c2267726f757073223a5b222461646d696e73225d7d2c2264697361626c6564223a66616c73652c2270617373776f7264223a22246172676f6e32696424763d3139246d3d31393435362c743d322c703d31246b4637644a4d41523667766954643977786d71794e672436463152377354786e6f4242394f64696177567a4e3643637a74754338677a7864696d4c6b70337538326f222c2265706f6368223a307d7d', '\x');
INSERT INTO leat.log VALUES (5, 3, 1, 1798715012162212, 2, NULL, NULL, NULL, NULL, NULL, NULL, '33e29ecf-33d9-401b-b254-e2c1ee8e1e13', true, '$leat-users', '$user', '\x7b226e616d65223a22616e6e222c226163636f756e74223a7b2270726f66696c65223a7b2266756c6c5f6e616d65223a22416e6e204dc3bc6c6c6572222c2267726f757073223a5b2262696c6c696e67225d7d2c2264697361626c6564223a66616c73652c2270617373776f7264223a22246172676f6e32696424763d3139246d3d31393435362c743d322c703d31246d724c2b4669676b614435414648716a3144586d4a77244f354234756544554f5649594f4953686958667434517a755437344878554972384963374f726a33343145222c2265706f6368223a317d7d', '\x');
INSERT INTO leat.log VALUES (6, 3, 2, 1798715012216150, 2, NULL, NULL, NULL, NULL, NULL, NULL, 'f55bce2f-f23f-4c66-aaa8-47b4dd39f0dd', true, '$leat-users', '$user', '\x7b226e616d65223a22626f62222c226163636f756e74223a7b2270726f66696c65223a7b2266756c6c5f6e616d65223a22222c2267726f757073223a5b5d7d2c2264697361626c6564223a66616c73652c2270617373776f7264223a22246172676f6e32696424763d3139246d3d31393435362c743d322c703d312477434e47694e4863584f7970374344704e6f453452412479457959694e51516f59455a6c6a386c516274574e4e2b456f4f50717a416776342b446d794f5366737634222c2265706f6368223a327d7d', '\x');
INSERT INTO leat.log VALUES (7, 3, 3, 1798715012236337, 2, NULL, NULL, NULL, NULL, NULL, NULL, '7cb42c7d-e18c-4e25-93c5-a0145572af44', true, '$leat-users', '$user', '\x7b226e616d65223a22626f62222c226163636f756e74223a7b2270726f66696c65223a7b2266756c6c5f6e616d65223a22222c2267726f757073223a5b5d7d2c2264697361626c6564223a747275652c2270617373776f7264223a22246172676f6e32696424763d3139246d3d31393435362c743d322c703d312477434e47694e4863584f7970374344704e6f453452412479457959694e51516f59455a6c6a386c516274574e4e2b456f4f50717a416776342b446d794f5366737634222c2265706f6368223a337d7d', '\x');
INSERT INTO leat.log VALUES (8, 3, 4, 1798715012287634, 2, NULL, NULL, NULL, NULL, NULL, NULL, 'caa9d34a-68ad-4273-8b5f-92f411038d2f', true, '$leat-users', '$user', '\x7b226e616d65223a226361726c222c226163636f756e74223a7b2270726f66696c65223a7b2266756c6c5f6e616d65223a22222c2267726f757073223a5b5d7d2c2264697361626c6564223a66616c73652c2270617373776f7264223a22246172676f6e32696424763d3139246d3d31393435362c743d322c703d31244164743134372f41554f6536533734544436332f5a51242b465841674253765933654a755a47313079494e5a68324e6868654e327265396b386e307a5a59424c4963222c2265706f6368223a347d7d', '\x');
INSERT INTO leat.log VALUES (9, 3, 5, 1798715012307917, 2, NULL, NULL, NULL, NULL, NULL, NULL, 'caa876ad-12d8-4118-93bf-60076bb21c44', true, '$leat-users', '$user', '\x7b226e616d65223a226361726c222c226163636f756e74223a6e756c6c7d', '\x');
INSERT INTO leat.log VALUES (10, 3, 6, 1798715012360564, 2, NULL, NULL, NULL, NULL, NULL, NULL, 'a52572e5-b0a7-45e4-90a6-ed05787bdce9', true, '$leat-users', '$user', '\x7b226e616d65223a226f6c6761222c226163636f756e74223a7b2270726f66696c65223a7b2266756c6c5f6e616d65223a22222c2267726f757073223a5b22246f7073225d7d2c2264697361626c6564223a66616c73652c2270617373776f7264223a22246172676f6e32696424763d3139246d3d31393435362c743d322c703d31244670475041346a50514941714347324d463033595a4124674b314b46587650466b6d53766c6b785874474a7549644e4b5632417647414d594237687958777a773373222c2265706f6368223a367d7d', '\x');
INSERT INTO leat.log VALUES (11, 3, 7, 1798715012412951, 2, NULL, NULL, NULL, NULL, NULL, NULL, 'd4bc7090-9743-4e28-b223-94f95d24d9d4', true, '$leat-users', '$user', '\x7b226e616d65223a226f6c6761222c226163636f756e74223a7b2270726f66696c65223a7b2266756c6c5f6e616d65223a22222c2267726f757073223a5b22246f7073225d7d2c2264697361626c6564223a66616c73652c2270617373776f7264223a22246172676f6e32696424763d3139246d3d31393435362c743d322c703d31245a742f6265576c3268535261745046654c7131587541246973737859414c596f555a5a4f5554793446395773676c56547156416f6a4f69764230356c667070577534222c2265706f6368223a377d7d', '\x');
INSERT INTO leat.log VALUES (15, 5, 0, 1798715012434742, 4, NULL, NULL, NULL, NULL, NULL, NULL, 'f3832245-e07a-571c-8a13-6d4b958b567c', true, '$$purged-1', '$metadata', '\x7b22247462223a393232333337323033363835343737353830377d', '\x');
INSERT INTO leat.log VALUES (18, 7, 0, 1798715012455454, 4, NULL, NULL, NULL, NULL, NULL, NULL, '79dd014a-a8fe-49c3-8337-709b6f812e4c', true, '$$expired-1', '$metadata', '\x7b22246d6178416765223a317d', '\x');
INSERT INTO leat.log VALUES (19, 8, 0, 1798715014140994, 6, 4, 0, 0, NULL, NULL, NULL, '7f1683f3-d064-4fd2-a1da-c72f58c7e4a3', true, 'order-1', 'Placed', '\x7b22636f756e747279223a20226e6c222c20226c696e6573223a205b22746561222c2022636166c3a9225d2c2022746f74616c223a2033302e352c2022637573746f6d6572223a202239303037313939323534373430393933227d', '\x7b2224636f7272656c6174696f6e4964223a202261227d');
INSERT INTO leat.log VALUES (20, 8, 1, 1798715014140994, 7, 4, 1, 0, NULL, NULL, NULL, '930ce081-25e5-45f7-866b-39b014a07adb', true, 'order-1', 'Shipped', '\x7b7d', '\x7b2224636f7272656c6174696f6e4964223a202261227d');
INSERT INTO leat.log VALUES (21, 9, 0, 1798715014189661, 6, 4, 2, 1, NULL, NULL, NULL, '5beed71d-b22b-4e7d-8d9c-8d7bc69349e8', true, 'order-2', 'Placed', '\x7b22636f756e747279223a20226465227d', '\x7b2224636f7272656c6174696f6e4964223a202262227d');
INSERT INTO leat.log VALUES (22, 9, 1, 1798715014189661, 7, 4, 3, 1, NULL, NULL, NULL, '1a98085c-61e9-438e-85c5-eba5c4f00d42', true, 'order-2', 'Shipped', '\x7b7d', '\x7b2224636f7272656c6174696f6e4964223a202262227d');
INSERT INTO leat.log VALUES (23, 10, 0, 1798715014189661, 6, 4, 4, 2, NULL, NULL, NULL, 'd5a2cb7a-f557-4700-afa8-a6021b6d3fe2', true, 'order-3', 'Placed', '\x7b22636f756e747279223a20226e6c222c20226c696e6573223a205b226a616d225d2c2022746f74616c223a20342c2022637573746f6d6572223a202237227d', '\x7b2224636f7272656c6174696f6e4964223a202261227d');
INSERT INTO leat.log VALUES (24, 11, 0, 1798715014195459, 8, 5, 0, 0, NULL, NULL, NULL, 'fdf7e23a-2192-463b-9ac6-1bee917d1a90', false, 'blob-1', 'Uploaded', '\x0001feff', '\xff00');
INSERT INTO leat.log VALUES (25, 12, 0, 1798715014206235, 9, NULL, NULL, NULL, NULL, NULL, NULL, '6871bcfb-da57-49bd-b90d-c8713c96cc4d', false, 'picks', '$>', '\x30406f726465722d31', '\x');
INSERT INTO leat.log VALUES (26, 12, 1, 1798715014206235, 9, NULL, NULL, NULL, NULL, NULL, NULL, 'c0947266-65aa-4941-9b9d-47c072b074dd', false, 'picks', '$>', '\x3040626c6f622d31', '\x');
INSERT INTO leat.log VALUES (27, 12, 2, 1798715014206235, 9, NULL, NULL, NULL, NULL, NULL, NULL, 'bce6cf32-4cfe-4632-a403-a66cb3d46b7c', false, 'picks', '$>', '\x30407075726765642d31', '\x');
INSERT INTO leat.log VALUES (28, 13, 0, 1798715014211367, 10, 6, 0, 0, NULL, NULL, NULL, '7540ab58-98b1-4500-a464-7f1f13b6b641', true, 'capped-1', 'Noted', '\x7b226e223a20307d', '\x');
INSERT INTO leat.log VALUES (29, 13, 1, 1798715014211367, 10, 6, 1, 1, NULL, NULL, NULL, '41c944ca-bae0-4719-8b8c-c2bc99f4335b', true, 'capped-1', 'Noted', '\x7b226e223a20317d', '\x');
INSERT INTO leat.log VALUES (30, 13, 2, 1798715014211367, 10, 6, 2, 2, NULL, NULL, NULL, 'b2094cdc-e392-40a4-818d-1b1ddf6dddaf', true, 'capped-1', 'Noted', '\x7b226e223a20327d', '\x');
INSERT INTO leat.log VALUES (31, 14, 0, 1798715014220786, 10, 7, 0, 3, NULL, NULL, NULL, 'd47729f5-4aab-41aa-9e21-70f568a2ec02', true, 'truncated-1', 'Noted', '\x7b226e223a20307d', '\x');
INSERT INTO leat.log VALUES (32, 14, 1, 1798715014220786, 10, 7, 1, 4, NULL, NULL, NULL, '8ff45194-ce21-488a-bad7-660ad3288211', true, 'truncated-1', 'Noted', '\x7b226e223a20317d', '\x');
INSERT INTO leat.log VALUES (33, 14, 2, 1798715014220786, 10, 7, 2, 5, NULL, NULL, NULL, 'a9155165-92f5-4c06-a4ff-e0191a9e5612', true, 'truncated-1', 'Noted', '\x7b226e223a20327d', '\x');
INSERT INTO leat.log VALUES (34, 15, 0, 1798715014231413, 10, 8, 0, 6, NULL, NULL, NULL, 'c04f7fd6-e54d-4f32-9eb3-db2b2be7a28f', true, 'deleted-1', 'Noted', '\x7b226e223a20307d', '\x');
INSERT INTO leat.log VALUES (35, 15, 1, 1798715014231413, 10, 8, 1, 7, NULL, NULL, NULL, '380e3d67-c944-46f6-9727-8d6d1669b65a', true, 'deleted-1', 'Noted', '\x7b226e223a20317d', '\x');
INSERT INTO leat.log VALUES (36, 15, 2, 1798715014231413, 10, 8, 2, 8, NULL, NULL, NULL, '30ec4e19-ba01-45f1-b8aa-efa3e99bc360', true, 'deleted-1', 'Noted', '\x7b226e223a20327d', '\x');
INSERT INTO leat.log VALUES (37, 16, 0, 1798715014236564, 10, 9, 0, 9, NULL, NULL, NULL, '4a93a045-0ad7-4eea-ae3b-46f2f6096a4d', true, 'tombstoned-1', 'Noted', '\x7b226e223a20307d', '\x');
INSERT INTO leat.log VALUES (38, 16, 1, 1798715014236564, 10, 9, 1, 10, NULL, NULL, NULL, '816731ea-2f7d-4805-bf53-1235375f0fb7', true, 'tombstoned-1', 'Noted', '\x7b226e223a20317d', '\x');
INSERT INTO leat.log VALUES (39, 16, 2, 1798715014236564, 10, 9, 2, 11, NULL, NULL, NULL, 'b7014b36-f646-49e1-a4d8-96b822aedb59', true, 'tombstoned-1', 'Noted', '\x7b226e223a20327d', '\x');
INSERT INTO leat.log VALUES (40, 17, 0, 1798715014245659, 4, NULL, NULL, NULL, NULL, NULL, NULL, 'd43dc7b7-df9f-462a-938d-1fb063263cc7', true, '$$capped-1', '$metadata', '\x7b22246d6178436f756e74223a312c226f776e6572223a22616e6e227d', '\x');
INSERT INTO leat.log VALUES (41, 18, 0, 1798715014254220, 4, NULL, NULL, NULL, NULL, NULL, NULL, '2a2f5c28-4ee3-4232-b041-21e9f6581e6e', true, '$$truncated-1', '$metadata', '\x7b22247462223a317d', '\x');
INSERT INTO leat.log VALUES (42, 19, 0, 1798715014268039, 4, NULL, NULL, NULL, NULL, NULL, NULL, '9d62a8aa-ad40-52ef-8bbd-b6e12d3fad7d', true, '$$deleted-1', '$metadata', '\x7b22247462223a393232333337323033363835343737353830377d', '\x');
INSERT INTO leat.log VALUES (48, 24, 0, 1798715015026451, 9, NULL, NULL, NULL, NULL, NULL, NULL, '7451d95c-6782-573f-bb6f-c751fe5742ca', false, '$persistentsubscription-$idx-ce-order::ordered-parked', '$>', '\x30406f726465722d32', '\x7b226164646564223a22323032362d31322d33315431313a30333a33352e3032353832395a222c22726561736f6e223a22706f69736f6e222c22737562736372697074696f6e4576656e744e756d626572223a32317d');
INSERT INTO leat.log VALUES (43, 16, 9223372036854775807, 1798715014282100, 11, NULL, NULL, NULL, NULL, NULL, NULL, '181083f4-d6bd-5fa7-bc8d-aafa3a406641', false, 'tombstoned-1', '$streamDeleted', '\x', '\x');
INSERT INTO leat.log VALUES (44, 20, 0, 1798715014284671, 10, 10, 0, 12, NULL, NULL, NULL, 'a263d6e4-0896-4612-ab02-ffaa7d451079', true, 'secret-1', 'Noted', '\x7b7d', '\x');
INSERT INTO leat.log VALUES (45, 21, 0, 1798715014300114, 4, NULL, NULL, NULL, NULL, NULL, NULL, '629479cd-67f3-499d-a24e-5a4d188799f4', true, '$$secret-1', '$metadata', '\x7b222461636c223a7b222472223a2262696c6c696e67227d7d', '\x');
INSERT INTO leat.log VALUES (46, 22, 0, 1798715014307111, 12, NULL, NULL, NULL, NULL, NULL, NULL, 'cfda4e8a-a9e4-4fc6-be86-83bbc23460e7', true, '$settings', 'settings', '\x7b22247573657253747265616d41636c223a207b222477223a202262696c6c696e67227d7d', '\x');
INSERT INTO leat.log VALUES (47, 23, 0, 1798715014904281, 9, NULL, NULL, NULL, NULL, NULL, NULL, '592b5554-7bc4-5701-96e1-e4e83658d376', false, '$persistentsubscription-$et-Placed::pinned-parked', '$>', '\x30406f726465722d31', '\x7b226164646564223a22323032362d31322d33315431313a30333a33342e3930333431385a222c22726561736f6e223a22706f69736f6e222c22737562736372697074696f6e4576656e744e756d626572223a307d');
INSERT INTO leat.log VALUES (49, 25, 0, 1798715015090219, 9, NULL, NULL, NULL, NULL, NULL, NULL, '1534a348-daf5-538a-93fb-c2d59667fc05', false, '$persistentsubscription-$idx-ce-order::holding-parked', '$>', '\x30406f726465722d31', '\x7b226164646564223a22323032362d31322d33315431313a30333a33352e3037383632315a222c22726561736f6e223a22706f69736f6e222c22737562736372697074696f6e4576656e744e756d626572223a31397d');

INSERT INTO leat.migrations VALUES (1, '2026-12-31 11:03:31.52494+00');
INSERT INTO leat.migrations VALUES (2, '2026-12-31 11:03:31.52494+00');
INSERT INTO leat.migrations VALUES (3, '2026-12-31 11:03:31.52494+00');
INSERT INTO leat.migrations VALUES (4, '2026-12-31 11:03:31.52494+00');
INSERT INTO leat.migrations VALUES (5, '2026-12-31 11:03:31.52494+00');
INSERT INTO leat.migrations VALUES (6, '2027-01-01 01:19:34.519987+00');
INSERT INTO leat.migrations VALUES (7, '2027-01-01 01:19:34.519987+00');
INSERT INTO leat.migrations VALUES (8, '2027-01-01 01:19:34.519987+00');
INSERT INTO leat.migrations VALUES (9, '2027-01-01 01:19:34.519987+00');
INSERT INTO leat.migrations VALUES (10, '2027-01-01 01:19:34.519987+00');
INSERT INTO leat.migrations VALUES (11, '2027-01-01 01:19:34.519987+00');
INSERT INTO leat.migrations VALUES (12, '2027-01-01 01:19:34.519987+00');
INSERT INTO leat.migrations VALUES (13, '2027-01-01 01:19:34.519987+00');
INSERT INTO leat.migrations VALUES (14, '2027-01-01 01:19:34.519987+00');

INSERT INTO leat.role_state VALUES ('projector', '\x646566696e6974696f6e2f636f756e74', '\x7b226e616d65223a22636f756e74222c226964223a373233353339333837313533363436362c226d6f6465223a22436f6e74696e756f7573222c227175657279223a7b2274657874223a2266726f6d43617465676f7279285c226f726465725c22292e666f726561636853747265616d28292e7768656e287b2024696e69743a202829203d3e20287b206e3a2030207d292c2024616e793a2073203d3e207b20732e6e2b2b207d207d295c6e222c226465636c61726564223a7b224f6b223a7b22736f7572636573223a5b222463652d6f72646572225d2c22706172746974696f6e696e67223a22427953747265616d222c227479706573223a6e756c6c2c2268616e646c657344656c6574696f6e73223a66616c73652c22696e636c756465734c696e6b73223a66616c73652c227368617265735374617465223a66616c73652c22777269746573526573756c7473223a66616c73652c227472616e73666f726d73223a66616c73652c22726573756c7453747265616d223a6e756c6c2c22706172746974696f6e526573756c7453747265616d223a6e756c6c7d7d2c22617574686f72223a2261646d696e227d2c226d61795f656d6974223a66616c73652c22747261636b735f73747265616d73223a66616c73652c2276657273696f6e223a302c2265706f6368223a6e756c6c2c22737769746368223a22456e61626c6564222c226661756c74223a6e756c6c2c22636c656172696e67223a6e756c6c7d');
INSERT INTO leat.role_state VALUES ('projector', '\x373233353339333837313533363436362f73746174652f6f726465722d31', '\x7b226e223a327d');
INSERT INTO leat.role_state VALUES ('projector', '\x373233353339333837313533363436362f73746174652f6f726465722d32', '\x7b226e223a327d');
INSERT INTO leat.role_state VALUES ('projector', '\x373233353339333837313533363436362f73746174652f6f726465722d33', '\x7b226e223a317d');
INSERT INTO leat.role_state VALUES ('projector', '\x373233353339333837313533363436362f70726f67726573732f', '\x7b22706f736974696f6e223a34392c22656e64223a6e756c6c2c2268616e646c6564223a352c22656d6974746564223a302c22706172746974696f6e73223a332c2273746174655f62797465735f6d6178223a372c22696d706f727465645f7468726f756768223a307d');

INSERT INTO leat.scavenge VALUES (true, '572e5474-b6a9-4f87-a537-e4f824e7d2f0', 'purged-1', 5, 1798715014003083, NULL);

INSERT INTO leat.signing_key VALUES (true, '\x4cc241edaa90fb9cfc7882b3a892eb84f5892e7d3f67b443979ce4855237b1a3');

INSERT INTO leat.streams OVERRIDING SYSTEM VALUE VALUES (1, NULL, NULL, 0, NULL, NULL, 'xmtp.group-00000000000000000000000000000001', false, false);
INSERT INTO leat.streams OVERRIDING SYSTEM VALUE VALUES (2, NULL, NULL, 0, NULL, NULL, 'xmtp.group-00000000000000000000000000000002', false, false);
INSERT INTO leat.streams OVERRIDING SYSTEM VALUE VALUES (3, NULL, NULL, 0, NULL, NULL, '$leat-users', false, false);
INSERT INTO leat.streams OVERRIDING SYSTEM VALUE VALUES (5, NULL, NULL, 0, 1, NULL, '$$purged-1', false, false);
INSERT INTO leat.streams OVERRIDING SYSTEM VALUE VALUES (7, NULL, NULL, 0, 1, NULL, '$$expired-1', false, false);
INSERT INTO leat.streams OVERRIDING SYSTEM VALUE VALUES (6, 1, 0, 0, NULL, 1, 'expired-1', false, false);
INSERT INTO leat.streams OVERRIDING SYSTEM VALUE VALUES (4, 2, 0, 9223372036854775807, NULL, NULL, 'purged-1', false, false);
INSERT INTO leat.streams OVERRIDING SYSTEM VALUE VALUES (8, NULL, NULL, 0, NULL, NULL, 'order-1', false, false);
INSERT INTO leat.streams OVERRIDING SYSTEM VALUE VALUES (9, NULL, NULL, 0, NULL, NULL, 'order-2', false, false);
INSERT INTO leat.streams OVERRIDING SYSTEM VALUE VALUES (10, NULL, NULL, 0, NULL, NULL, 'order-3', false, false);
INSERT INTO leat.streams OVERRIDING SYSTEM VALUE VALUES (11, NULL, NULL, 0, NULL, NULL, 'blob-1', false, false);
INSERT INTO leat.streams OVERRIDING SYSTEM VALUE VALUES (12, NULL, NULL, 0, NULL, NULL, 'picks', false, false);
INSERT INTO leat.streams OVERRIDING SYSTEM VALUE VALUES (17, NULL, NULL, 0, 1, NULL, '$$capped-1', false, false);
INSERT INTO leat.streams OVERRIDING SYSTEM VALUE VALUES (13, NULL, 0, 0, 1, NULL, 'capped-1', false, false);
INSERT INTO leat.streams OVERRIDING SYSTEM VALUE VALUES (18, NULL, NULL, 0, 1, NULL, '$$truncated-1', false, false);
INSERT INTO leat.streams OVERRIDING SYSTEM VALUE VALUES (14, NULL, 0, 1, NULL, NULL, 'truncated-1', false, false);
INSERT INTO leat.streams OVERRIDING SYSTEM VALUE VALUES (19, NULL, NULL, 0, 1, NULL, '$$deleted-1', false, false);
INSERT INTO leat.streams OVERRIDING SYSTEM VALUE VALUES (15, NULL, 0, 9223372036854775807, NULL, NULL, 'deleted-1', false, false);
INSERT INTO leat.streams OVERRIDING SYSTEM VALUE VALUES (16, NULL, NULL, 9223372036854775807, NULL, NULL, 'tombstoned-1', false, false);
INSERT INTO leat.streams OVERRIDING SYSTEM VALUE VALUES (21, NULL, NULL, 0, 1, NULL, '$$secret-1', false, false);
INSERT INTO leat.streams OVERRIDING SYSTEM VALUE VALUES (20, NULL, 0, 0, NULL, NULL, 'secret-1', false, false);
INSERT INTO leat.streams OVERRIDING SYSTEM VALUE VALUES (22, NULL, NULL, 0, NULL, NULL, '$settings', false, false);
INSERT INTO leat.streams OVERRIDING SYSTEM VALUE VALUES (23, NULL, NULL, 0, NULL, NULL, '$persistentsubscription-$et-Placed::pinned-parked', false, false);
INSERT INTO leat.streams OVERRIDING SYSTEM VALUE VALUES (24, NULL, NULL, 0, NULL, NULL, '$persistentsubscription-$idx-ce-order::ordered-parked', false, false);
INSERT INTO leat.streams OVERRIDING SYSTEM VALUE VALUES (25, NULL, NULL, 0, NULL, NULL, '$persistentsubscription-$idx-ce-order::holding-parked', false, false);

INSERT INTO leat.types OVERRIDING SYSTEM VALUE VALUES (1, NULL, 'xmtp.envelope');
INSERT INTO leat.types OVERRIDING SYSTEM VALUE VALUES (2, NULL, '$user');
INSERT INTO leat.types OVERRIDING SYSTEM VALUE VALUES (4, NULL, '$metadata');
INSERT INTO leat.types OVERRIDING SYSTEM VALUE VALUES (5, 1, 'Ticked');
INSERT INTO leat.types OVERRIDING SYSTEM VALUE VALUES (3, 2, 'Purged');
INSERT INTO leat.types OVERRIDING SYSTEM VALUE VALUES (6, NULL, 'Placed');
INSERT INTO leat.types OVERRIDING SYSTEM VALUE VALUES (7, NULL, 'Shipped');
INSERT INTO leat.types OVERRIDING SYSTEM VALUE VALUES (8, NULL, 'Uploaded');
INSERT INTO leat.types OVERRIDING SYSTEM VALUE VALUES (9, NULL, '$>');
INSERT INTO leat.types OVERRIDING SYSTEM VALUE VALUES (10, NULL, 'Noted');
INSERT INTO leat.types OVERRIDING SYSTEM VALUE VALUES (11, NULL, '$streamDeleted');
INSERT INTO leat.types OVERRIDING SYSTEM VALUE VALUES (12, NULL, 'settings');

SELECT pg_catalog.setval('leat.categories_id_seq', 10, true);

SELECT pg_catalog.setval('leat.indexes_id_seq', 5, true);

SELECT pg_catalog.setval('leat.staged_number_seq', 1, false);

SELECT pg_catalog.setval('leat.streams_id_seq', 25, true);

SELECT pg_catalog.setval('leat.types_id_seq', 12, true);

ALTER TABLE ONLY leat.barrier
    ADD CONSTRAINT barrier_pkey PRIMARY KEY (only_row);

ALTER TABLE ONLY leat.categories
    ADD CONSTRAINT categories_name_key UNIQUE (name);

ALTER TABLE ONLY leat.categories
    ADD CONSTRAINT categories_pkey PRIMARY KEY (id);

ALTER TABLE ONLY leat.commits
    ADD CONSTRAINT commits_pkey PRIMARY KEY (first_position);

ALTER TABLE ONLY leat.gaps
    ADD CONSTRAINT gaps_pkey PRIMARY KEY (first_position);

ALTER TABLE ONLY leat.groups
    ADD CONSTRAINT groups_pkey PRIMARY KEY (address, name);

ALTER TABLE ONLY leat.index_entries
    ADD CONSTRAINT index_entries_pkey PRIMARY KEY (index_id, slot, "position");

ALTER TABLE ONLY leat.index_failures
    ADD CONSTRAINT index_failures_pkey PRIMARY KEY (index_id, number);

ALTER TABLE ONLY leat.indexes
    ADD CONSTRAINT indexes_pkey PRIMARY KEY (id);

ALTER TABLE ONLY leat.jumps
    ADD CONSTRAINT jumps_pkey PRIMARY KEY (to_position);

ALTER TABLE ONLY leat.location
    ADD CONSTRAINT location_pkey PRIMARY KEY (only_row);

ALTER TABLE ONLY leat.log
    ADD CONSTRAINT log_pkey PRIMARY KEY ("position");

ALTER TABLE ONLY leat.migrations
    ADD CONSTRAINT migrations_pkey PRIMARY KEY (version);

ALTER TABLE ONLY leat.nodes
    ADD CONSTRAINT nodes_pkey PRIMARY KEY (id);

ALTER TABLE ONLY leat.originators
    ADD CONSTRAINT originators_pkey PRIMARY KEY (id);

ALTER TABLE ONLY leat.receipts
    ADD CONSTRAINT receipts_pkey PRIMARY KEY (key, "position");

ALTER TABLE ONLY leat.role_state
    ADD CONSTRAINT role_state_pkey PRIMARY KEY (role, key);

ALTER TABLE ONLY leat.roles
    ADD CONSTRAINT roles_pkey PRIMARY KEY (name);

ALTER TABLE ONLY leat.scavenge
    ADD CONSTRAINT scavenge_pkey PRIMARY KEY (only_row);

ALTER TABLE ONLY leat.signing_key
    ADD CONSTRAINT signing_key_pkey PRIMARY KEY (only_row);

ALTER TABLE ONLY leat.staged
    ADD CONSTRAINT staged_pkey PRIMARY KEY (number);

ALTER TABLE ONLY leat.steps_back
    ADD CONSTRAINT steps_back_pkey PRIMARY KEY ("position");

ALTER TABLE ONLY leat.streams
    ADD CONSTRAINT streams_name_key UNIQUE (name);

ALTER TABLE ONLY leat.streams
    ADD CONSTRAINT streams_pkey PRIMARY KEY (id);

ALTER TABLE ONLY leat.types
    ADD CONSTRAINT types_name_key UNIQUE (name);

ALTER TABLE ONLY leat.types
    ADD CONSTRAINT types_pkey PRIMARY KEY (id);

CREATE UNIQUE INDEX groups_by_id ON leat.groups USING btree ((((address || '::'::text) || name)));

CREATE INDEX index_entries_by_key ON leat.index_entries USING btree (index_id, key, "position") WHERE (key IS NOT NULL);

CREATE INDEX index_failures_by_position ON leat.index_failures USING btree ("position");

CREATE INDEX indexes_by_name ON leat.indexes USING btree (name, id);

CREATE UNIQUE INDEX indexes_holding_names ON leat.indexes USING btree (name) WHERE (state = ANY (ARRAY['running'::text, 'stopped'::text, 'deleting'::text]));

CREATE INDEX log_by_category ON leat.log USING btree (category_id, "position") WHERE (category_id IS NOT NULL);

CREATE INDEX log_by_envelope_id ON leat.log USING btree (id) WHERE (originator IS NOT NULL);

CREATE INDEX log_by_expiry ON leat.log USING btree (expires) WHERE (expires IS NOT NULL);

CREATE UNIQUE INDEX log_by_originator ON leat.log USING btree (originator, sequence) WHERE (originator IS NOT NULL);

CREATE UNIQUE INDEX log_by_stream ON leat.log USING btree (stream_id, revision);

CREATE INDEX log_by_topic ON leat.log USING btree (stream_id, originator, sequence) WHERE (originator IS NOT NULL);

CREATE INDEX log_by_type ON leat.log USING btree (type_id, "position");

CREATE INDEX roles_by_owner ON leat.roles USING btree (owner);

CREATE INDEX staged_by_transaction ON leat.staged USING btree (transaction, number);

CREATE INDEX streams_ruled ON leat.streams USING btree (name) WHERE ((truncate_before > 0) OR (max_count IS NOT NULL) OR (max_age IS NOT NULL));

CREATE INDEX streams_ruled_by_id ON leat.streams USING btree (id) WHERE ((truncate_before > 0) OR (max_count IS NOT NULL) OR (max_age IS NOT NULL));

CREATE TRIGGER log_takes_entries_along AFTER DELETE ON leat.log REFERENCING OLD TABLE AS gone FOR EACH STATEMENT EXECUTE FUNCTION leat.remove_entries_of_gone();

ALTER TABLE ONLY leat.roles
    ADD CONSTRAINT roles_owner_fkey FOREIGN KEY (owner) REFERENCES leat.nodes(id) ON DELETE CASCADE;

REVOKE ALL ON FUNCTION leat.append(stream text, type text, data anycompatible, metadata anycompatible, id uuid) FROM PUBLIC;

REVOKE ALL ON FUNCTION leat.fingerprint() FROM PUBLIC;

REVOKE ALL ON FUNCTION leat.position_at(at timestamp with time zone) FROM PUBLIC;
