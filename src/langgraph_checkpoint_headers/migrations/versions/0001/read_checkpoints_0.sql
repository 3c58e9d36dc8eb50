-- The request's `checkpoints`, each a namespace key and an id, with every chain sent once.
--
-- Here and in the other readers, rows are fetched through LATERAL sub-selects and never joined in
-- sets: the planner takes a huge thread for an average one, and such a join can be quadratic.
CREATE FUNCTION read_checkpoints_0(key uuid, ns bigint, id text, request jsonb)
RETURNS TABLE (info text, data bytea)
LANGUAGE plpgsql
AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY
    WITH here AS (
        SELECT json_build_array('thread', generation, epoch, seq, tip_id)::text AS row, seq
        FROM threads WHERE thread_key = key AND partition_key = 0
    ), header AS (
        SELECT h.*, place
        FROM here, jsonb_array_elements(request->'checkpoints') WITH ORDINALITY AS w (name, place),
        LATERAL (
            SELECT * FROM headers
            WHERE thread_key = key AND partition_key = 0 AND ns_key = (name->0)::bigint
              AND checkpoint_id = name->>1
            LIMIT 1
        ) h
    )
    SELECT row, NULL::bytea FROM here
    UNION ALL
    SELECT json_build_array('header', namespace, ns_key, checkpoint_id, parent_id, stamp, group_id,
                            manifest::text, serves, place)::text, body
    FROM header
    UNION ALL
    SELECT json_build_array('chain', c.group_id, c.chain)::text, (
        SELECT string_agg(data, '') FROM (
            SELECT data FROM blobs
            WHERE thread_key = key AND partition_key = 0 AND group_id = c.group_id
              AND chain = c.chain AND position < c.length
            ORDER BY position) ordered)
    FROM (
        SELECT group_id, (link->>0)::integer AS chain, max((link->>1)::integer) AS length
        FROM header, json_each(manifest) AS listed (channel, link)
        WHERE link->>1 <> '0'
        GROUP BY 1, 2
    ) c
    UNION ALL
    SELECT json_build_array('writes', wanted.ns_key, wanted.checkpoint_id, w.seq)::text, w.data
    FROM (
        SELECT ns_key, checkpoint_id FROM header
        UNION
        SELECT ns_key, parent_id FROM header WHERE predates_v4
    ) wanted, LATERAL (
        SELECT seq, data FROM writes
        WHERE thread_key = key AND partition_key = 0 AND ns_key = wanted.ns_key
          AND checkpoint_id = wanted.checkpoint_id
        OFFSET 0
    ) w;
END
$$
