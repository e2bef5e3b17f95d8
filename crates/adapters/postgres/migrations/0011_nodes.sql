-- What each node reports in its heartbeat: the nodes that it cannot reach, and whether it has given up its roles.
ALTER TABLE leat.nodes
    ADD COLUMN unreached uuid[] NOT NULL DEFAULT '{}',
    ADD COLUMN is_withdrawn boolean NOT NULL DEFAULT false;

-- These have new signatures.
DROP ROUTINE IF EXISTS leat.add_node, leat.renew, leat.log_end, leat.add_entries;
