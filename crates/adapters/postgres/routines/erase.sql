-- Erasing a stream. The highest revision is that of a tombstone.

-- `subject_name` is the stream whose tombstone allows the removal: the same one, or that which it is the metadata of.
CREATE OR REPLACE PROCEDURE leat.remove_tombstoned(stream_name text, subject_name text, rows_max bigint, OUT removed bigint)
LANGUAGE plpgsql AS $$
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

CREATE OR REPLACE PROCEDURE leat.remove_rows(stream_name text, positions bigint[]) LANGUAGE plpgsql AS $$
BEGIN
    CALL leat.begin_write(true);
    SET LOCAL enable_seqscan = off;
    PERFORM leat.remove(ARRAY(SELECT position FROM leat.log WHERE position = ANY (positions) AND stream = stream_name));
    COMMIT;
END $$;
