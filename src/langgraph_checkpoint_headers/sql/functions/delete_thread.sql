-- Delete a thread, or with `idle_since` only if it has been idle since then and has one of
-- `statuses`. Returns null, or how many checkpoints, writes and bytes went.
CREATE OR REPLACE FUNCTION delete_thread(key uuid, idle_since timestamptz, statuses text[])
RETURNS text
LANGUAGE plpgsql SET search_path FROM CURRENT SET enable_seqscan = off SET jit = off
    SET plan_cache_mode = auto
AS $$
DECLARE
    part bigint;
    counts text;
BEGIN
    -- This takes the lock. Only the next statement sees all that was written before it.
    DELETE FROM threads
    WHERE thread_key = key
      AND (idle_since IS NULL OR (updated_at < idle_since AND status = ANY (statuses)))
    RETURNING partition_key INTO part;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    EXECUTE format('SELECT %I($1)', 'delete_rows_' || part) INTO counts USING key;
    RETURN counts;
END
$$
