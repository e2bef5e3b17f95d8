-- Cleaning up after an event that a scavenge removes, and after an index that is deleted.

-- Records the highest removed revision, ordinals and sequence, in the statement that removes the row, so that those
-- numbers are not given out again.
DROP TRIGGER IF EXISTS log_keeps_counters;
CREATE TRIGGER log_keeps_counters AFTER DELETE ON log BEGIN
    UPDATE streams SET scavenged = old.revision WHERE id = old.stream_id AND coalesce(scavenged, -1) < old.revision;
    UPDATE categories SET scavenged = old.category_ordinal
    WHERE id = old.category_id AND coalesce(scavenged, -1) < old.category_ordinal;
    UPDATE types SET scavenged = old.type_ordinal WHERE id = old.type_id AND coalesce(scavenged, -1) < old.type_ordinal;
    INSERT INTO originators SELECT old.originator, old.sequence WHERE old.originator IS NOT NULL
    ON CONFLICT (id) DO UPDATE SET scavenged = max(scavenged, excluded.scavenged);
END;

DROP TRIGGER IF EXISTS log_takes_entries_along;
CREATE TRIGGER log_takes_entries_along AFTER DELETE ON log BEGIN
    DELETE FROM index_entries
    WHERE index_id IN (SELECT id FROM indexes WHERE state IN ('running', 'stopped', 'deleting'))
      AND position = old.position;
    DELETE FROM index_failures WHERE position = old.position;
END;

DROP TRIGGER IF EXISTS indexes_take_failures_along;
CREATE TRIGGER indexes_take_failures_along AFTER UPDATE OF state ON indexes WHEN new.state = 'clearing' BEGIN
    DELETE FROM index_failures WHERE index_id = new.id;
END;
