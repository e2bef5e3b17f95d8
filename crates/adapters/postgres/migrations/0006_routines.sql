-- Routines, triggers and views are defined in ../routines from here on, and are applied after the migrations.
DROP TRIGGER log_takes_entries_along ON leat.log;
DROP ROUTINE
    leat.begin_write, leat.role_lock, leat.fence_stands, leat.begin_fenced_write, leat.enrol, leat.renew,
    leat.evict, leat.claim, leat.release, leat.holds_commit, leat.head, leat.try_swap, leat.swap,
    leat.prune_commits, leat.counters, leat.scan, leat.locate, leat.load, leat.remove, leat.try_remove_hidden,
    leat.remove_hidden, leat.remove_expired, leat.save_scavenge, leat.create_group, leat.save_group,
    leat.purge_group, leat.create_index, leat.change_index, leat.add_entries, leat.scan_entries, leat.probe_entries,
    leat.locate_positions, leat.remove_entries, leat.clear_entries, leat.remove_entries_of_gone, leat.frontier,
    leat.topic_sequences, leat.scan_envelopes, leat.locate_envelopes, leat.newest_envelopes, leat.claim_signing_key;

-- Nodes of the first release lose their roles here. They cannot join again or pass their health probe, since
-- leat.enrol and leat.head do not come back under those names.
DELETE FROM leat.nodes;
