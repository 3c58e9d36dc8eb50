-- Read from one thread with the reader `what`. Each row says what it is in `info`.
--
-- A plan that is cached for any partition locks them all, and one that is not cached costs more
-- than the read. So each partition has its own copy of each reader: see `specialize_functions`.
-- They test a thread's partition with IS TRUE, or a plan might look for it by that index.
CREATE OR REPLACE FUNCTION read(key uuid, what text, ns bigint, id text, request jsonb)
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
        -- The caller holds the latest checkpoint, and it has no pending writes to send.
        IF ns = 0 AND request->'held' @> to_jsonb(thread.head_token)
            AND coalesce(id, thread.head_id) = thread.head_id
            AND (request ? 'channels' OR coalesce(thread.written_id, '') < thread.head_id)
        THEN
            info := json_build_array('thread', thread.generation, thread.epoch, thread.seq,
                                     thread.tip_id, thread.head_token);
            RETURN NEXT;
            EXIT;
        END IF;
        RETURN QUERY EXECUTE format('SELECT * FROM %I($1, $2, $3, $4)',
                                    'read_' || what || '_' || thread.partition_key)
        USING key, ns, id, request;
        -- A reader is one statement, so one snapshot. It finds nothing if the thread has moved.
        EXIT WHEN FOUND;
    END LOOP;
END
$$
