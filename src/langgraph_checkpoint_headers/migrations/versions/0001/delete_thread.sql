-- Delete a thread, or with `idle_since` only if it has been idle since then and has one of
-- `statuses`. Returns null, or how many checkpoints, writes and bytes went.
CREATE FUNCTION delete_thread(key uuid, idle_since timestamptz, statuses text[])
RETURNS text
LANGUAGE plpgsql SET search_path FROM CURRENT SET plan_cache_mode = force_custom_plan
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
    WITH b AS (
        DELETE FROM blobs WHERE thread_key = key AND partition_key = part
        RETURNING 0, 0, octet_length(data)
    ), h AS (
        DELETE FROM headers WHERE thread_key = key AND partition_key = part
        RETURNING (serves IS NULL)::integer, 0, octet_length(body)
    ), t AS (
        DELETE FROM transcripts WHERE thread_key = key AND partition_key = part
        RETURNING 0, 0, coalesce(octet_length(data), 0)
    ), w AS (
        DELETE FROM writes WHERE thread_key = key AND partition_key = part
        RETURNING 0, slots, octet_length(data)
    )
    SELECT json_build_array(coalesce(sum(checkpoints), 0), coalesce(sum(slots), 0),
                            coalesce(sum(bytes), 0)) INTO counts
    FROM (TABLE b UNION ALL TABLE h UNION ALL TABLE t UNION ALL TABLE w)
        AS gone (checkpoints, slots, bytes);
    RETURN counts;
END
$$
