-- Lists of streams, categories and types. read.sql explains the planner settings.

CREATE OR REPLACE FUNCTION leat.stream_names(first_name text, rows_max bigint) RETURNS SETOF text
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY SELECT name FROM leat.streams WHERE name >= first_name ORDER BY name LIMIT rows_max;
END $$;

-- The highest revision is that of a tombstone.
CREATE OR REPLACE FUNCTION leat.stream_ends(stream_names text[], revisions bigint[])
RETURNS TABLE (oldest_revision bigint, first_revision bigint, first_position bigint, first_created bigint,
               newest_revision bigint, newest_position bigint, newest_created bigint)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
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

CREATE OR REPLACE FUNCTION leat.category_counts(first_name text, rows_max bigint)
RETURNS TABLE (category text, events bigint, last_created bigint)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY
    SELECT c.name, greatest(c.scavenged, n.category_ordinal) + 1, n.created FROM leat.categories c
    LEFT JOIN LATERAL (SELECT category_ordinal, created FROM leat.log
                       WHERE category_id = ANY (ARRAY[c.id]) AND category_id IS NOT NULL
                       ORDER BY category_id DESC, position DESC LIMIT 1) n ON true
    WHERE c.name >= first_name AND greatest(c.scavenged, n.category_ordinal) IS NOT NULL
    ORDER BY c.name LIMIT rows_max;
END $$;

CREATE OR REPLACE FUNCTION leat.type_counts(first_name text, rows_max bigint)
RETURNS TABLE (event_type text, events bigint, last_created bigint)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY
    SELECT t.name, greatest(t.scavenged, n.type_ordinal) + 1, n.created FROM leat.types t
    LEFT JOIN LATERAL (SELECT type_ordinal, created FROM leat.log
                       WHERE type_id = ANY (ARRAY[t.id]) AND type_ordinal IS NOT NULL
                       ORDER BY type_id DESC, position DESC LIMIT 1) n ON true
    WHERE t.name >= first_name AND greatest(t.scavenged, n.type_ordinal) IS NOT NULL
    ORDER BY t.name LIMIT rows_max;
END $$;
