-- A checkpoint and then its ancestors, with their values of the request's `channel`: `limit` of
-- them, or fewer once those values pass `room` bytes. Where one has no value, as for a
-- DeltaChannel, its parent's pending writes come too if any matches the channel's `mask`.
CREATE OR REPLACE FUNCTION read_ancestors_{partition}(key uuid, ns bigint, id text, request jsonb)
RETURNS TABLE (info text, data bytea)
LANGUAGE plpgsql
AS $$
#variable_conflict use_column
DECLARE
    name text := request->>'channel';
    most integer := request->'limit';
    room bigint := request->'room';
BEGIN
    RETURN QUERY
    WITH RECURSIVE here AS (
    SELECT json_build_array('thread', generation, token, seq, head_id, head_has_work, written_id, halted_id,
                 last_chain, recent, trimmed_channels, claim,
                 claim IS NOT NULL AND claimed_until > now())::text AS thread, seq AS calls FROM threads
    WHERE thread_key = key AND (partition_key = {partition}) IS TRUE
), walk (depth, next_id, bytes, is_replayed, checkpoint_id, group_id, link, info, body) AS (
        SELECT 0, id COLLATE "C", 0::bigint, false, NULL::text COLLATE "C", NULL::bigint, NULL::json,
               NULL::text, NULL::bytea
        FROM here
        UNION ALL
        SELECT depth + 1, h.parent_id, bytes + coalesce((link->>3)::bigint, 0),
               depth > 0 AND link IS NULL, next_id, h.group_id, h.own_link, h.own_info, h.body
        FROM walk, LATERAL (
            SELECT parent_id, group_id, manifest->name AS own_link, body,
                   json_build_array('header', namespace, ns_key, checkpoint_id, parent_id, stamp, group_id, manifest::text, serves, depth)::text AS own_info
            FROM headers WHERE thread_key = key AND partition_key = {partition} AND ns_key = ns AND checkpoint_id = next_id
            LIMIT 1
        ) h
        WHERE depth < most AND bytes < room
    ), wanted AS (
        SELECT ns AS ns_key, checkpoint_id FROM walk
        WHERE is_replayed AND EXISTS (
            SELECT FROM writes
            WHERE thread_key = key AND partition_key = {partition} AND ns_key = ns AND checkpoint_id = walk.checkpoint_id
              AND channel_mask & (request->'mask')::bigint <> 0
            OFFSET 0)
    ), pending AS (
    SELECT w.* FROM wanted, LATERAL (
        SELECT ns_key, checkpoint_id, seq, call_id, channel_mask, group_id, places, data FROM writes
        WHERE thread_key = key AND partition_key = {partition} AND ns_key = wanted.ns_key AND checkpoint_id = wanted.checkpoint_id
        OFFSET 0
    ) w
), linked AS (
        SELECT group_id, ARRAY[link->>0, link->>1]::integer[] FROM walk
        UNION ALL SELECT group_id, places FROM pending
    ), needed (group_id, places) AS (
    SELECT * FROM linked AS given (group_id, places) WHERE sign(places[2]) = 1
    UNION
    SELECT group_id, more FROM needed, LATERAL (
        SELECT places[3:] WHERE cardinality(places) > 2
        UNION ALL
        (SELECT bases FROM blobs
         WHERE thread_key = key AND partition_key = {partition} AND group_id = needed.group_id AND chain = places[1] AND position = 0
           AND bases IS NOT NULL
         LIMIT 1)
    ) next (more)
)
    SELECT thread, NULL::bytea FROM here
    UNION ALL SELECT info, body FROM walk WHERE depth > 0
    UNION ALL SELECT json_build_array('writes', ns_key, checkpoint_id, seq, call_id, channel_mask, group_id)::text,
       data
FROM pending
    UNION ALL SELECT json_build_array('blob', group_id, chain, position, bases)::text, data
FROM (
    SELECT group_id, array_agg(places[1]) AS chains, max(places[2]) AS length FROM needed GROUP BY 1
) of_group, LATERAL (
    SELECT chain, position, bases, data FROM blobs
    WHERE thread_key = key AND partition_key = {partition} AND group_id = of_group.group_id AND chain = ANY (chains)
      AND position < length
    OFFSET 0
) blob;
END
$$
