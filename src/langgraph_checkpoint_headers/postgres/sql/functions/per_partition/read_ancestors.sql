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
    WITH RECURSIVE {here}, walk (depth, next_id, bytes, is_replayed, checkpoint_id, group_id, link, info, body) AS (
        SELECT 0, id COLLATE "C", 0::bigint, false, NULL::text COLLATE "C", NULL::bigint, NULL::json,
               NULL::text, NULL::bytea
        FROM here
        UNION ALL
        SELECT depth + 1, h.parent_id, bytes + coalesce((link->>3)::bigint, 0),
               depth > 0 AND link IS NULL, next_id, h.group_id, h.own_link, h.own_info, h.body
        FROM walk, LATERAL (
            SELECT parent_id, group_id, manifest->name AS own_link, body,
                   json_build_array({header_fields}, depth)::text AS own_info
            FROM headers WHERE {in_partition} AND ns_key = ns AND checkpoint_id = next_id
            LIMIT 1
        ) h
        WHERE depth < most AND bytes < room
    ), wanted AS (
        SELECT ns AS ns_key, checkpoint_id FROM walk
        WHERE is_replayed AND EXISTS (
            SELECT FROM writes
            WHERE {in_partition} AND ns_key = ns AND checkpoint_id = walk.checkpoint_id
              AND channel_mask & (request->'mask')::bigint <> 0
            OFFSET 0)
    ), {pending}, linked AS (
        SELECT group_id, ARRAY[link->>0, link->>1]::integer[] FROM walk
        UNION ALL {places_of_pending}
    ), {needed}
    SELECT thread, NULL::bytea FROM here
    UNION ALL SELECT info, body FROM walk WHERE depth > 0
    UNION ALL {pending_rows}
    UNION ALL {needed_rows};
END
$$
