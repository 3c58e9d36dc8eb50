-- Many checkpoints: the request's `checkpoints`, each a namespace key and an id, or else a page of
-- `limit`, greatest id first, of one namespace or with no `ns` of all. A page has `with_removed`,
-- and may have `before`, `filter` and `after`, where the last one ended.
--
-- If their values take no more bytes than `room`, these come too, with every chain sent once, and
-- the pending writes.
--
-- Here and in the other readers, rows are fetched through LATERAL sub-selects and never joined in
-- sets: the planner takes a huge thread for an average one, and such a join can be quadratic.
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
    WITH here AS (
        SELECT json_build_array('thread', generation, epoch, seq, tip_id)::text AS row
        FROM threads WHERE thread_key = key AND (partition_key = {partition}) IS TRUE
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
    ), chain AS (
        SELECT group_id, (link->>0)::integer AS chain, max((link->>1)::integer) AS length,
               sum((link->>3)::integer) AS bytes
        FROM header, json_each(manifest) AS listed (channel, link)
        WHERE request ? 'room' AND link->>1 <> '0'
        GROUP BY 1, 2
    ), fitting AS (
        SELECT FROM chain HAVING coalesce(sum(bytes), 0) <= (request->'room')::numeric
    )
    SELECT row, NULL::bytea FROM here
    UNION ALL
    SELECT json_build_array('header', namespace, ns_key, checkpoint_id, parent_id, stamp, group_id,
                            manifest::text, serves, place, created_at)::text, body
    FROM header
    UNION ALL
    SELECT '["values"]', NULL FROM here, fitting
    UNION ALL
    SELECT json_build_array('chain', c.group_id, c.chain)::text, (
        SELECT string_agg(data, '') FROM (
            SELECT data FROM blobs
            WHERE thread_key = key AND partition_key = {partition} AND group_id = c.group_id
              AND chain = c.chain AND position < c.length
            ORDER BY position) ordered)
    FROM chain c WHERE EXISTS (SELECT FROM fitting)
    UNION ALL
    SELECT json_build_array('writes', wanted.ns_key, wanted.checkpoint_id, w.seq)::text, w.data
    FROM (
        SELECT ns_key, checkpoint_id FROM header
        UNION
        SELECT ns_key, parent_id FROM header WHERE predates_v4
    ) wanted, LATERAL (
        SELECT seq, data FROM writes
        WHERE thread_key = key AND partition_key = {partition} AND ns_key = wanted.ns_key
          AND checkpoint_id = wanted.checkpoint_id
        OFFSET 0
    ) w
    WHERE EXISTS (SELECT FROM fitting);
END
$$
