-- leat.update_indexes takes its place.
DROP ROUTINE IF EXISTS leat.add_entries;
