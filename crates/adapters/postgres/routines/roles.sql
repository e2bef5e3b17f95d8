-- The nodes that share this database, their roles, and how every write begins.
--
-- Writes are procedures that commit inside themselves. After a plain statement, a client that froze
-- before its Sync would keep its locks, and no timeout would free them.

-- Overrides the database's defaults for this transaction. A durable write keeps a stronger synchronous_commit.
CREATE OR REPLACE PROCEDURE leat.begin_write(durably boolean) LANGUAGE plpgsql AS $$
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

-- A commit waits for the standbys only if it wrote something, and that wait covers every commit before it. Callers
-- queue on the single row, where lock_timeout fails them, so they do not pile up while no standby answers.
CREATE OR REPLACE FUNCTION leat.make_commit_wait() RETURNS void LANGUAGE sql AS $$
    INSERT INTO leat.barrier AS b VALUES (true, 1) ON CONFLICT (only_row) DO UPDATE SET passes = b.passes + 1;
$$;

CREATE OR REPLACE PROCEDURE leat.await_durable() LANGUAGE plpgsql AS $$
BEGIN
    CALL leat.begin_write(true);
    PERFORM leat.make_commit_wait();
    COMMIT;
END $$;

-- The key of a role's advisory lock. The role's writes hold the lock shared until they commit, and a claim waits for
-- it. Unlike a row lock, it writes nothing, and pg_locks shows who holds it.
CREATE OR REPLACE FUNCTION leat.role_lock(role text) RETURNS bigint LANGUAGE sql IMMUTABLE
RETURN hashtextextended(role COLLATE "C", x'6c656174'::int);

CREATE OR REPLACE FUNCTION leat.fence_stands(role text, claimed uuid) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    unused text;
BEGIN
    unused := pg_advisory_xact_lock_shared(leat.role_lock(role))::text;
    PERFORM FROM leat.roles WHERE name = role AND epoch = claimed;
    RETURN FOUND;
END $$;

CREATE OR REPLACE PROCEDURE leat.begin_fenced_write(role text, claimed uuid) LANGUAGE plpgsql AS $$
BEGIN
    CALL leat.begin_write(true);
    IF NOT leat.fence_stands(role, claimed) THEN
        RAISE 'another node has taken over a role' USING ERRCODE = 'LE001';
    END IF;
END $$;

-- This file runs with every migration, so the nodes of older releases lose their roles in that transaction.
DELETE FROM leat.nodes;

-- Keeps a node that a newer one has migrated past from joining, and fails its health probe.
CREATE OR REPLACE FUNCTION leat.require_version(known bigint) RETURNS void
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    IF EXISTS (SELECT FROM leat.migrations WHERE version > known) THEN
        RAISE 'a newer Leat has migrated the database: replace this node' USING ERRCODE = 'object_not_in_prerequisite_state';
    END IF;
END $$;

-- Of the procedures below, only `claim` commits durably. If a crash undoes one of the others, the node finds out at its
-- next heartbeat or write.
CREATE OR REPLACE PROCEDURE leat.add_node(
    node uuid, at_address text, with_credentials bytea, lease_ms bigint, version bigint)
LANGUAGE plpgsql AS $$
BEGIN
    CALL leat.begin_write(false);
    PERFORM leat.require_version(version);
    INSERT INTO leat.nodes VALUES (node, at_address, with_credentials, clock_timestamp() + lease_ms * interval '1 ms')
    ON CONFLICT (id) DO UPDATE SET lease_until = excluded.lease_until;
    COMMIT;
END $$;

CREATE OR REPLACE PROCEDURE leat.renew(
    node uuid, lease_ms bigint, cannot_reach uuid[], has_withdrawn boolean, OUT is_listed boolean)
LANGUAGE plpgsql AS $$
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

CREATE OR REPLACE PROCEDURE leat.evict(node uuid, only_if_lapsed boolean) LANGUAGE plpgsql AS $$
BEGIN
    CALL leat.begin_write(false);
    DELETE FROM leat.nodes WHERE id = node AND (lease_until < clock_timestamp() OR NOT only_if_lapsed);
    COMMIT;
END $$;

CREATE OR REPLACE PROCEDURE leat.claim(role text, claimed uuid, node uuid, OUT holder uuid) LANGUAGE plpgsql AS $$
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

CREATE OR REPLACE PROCEDURE leat.release(role text, claimed uuid) LANGUAGE plpgsql AS $$
BEGIN
    CALL leat.begin_write(false);
    DELETE FROM leat.roles WHERE name = role AND epoch = claimed;
    COMMIT;
END $$;
