-- One checkpoint: by id, or else the namespace's latest. Its values are not sent if its identity is
-- among the request's `held`. With `channels`, those channels alone, and no pending writes.
CREATE OR REPLACE FUNCTION read_checkpoint_{partition}(key uuid, ns bigint, id text, request jsonb)
RETURNS TABLE (info text, data bytea)
LANGUAGE plpgsql
AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY
    WITH RECURSIVE {here}, header AS (
        SELECT h.* FROM here, headers h
        WHERE {in_partition} AND ns_key = ns AND checkpoint_id = coalesce(id, {latest_id})
    ), wanted AS (
        SELECT ns_key, unnest(ARRAY[checkpoint_id, CASE WHEN predates_v4 THEN parent_id END])
            AS checkpoint_id
        FROM header WHERE NOT request ? 'channels'
    ), {pending}, linked AS (
        SELECT group_id, ARRAY[chain, length] FROM header, {links}
        WHERE NOT request->'held' @> to_jsonb(stamp # group_id)
          AND coalesce(request->'channels' ? channel, true)
        UNION ALL {places_of_pending}
    ), {needed}
    SELECT thread, NULL::bytea FROM here
    UNION ALL SELECT json_build_array({header_fields})::text, body FROM header
    UNION ALL {pending_rows}
    UNION ALL {needed_rows};
END
$$
