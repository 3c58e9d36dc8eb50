-- Bring a locked thread's row up to date, after its rows were changed by other means than `write`.
-- With `ends_runs`, the runs under way on it are refused from now on. `trimmed` is null, or if
-- history was removed the DeltaChannels that were seen in it. Whoever has written rows anew gives
-- `newest_chain`, which also tells a downgrade that revision 0001 could no longer read them.
CREATE OR REPLACE FUNCTION refresh_thread(
    key uuid, part bigint, ends_runs boolean, trimmed text[], newest_chain integer
)
RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT SET plan_cache_mode = force_custom_plan
AS $$
DECLARE
    head record;
    written text;
    halted text;
    new_status text;
    fresh bigint := new_token();
BEGIN
    SELECT checkpoint_id AS id, has_work, predates_v4 INTO head FROM headers
    WHERE thread_key = key AND partition_key = part AND ns_key = 0 AND serves IS NULL
    ORDER BY checkpoint_id DESC LIMIT 1;
    SELECT max(checkpoint_id), max(checkpoint_id) FILTER (WHERE outcome & 6 <> 0)
    INTO written, halted FROM writes
    WHERE thread_key = key AND partition_key = part AND ns_key = 0;
    new_status := CASE WHEN halted >= head.id OR head.predates_v4 THEN head_status(key, part, head.id)
                       ELSE status_of(false, false, head.has_work) END;
    UPDATE threads SET
        token = fresh, generation = CASE WHEN ends_runs THEN fresh ELSE generation END,
        head_id = head.id, head_has_work = coalesce(head.has_work, false),
        written_id = written, halted_id = halted, status = new_status,
        last_chain = greatest(last_chain, newest_chain), recent = NULL,
        trimmed_channels = CASE WHEN trimmed IS NULL THEN trimmed_channels
                                ELSE ARRAY(SELECT DISTINCT unnest(trimmed_channels || trimmed)) END
    WHERE thread_key = key;
END
$$
