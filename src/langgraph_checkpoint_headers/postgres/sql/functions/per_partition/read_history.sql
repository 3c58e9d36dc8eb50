-- The ancestors that some DeltaChannels are rebuilt from. The request maps each channel to its
-- bit in a write's channel_mask, under `masks`. `wanted` is the part of that which an ancestor is
-- asked for, and `unseeded` what is left for the next.
CREATE OR REPLACE FUNCTION read_history_{partition}(key uuid, ns bigint, id text, request jsonb)
RETURNS TABLE (info text, data bytea)
LANGUAGE plpgsql
AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY
    WITH RECURSIVE here AS (
        SELECT json_build_array('thread', generation, epoch, seq, tip_id)::text AS row, seq
        FROM threads WHERE thread_key = key AND (partition_key = {partition}) IS TRUE
    ), target AS (
        SELECT parent_id FROM headers
        WHERE thread_key = key AND partition_key = {partition} AND ns_key = ns AND serves IS NULL
          AND checkpoint_id = coalesce(id, (
              SELECT max(checkpoint_id) FROM headers
              WHERE thread_key = key AND partition_key = {partition} AND ns_key = ns AND serves IS NULL))
          AND EXISTS (SELECT FROM here)
    ), walk (depth, checkpoint_id, parent_id, wanted, unseeded) AS (
        SELECT 0, NULL::text COLLATE "C", parent_id, NULL::jsonb, request->'masks' FROM target
        UNION ALL
        SELECT depth + 1, walk.parent_id, h.parent_id, unseeded,
               unseeded - ARRAY(SELECT json_object_keys(h.manifest))
        FROM walk, LATERAL (
            SELECT parent_id, manifest FROM headers
            WHERE thread_key = key AND partition_key = {partition} AND ns_key = ns
              AND checkpoint_id = walk.parent_id
            LIMIT 1
        ) h
        -- No honest walk is longer than the thread has had calls.
        WHERE unseeded <> '{}' AND depth < (SELECT seq FROM here)
    ), seed AS (
        SELECT h.*, depth, wanted FROM walk, LATERAL (
            SELECT * FROM headers
            WHERE thread_key = key AND partition_key = {partition} AND ns_key = ns
              AND checkpoint_id = walk.checkpoint_id
            LIMIT 1
        ) h
        WHERE wanted <> unseeded
    )
    SELECT row, NULL::bytea FROM here
    UNION ALL
    SELECT json_build_array('ancestors', ARRAY(
        SELECT checkpoint_id FROM walk WHERE depth > 0 ORDER BY depth))::text, NULL
    FROM target
    UNION ALL
    SELECT json_build_array('header', namespace, ns, checkpoint_id, parent_id, stamp, group_id,
                            manifest::text, serves, depth)::text, body
    FROM seed
    UNION ALL
    SELECT json_build_array('chain', seed.group_id, link->0)::text, (
        SELECT string_agg(data, '') FROM (
            SELECT data FROM blobs
            WHERE thread_key = key AND partition_key = {partition} AND group_id = seed.group_id
              AND chain = (link->>0)::integer AND position < (link->>1)::integer
            ORDER BY position) ordered)
    FROM seed, json_each(manifest) AS listed (channel, link)
    -- The caller may hold the snapshot: `snapshots` names those that it does.
    WHERE wanted ? channel AND NOT request->'snapshots' @> jsonb_build_array(
        jsonb_build_array(seed.group_id, link->0, link->1, link->2))
    UNION ALL
    SELECT json_build_array('writes', ns, walk.checkpoint_id, w.seq)::text, w.data
    FROM walk, LATERAL (
        SELECT seq, data, channel_mask FROM writes
        WHERE thread_key = key AND partition_key = {partition} AND ns_key = ns
          AND checkpoint_id = walk.checkpoint_id
        OFFSET 0
    ) w
    WHERE depth > 0 AND EXISTS (
        SELECT FROM writes
        WHERE thread_key = key AND partition_key = {partition} AND ns_key = ns
          AND checkpoint_id = walk.checkpoint_id AND channel_mask & (request->'mask')::bigint <> 0
        OFFSET 0);
END
$$
