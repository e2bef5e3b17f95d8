-- What each node reports in its heartbeat: the nodes that it cannot reach, and whether it has given up its roles.
ALTER TABLE leat.nodes
    ADD COLUMN unreached uuid[] NOT NULL DEFAULT '{}',
    ADD COLUMN is_withdrawn boolean NOT NULL DEFAULT false;

-- An older node then cannot renew its lease, so it loses its roles. Newer nodes could not call it.
DROP PROCEDURE IF EXISTS leat.renew(uuid, bigint);
