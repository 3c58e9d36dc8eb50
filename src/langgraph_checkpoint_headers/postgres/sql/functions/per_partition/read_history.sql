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
    WITH RECURSIVE {here}, target AS (
        SELECT parent_id FROM here, headers
        WHERE {in_partition} AND ns_key = ns AND serves IS NULL
          AND checkpoint_id = coalesce(id, {latest_id})
    ), walk (depth, checkpoint_id, parent_id, asked, unseeded) AS (
        SELECT 0, NULL::text COLLATE "C", parent_id, NULL::jsonb, request->'channels' FROM target
        UNION ALL
        SELECT depth + 1, walk.parent_id, h.parent_id, unseeded,
               unseeded - ARRAY(SELECT json_object_keys(h.manifest))
        FROM walk, LATERAL (
            SELECT parent_id, manifest FROM headers
            WHERE {in_partition} AND ns_key = ns AND checkpoint_id = walk.parent_id
            LIMIT 1
        ) h
        -- No honest walk is longer than the thread has had calls.
        WHERE unseeded <> '[]' AND depth < (SELECT calls FROM here)
    ), seed AS (
        SELECT h.*, depth, asked FROM walk, LATERAL (
            SELECT * FROM headers
            WHERE {in_partition} AND ns_key = ns AND checkpoint_id = walk.checkpoint_id
            LIMIT 1
        ) h
        WHERE asked <> unseeded
    ), wanted AS (
        SELECT ns AS ns_key, checkpoint_id FROM walk
        WHERE depth > 0 AND EXISTS (
            SELECT FROM writes
            WHERE {in_partition} AND ns_key = ns AND checkpoint_id = walk.checkpoint_id
              AND channel_mask & (request->'mask')::bigint <> 0
            OFFSET 0)
    ), {pending}, linked AS (
        SELECT group_id, ARRAY[chain, length] FROM seed, {links}
        WHERE asked ? channel
          AND NOT request->'held' ? concat_ws(' ', group_id, chain, length, checksum)
        UNION ALL {places_of_pending}
    ), {needed}
    SELECT thread, NULL::bytea FROM here
    UNION ALL
    SELECT json_build_array('ancestors', ARRAY(
        SELECT checkpoint_id FROM walk WHERE depth > 0 ORDER BY depth))::text, NULL
    FROM target
    UNION ALL SELECT json_build_array({header_fields}, depth)::text, body FROM seed
    UNION ALL {pending_rows}
    UNION ALL {needed_rows};
END
$$
