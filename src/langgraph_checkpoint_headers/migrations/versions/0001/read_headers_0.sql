-- A page of headers, greatest id first: of one namespace, or with no `ns` of all. The request has
-- `limit` and `with_removed`, and may have `before`, `filter` and `after`, where the last page
-- ended.
CREATE FUNCTION read_headers_0(key uuid, ns bigint, id text, request jsonb)
RETURNS TABLE (info text, data bytea)
LANGUAGE plpgsql
AS $$
#variable_conflict use_column
DECLARE
    -- As bounds, so that one cached plan can use the index whether or not they are given.
    least_id text := coalesce(id, '');
    greatest_id text := coalesce(id, least((request->'after'->>0) COLLATE "C",
                                           request->>'before'));
BEGIN
    RETURN QUERY
    WITH here AS (
        SELECT json_build_array('thread', generation, epoch, seq, tip_id)::text AS row, seq
        FROM threads WHERE thread_key = key AND partition_key = 0
    ), bounded AS NOT MATERIALIZED (
        SELECT * FROM headers
        WHERE thread_key = key AND partition_key = 0 AND checkpoint_id >= least_id
          AND (serves IS NULL OR (request->'with_removed')::boolean)
          AND coalesce(metadata @> (request->'filter'), true)
          AND coalesce(checkpoint_id < request->>'before', true)
          AND coalesce((checkpoint_id, ns_key)
                       < (request->'after'->>0, (request->'after'->1)::bigint), true)
    )
    SELECT row, NULL::bytea FROM here
    UNION ALL
    SELECT json_build_array('header', namespace, ns_key, checkpoint_id, parent_id, stamp, group_id,
                            manifest::text, serves, 0, created_at)::text, body
    FROM here, (
        (SELECT * FROM bounded WHERE ns_key = ns AND checkpoint_id <= greatest_id
         ORDER BY checkpoint_id DESC LIMIT (SELECT (request->'limit')::integer))
        UNION ALL
        (SELECT * FROM bounded WHERE ns_key = ns AND greatest_id IS NULL
         ORDER BY checkpoint_id DESC LIMIT (SELECT (request->'limit')::integer))
        UNION ALL
        (SELECT * FROM bounded WHERE ns IS NULL AND coalesce(checkpoint_id <= greatest_id, true)
         ORDER BY checkpoint_id DESC, ns_key DESC LIMIT (SELECT (request->'limit')::integer))
    ) page;
END
$$
