-- Many checkpoints: the request's `checkpoints`, each a namespace key and an id, or else a page of
-- `limit`, greatest id first, of one namespace or with no `ns` of all. A page has `with_removed`,
-- and may have `before`, `filter` and `after`, where the last one ended.
--
-- If their values take no more bytes than `room`, these come too, and the pending writes.
--
-- `(SELECT ...)` hides an argument from the planner. If knowing it made a plan look cheaper, the
-- server would plan every call anew, which takes longer than a short read.
CREATE OR REPLACE FUNCTION read_checkpoints_{partition}(key uuid, ns bigint, id text, request jsonb)
RETURNS TABLE (info text, data bytea)
LANGUAGE plpgsql
AS $$
#variable_conflict use_column
DECLARE
    -- As bounds, so that one cached plan can use the index whether or not they are given.
    least_id text := coalesce(id, '');
    greatest_id text := coalesce(id, least((request->'after'->>0) COLLATE "C",
                                           request->>'before'));
    most integer := coalesce(request->'limit', '0');
BEGIN
    RETURN QUERY
    WITH RECURSIVE {here}, stored AS NOT MATERIALIZED (
        SELECT namespace, ns_key, checkpoint_id, parent_id, stamp, group_id, manifest, serves,
               created_at, predates_v4, metadata, body
        FROM headers WHERE {in_partition}
    ), bounded AS NOT MATERIALIZED (
        SELECT *, 0 AS place FROM stored
        WHERE checkpoint_id >= least_id
          AND (serves IS NULL OR (request->'with_removed')::boolean)
          AND coalesce(metadata @> (request->'filter'), true)
          AND coalesce(checkpoint_id < request->>'before', true)
          AND coalesce((checkpoint_id, ns_key)
                       < (request->'after'->>0, (request->'after'->1)::bigint), true)
    ), namespaces (each_ns) AS (
        -- The index is in order within each namespace, so jump from one to the next.
        SELECT coalesce(ns, (SELECT ns_key FROM stored ORDER BY 1 LIMIT 1))
        UNION ALL
        SELECT (SELECT ns_key FROM stored WHERE ns_key > each_ns ORDER BY 1 LIMIT 1)
        FROM namespaces WHERE (SELECT ns IS NULL) AND each_ns IS NOT NULL
    ), header AS (
        SELECT page.* FROM here, (
            (SELECT latest.* FROM namespaces, LATERAL (
                SELECT * FROM bounded
                WHERE ns_key = each_ns AND checkpoint_id <= coalesce(greatest_id, (
                    SELECT checkpoint_id FROM stored WHERE ns_key = each_ns ORDER BY 1 DESC LIMIT 1))
                ORDER BY checkpoint_id DESC LIMIT (SELECT most)
             ) latest
             ORDER BY checkpoint_id DESC, ns_key DESC LIMIT (SELECT most))
            UNION ALL
            SELECT h.*, place
            FROM jsonb_array_elements(request->'checkpoints') WITH ORDINALITY AS w (name, place),
            LATERAL (
                SELECT * FROM stored WHERE ns_key = (name->0)::bigint AND checkpoint_id = name->>1
                LIMIT 1
            ) h
        ) page
    ), value AS (
        SELECT group_id, chain, length, size FROM header, {links}
        WHERE (SELECT request ? 'room')
    ), fitting AS (
        SELECT FROM value HAVING coalesce(sum(size), 0) <= (SELECT request->'room')::numeric
    ), wanted AS (
        SELECT ns_key, checkpoint_id FROM fitting, header
        UNION
        SELECT ns_key, parent_id FROM fitting, header WHERE predates_v4
    ), {pending}, linked AS (
        SELECT group_id, ARRAY[chain, length] FROM fitting, value
        UNION ALL {places_of_pending}
    ), {needed}
    SELECT thread, NULL::bytea FROM here
    UNION ALL SELECT json_build_array({header_fields}, place, created_at)::text, body FROM header
    UNION ALL SELECT '["values"]', NULL FROM here, fitting
    UNION ALL {pending_rows}
    UNION ALL {needed_rows};
END
$$
