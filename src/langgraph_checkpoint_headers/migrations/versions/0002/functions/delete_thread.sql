-- Delete a thread, or with `idle_since` only if it has been idle since then, has one of
-- `statuses` and is not pinned. Returns null, or how many checkpoints, writes and bytes went.
CREATE OR REPLACE FUNCTION delete_thread(
    key uuid, idle_since timestamptz, statuses text[], saver text, of_schema text
)
RETURNS text
LANGUAGE plpgsql SET search_path FROM CURRENT SET enable_seqscan = off SET jit = off
    SET plan_cache_mode = auto
AS $$
DECLARE
    part bigint;
    calls bigint;
    head text;
    moment timestamptz := now();
    removed_head bytea;
    counts text;
BEGIN
    PERFORM check_fit(saver, of_schema);
    -- This takes the lock. Only the next statement sees all that was written before it.
    DELETE FROM threads
    WHERE thread_key = key
      AND (idle_since IS NULL
           OR (updated_at < idle_since AND NOT pinned
               AND NOT (claim IS NOT NULL AND claimed_until > now()) AND CASE WHEN claim IS NOT NULL AND (status IN ('pending', 'error') OR status = 'interrupted' AND is_answered)
     THEN 'abandoned' ELSE status END = ANY (statuses)))
    RETURNING partition_key, seq, head_id INTO part, calls, head;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    -- If the official saver has the thread too, it must not come back from there. A row that
    -- was made only to be locked has had no calls, and is no thread.
    IF calls > 0 AND idle_since IS NULL THEN
        removed_head := substr(sha256(convert_to(head, 'UTF8')), 1, 16);
        UPDATE shared_threads SET deleted_at = moment, head_hash = removed_head
        WHERE thread_key = key;
    ELSIF calls > 0 THEN
        UPDATE shared_threads SET expired_before = greatest(expired_before, idle_since)
        WHERE thread_key = key;
    END IF;
    EXECUTE format('SELECT %I($1)', 'delete_rows_' || part) INTO counts USING key;
    RETURN counts;
END
$$
