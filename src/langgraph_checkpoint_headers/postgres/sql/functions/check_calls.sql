-- Why a batch cannot be stored in this locked thread, or null if it can. A batch from a run has
-- at most one put for each namespace, so none of its puts depends on another.
CREATE OR REPLACE FUNCTION check_calls(thread threads, puts jsonb, pending_writes jsonb)
RETURNS text
LANGUAGE plpgsql SET search_path FROM CURRENT
AS $$
DECLARE
    call jsonb;
    is_reborn boolean;
    refusal text;
BEGIN
    FOR call IN
        SELECT value FROM jsonb_array_elements(coalesce(puts || pending_writes, puts, pending_writes))
        ORDER BY value->'place'
    LOOP
        is_reborn := (call->'generation')::bigint <> thread.generation;
        refusal := CASE
            WHEN call ? 'run' AND (is_reborn OR (
                thread.writer IS DISTINCT FROM (call->'run')::bigint
                AND thread.seq <> (call->'seen_seq')::bigint)) THEN 'conflict'
            WHEN NOT call->'tips' ? coalesce(thread.tip_id, '') THEN 'conflict'
            -- The delete may have taken writes that a DeltaChannel is rebuilt from.
            WHEN is_reborn AND call ? 'counted' THEN 'parent_removed'
            WHEN (call->'parent_epoch')::bigint IS DISTINCT FROM thread.epoch
                AND (call ? 'parent_was_missing'
                     OR call ? 'parent_id' AND call ?| ARRAY['parent_stamp', 'unvalued'])
            THEN check_parent(thread.thread_key, thread.partition_key, (call->'ns_key')::bigint,
                              call, thread.trimmed_channels)
        END;
        IF refusal IS NULL AND call ? 'transcripts' THEN
            refusal := check_transcripts(thread.thread_key, thread.partition_key,
                                         (call->'ns_key')::bigint, call);
        END IF;
        EXIT WHEN refusal IS NOT NULL;
        thread.seq := thread.seq + 1;
        thread.writer := call->'run';
    END LOOP;
    RETURN refusal;
END
$$
