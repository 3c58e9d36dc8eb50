-- Many checkpoints: the request's `checkpoints`, each a namespace key and an id, or else a page of
-- `limit`, greatest id first, of one namespace or with no `ns` of all. A page has `with_removed`,
-- and may have `before`, `filter` and `after`, where the last one ended.
--
-- If their values take no more bytes than `room`, these come too, and the pending writes.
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
    WITH RECURSIVE here AS (
    SELECT json_build_array('thread', generation, token, seq, head_id, head_has_work, written_id, halted_id,
                 last_chain, recent, trimmed_channels, claim,
                 claim IS NOT NULL AND claimed_until > now())::text AS thread, seq AS calls FROM threads
    WHERE thread_key = key AND (partition_key = {partition}) IS TRUE
), stored AS NOT MATERIALIZED (
        SELECT namespace, ns_key, checkpoint_id, parent_id, stamp, group_id, manifest, serves,
               created_at, predates_v4, metadata, body
        FROM headers WHERE thread_key = key AND partition_key = {partition}
    ), bounded AS NOT MATERIALIZED (
        SELECT *, 0 AS place FROM stored
        WHERE checkpoint_id >= least_id
          AND (serves IS NULL OR (request->'with_removed')::boolean)
          AND coalesce(metadata @> (request->'filter'), true)
          AND coalesce(checkpoint_id < request->>'before', true)
          AND coalesce((checkpoint_id, ns_key)
                       < (request->'after'->>0, (request->'after'->1)::bigint), true)
    ), header AS (
        SELECT page.* FROM here, (
            (SELECT * FROM bounded WHERE ns_key = ns AND checkpoint_id <= coalesce(
                greatest_id, (SELECT max(checkpoint_id) FROM stored WHERE ns_key = ns))
             ORDER BY checkpoint_id DESC LIMIT most)
            UNION ALL
            (SELECT * FROM bounded WHERE ns IS NULL AND coalesce(checkpoint_id <= greatest_id, true)
             ORDER BY checkpoint_id DESC, ns_key DESC LIMIT most)
            UNION ALL
            SELECT h.*, place
            FROM jsonb_array_elements(request->'checkpoints') WITH ORDINALITY AS w (name, place),
            LATERAL (
                SELECT * FROM stored WHERE ns_key = (name->0)::bigint AND checkpoint_id = name->>1
                LIMIT 1
            ) h
        ) page
    ), value AS (
        SELECT group_id, chain, length, size FROM header, LATERAL (
    SELECT channel, (link->>0)::integer AS chain, (link->>1)::integer AS length,
           link->>2 AS checksum, (link->>3)::bigint AS size, link->>5 = 'true' AS is_snapshot,
           link->6->>0 AS transcript_id, (link->6->>1)::integer AS transcript_head
    FROM json_each(manifest) AS listed (channel, link)
) links
        WHERE request ? 'room'
    ), fitting AS (
        SELECT FROM value HAVING coalesce(sum(size), 0) <= (request->'room')::numeric
    ), wanted AS (
        SELECT ns_key, checkpoint_id FROM fitting, header
        UNION
        SELECT ns_key, parent_id FROM fitting, header WHERE predates_v4
    ), pending AS (
    SELECT w.* FROM wanted, LATERAL (
        SELECT ns_key, checkpoint_id, seq, call_id, channel_mask, group_id, places, data FROM writes
        WHERE thread_key = key AND partition_key = {partition} AND ns_key = wanted.ns_key AND checkpoint_id = wanted.checkpoint_id
        OFFSET 0
    ) w
), linked AS (
        SELECT group_id, ARRAY[chain, length] FROM fitting, value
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
    UNION ALL SELECT json_build_array('header', namespace, ns_key, checkpoint_id, parent_id, stamp, group_id, manifest::text, serves, place, created_at)::text, body FROM header
    UNION ALL SELECT '["values"]', NULL FROM here, fitting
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
