-- One checkpoint: by id, or else the namespace's latest. No blobs are sent if its token is among
-- the request's `held`. With `channels`, those channels alone, and no pending writes.
CREATE OR REPLACE FUNCTION read_checkpoint_{partition}(key uuid, ns bigint, id text, request jsonb)
RETURNS TABLE (info text, data bytea)
LANGUAGE plpgsql
AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY
    SELECT piece.* FROM threads t
    LEFT JOIN headers h ON h.thread_key = key AND h.partition_key = {partition} AND ns_key = ns
        AND checkpoint_id = coalesce(id, (
            SELECT checkpoint_id FROM headers
            WHERE thread_key = key AND partition_key = {partition} AND ns_key = ns AND serves IS NULL
            ORDER BY checkpoint_id DESC LIMIT 1)),
    LATERAL (
        SELECT json_build_array('thread', t.generation, t.epoch, t.seq, t.tip_id)::text, NULL::bytea
        UNION ALL
        SELECT json_build_array('header', h.namespace, ns, h.checkpoint_id, h.parent_id, h.stamp,
                                h.group_id, h.manifest::text, h.serves)::text, h.body
        WHERE h.stamp IS NOT NULL
        UNION ALL
        SELECT json_build_array('chain', h.group_id, link->0)::text, (
            SELECT string_agg(data, '') FROM (
                SELECT data FROM blobs
                WHERE thread_key = key AND partition_key = {partition} AND group_id = h.group_id
                  AND chain = (link->>0)::integer AND position < (link->>1)::integer
                ORDER BY position) ordered)
        FROM json_each(h.manifest) AS manifest (channel, link)
        WHERE NOT request->'held' @> to_jsonb(h.stamp # h.group_id) AND link->>1 <> '0'
          AND coalesce(request->'channels' ? channel, true)
        UNION ALL
        SELECT json_build_array('writes', ns, checkpoint_id, seq)::text, data FROM writes
        WHERE thread_key = key AND partition_key = {partition} AND ns_key = ns AND NOT request ? 'channels'
          AND checkpoint_id = ANY (ARRAY[h.checkpoint_id,
                                         CASE WHEN h.predates_v4 THEN h.parent_id END])
    ) piece
    WHERE t.thread_key = key AND (t.partition_key = {partition}) IS TRUE;
END
$$
