-- Read one checkpoint: by id, or else the namespace's latest. Rows say what they are in `info`.
-- No blobs are sent if the header's token is one of the two that the caller holds. `channels`
-- asks for those channels alone, and no pending writes.
CREATE FUNCTION read(key uuid, ns bigint, id text, held bigint, also_held bigint, channels text[])
RETURNS TABLE (info text, data bytea)
LANGUAGE plpgsql SET search_path FROM CURRENT SET enable_seqscan = off SET jit = off
SET plan_cache_mode = auto
AS $$
DECLARE
    thread threads;
BEGIN
    LOOP
        SELECT * INTO thread FROM threads WHERE thread_key = key;
        EXIT WHEN NOT FOUND;
        IF ns = 0 AND thread.head_token IN (held, also_held)
            AND coalesce(id, thread.head_id) = thread.head_id
            AND (channels IS NOT NULL OR coalesce(thread.written_id, '') < thread.head_id)
        THEN
            info := json_build_array('thread', thread.partition_key, thread.generation, thread.seq,
                                     thread.tip_id, thread.head_token);
            RETURN NEXT;
            EXIT;
        END IF;

        -- A generic plan would lock every partition.
        SET LOCAL plan_cache_mode = force_custom_plan;
        -- One statement, so one snapshot. It finds nothing if the thread has just moved.
        RETURN QUERY
        WITH here AS (
            SELECT t.generation, t.seq, t.tip_id FROM threads t
            WHERE t.thread_key = key AND t.partition_key = thread.partition_key
        ), header AS (
            SELECT h.* FROM headers h
            WHERE h.thread_key = key AND h.partition_key = thread.partition_key AND h.ns_key = ns
              AND (h.checkpoint_id = id OR (id IS NULL AND h.serves IS NULL))
              AND EXISTS (SELECT FROM here)
            ORDER BY h.checkpoint_id DESC LIMIT 1
        )
        SELECT json_build_array('thread', thread.partition_key, generation, seq, tip_id)::text,
               NULL::bytea
        FROM here
        UNION ALL
        SELECT json_build_array('header', namespace, ns_key, checkpoint_id, parent_id, stamp,
                                group_id, manifest::text, serves)::text, body
        FROM header
        UNION ALL
        SELECT json_build_array('chain', h.group_id, link->0)::text, (
            SELECT string_agg(b.data, '' ORDER BY b.position) FROM blobs b
            WHERE b.thread_key = key AND b.partition_key = thread.partition_key
              AND b.group_id = h.group_id AND b.chain = (link->>0)::integer
              AND b.position < (link->>1)::integer)
        FROM header h, json_each(h.manifest) AS manifest (channel, link)
        WHERE (h.stamp # h.group_id) NOT IN (held, also_held) AND link->>1 <> '0'
          AND (channels IS NULL OR channel = ANY (channels))
        UNION ALL
        SELECT json_build_array('writes', ns, w.checkpoint_id, w.seq)::text, w.data
        FROM writes w
        WHERE w.thread_key = key AND w.partition_key = thread.partition_key AND w.ns_key = ns
          AND w.checkpoint_id = ANY ((
              SELECT ARRAY[checkpoint_id, CASE WHEN predates_v4 THEN parent_id END] FROM header
          )::text[])
          AND channels IS NULL;
        EXIT WHEN FOUND;
    END LOOP;
END
$$
