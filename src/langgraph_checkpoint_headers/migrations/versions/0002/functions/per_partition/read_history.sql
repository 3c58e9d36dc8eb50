-- The ancestors that some DeltaChannels are rebuilt from, with their snapshots and writes. The
-- request has the `channels`, and the `mask` of those whose writes it wants. `asked` are the
-- channels that an ancestor is asked for, and `unseeded` those that are left for the next.
--
-- The caller may hold a snapshot: `held` names each by its group, chain, length and checksum.
CREATE OR REPLACE FUNCTION read_history_{partition}(key uuid, ns bigint, id text, request jsonb)
RETURNS TABLE (info text, data bytea)
LANGUAGE plpgsql
AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY
    WITH RECURSIVE here AS (
    SELECT json_build_array('thread', generation, token, seq, head_id, head_has_work, written_id, halted_id,
                 last_chain, recent, trimmed_channels, claim,
                 claim IS NOT NULL AND claimed_until > now())::text AS thread, seq AS calls FROM threads
    WHERE thread_key = key AND (partition_key = {partition}) IS TRUE
), target AS (
        SELECT parent_id FROM here, headers
        WHERE thread_key = key AND partition_key = {partition} AND ns_key = ns AND serves IS NULL
          AND checkpoint_id = coalesce(id, (SELECT max(checkpoint_id) FROM headers WHERE thread_key = key AND partition_key = {partition} AND ns_key = ns AND serves IS NULL))
    ), walk (depth, checkpoint_id, parent_id, asked, unseeded) AS (
        SELECT 0, NULL::text COLLATE "C", parent_id, NULL::jsonb, request->'channels' FROM target
        UNION ALL
        SELECT depth + 1, walk.parent_id, h.parent_id, unseeded,
               unseeded - ARRAY(SELECT json_object_keys(h.manifest))
        FROM walk, LATERAL (
            SELECT parent_id, manifest FROM headers
            WHERE thread_key = key AND partition_key = {partition} AND ns_key = ns AND checkpoint_id = walk.parent_id
            LIMIT 1
        ) h
        -- No honest walk is longer than the thread has had calls.
        WHERE unseeded <> '[]' AND depth < (SELECT calls FROM here)
    ), seed AS (
        SELECT h.*, depth, asked FROM walk, LATERAL (
            SELECT * FROM headers
            WHERE thread_key = key AND partition_key = {partition} AND ns_key = ns AND checkpoint_id = walk.checkpoint_id
            LIMIT 1
        ) h
        WHERE asked <> unseeded
    ), wanted AS (
        SELECT ns AS ns_key, checkpoint_id FROM walk
        WHERE depth > 0 AND EXISTS (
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
        SELECT group_id, ARRAY[chain, length] FROM seed, LATERAL (
    SELECT channel, (link->>0)::integer AS chain, (link->>1)::integer AS length,
           link->>2 AS checksum, (link->>3)::bigint AS size, link->>5 = 'true' AS is_snapshot,
           link->6->>0 AS transcript_id, (link->6->>1)::integer AS transcript_head
    FROM json_each(manifest) AS listed (channel, link)
) links
        WHERE asked ? channel
          AND NOT request->'held' ? concat_ws(' ', group_id, chain, length, checksum)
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
    UNION ALL
    SELECT json_build_array('ancestors', ARRAY(
        SELECT checkpoint_id FROM walk WHERE depth > 0 ORDER BY depth))::text, NULL
    FROM target
    UNION ALL SELECT json_build_array('header', namespace, ns_key, checkpoint_id, parent_id, stamp, group_id, manifest::text, serves, depth)::text, body FROM seed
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
