-- Appending in an application's own transaction. leat.append stages events, and a node moves them into the log.
--
-- Transactions are moved in the order of their last calls. One whose last call came after another's commit therefore
-- follows it, which is what makes a row lock order events.

-- One function takes every kind of payload, so that a grant can name it without its signature. It repeats the
-- domain's checks of an append, so that they fail the caller's transaction.
CREATE OR REPLACE FUNCTION leat.append(
    stream text, type text, data anycompatible, metadata anycompatible DEFAULT NULL, id uuid DEFAULT NULL)
RETURNS uuid
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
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
END $$;

-- The range of numbers that holds the last event of every transaction that has yet to be moved, or a null `first`.
-- All that `seen` shows has been moved, and `seen_through` is the highest number among that.
--
-- It does not look at the start of the table: while a dump holds a snapshot, all moved rows stay there, dead.
CREATE OR REPLACE FUNCTION leat.find_staged(
    seen pg_snapshot, seen_through bigint, OUT snapshot text, OUT first bigint, OUT last bigint)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET max_parallel_workers_per_gather = 0 SET plan_cache_mode = force_generic_plan AS $$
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

-- The events of the first transactions whose last number is from `first` to `last`, in the order for the log. It takes
-- one transaction, and more while they fit the page. The row without an event tells where the next page starts: null if
-- there is none, and `first` if the one transaction is over leat.append's limits, and so has to go in parts.
-- The row comparison and `= ANY` leave the planner only staged_by_transaction.
CREATE OR REPLACE FUNCTION leat.read_staged(first bigint, last bigint, events_max bigint, bytes_max bigint)
RETURNS TABLE (number bigint, stream text, type text, id uuid, is_json boolean, data bytea, metadata bytea)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
SET max_parallel_workers_per_gather = 0 SET plan_cache_mode = force_generic_plan AS $$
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

-- False if a row is missing, in which case another commit has moved it, and the caller must roll back.
CREATE OR REPLACE FUNCTION leat.remove_staged(numbers bigint[]) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    removed bigint;
BEGIN
    DELETE FROM leat.staged WHERE number = ANY (numbers);
    GET DIAGNOSTICS removed = ROW_COUNT;
    RETURN removed = cardinality(numbers);
END $$;
