-- The checkpoints that name a thread's nodes and keys, with their pending writes. Of their values,
-- only those come that hold names: the sends, the input and the barriers.
--
-- They are the latest of the root, of each subgraph with a memory, and of each subgraph call that
-- started from the root's. If the request has `of_all_branches`, they are all those that are not the
-- parent of the next in their namespace. `sends` is the mask of the sends' channel.
CREATE OR REPLACE FUNCTION read_tips_{partition}(key uuid, ns bigint, id text, request jsonb)
RETURNS TABLE (info text, data bytea)
LANGUAGE plpgsql
AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY
    WITH RECURSIVE {here}, stored AS NOT MATERIALIZED (
        SELECT ns_key, checkpoint_id, parent_id, {started_from} AS started_from
        FROM headers WHERE {in_partition} AND serves IS NULL
    ), head AS (
        SELECT {latest_id} AS checkpoint_id
    ), of_all_branches AS MATERIALIZED (
        -- Hidden from the planner, which would otherwise plan anew for each call.
        SELECT (request->'of_all_branches')::boolean
    ), tip AS (
        SELECT 0::bigint AS ns_key, checkpoint_id FROM head WHERE NOT (TABLE of_all_branches)
        UNION ALL
        SELECT ns_key, max(checkpoint_id) FROM (
            SELECT * FROM stored WHERE ns_key < 0 UNION ALL SELECT * FROM stored WHERE ns_key > 0
        ) of_subgraphs
        WHERE NOT (TABLE of_all_branches) AND (started_from IS NULL OR started_from = (TABLE head))
        GROUP BY ns_key
        UNION ALL
        SELECT ns_key, checkpoint_id FROM (
            SELECT ns_key, checkpoint_id,
                   lead(parent_id) OVER (PARTITION BY ns_key ORDER BY checkpoint_id) AS parent_of_next
            FROM stored WHERE (TABLE of_all_branches)
        ) ordered
        WHERE parent_of_next IS DISTINCT FROM checkpoint_id
    ), header AS (
        SELECT h.* FROM here, tip, LATERAL (
            SELECT namespace, ns_key, checkpoint_id, parent_id, stamp, group_id, manifest, serves,
                   predates_v4, body
            FROM headers
            WHERE {in_partition} AND ns_key = tip.ns_key AND checkpoint_id = tip.checkpoint_id LIMIT 1
        ) h
    ), wanted AS (
        SELECT ns_key, checkpoint_id FROM header
        UNION
        SELECT ns_key, parent_id FROM header WHERE predates_v4
    ), {pending}, linked AS (
        SELECT group_id, ARRAY[chain, length] FROM header, {links}
        WHERE channel IN ('__pregel_tasks', '__start__') OR channel LIKE 'join:%'
        UNION ALL {places_of_pending} WHERE channel_mask & (request->'sends')::bigint <> 0
    ), {needed}
    SELECT thread, NULL::bytea FROM here
    UNION ALL SELECT json_build_array({header_fields})::text, body FROM header
    UNION ALL {pending_rows}
    UNION ALL {needed_rows};
END
$$
