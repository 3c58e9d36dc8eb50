-- The status of a thread whose latest root checkpoint is `id`. `pending_writes.py` names the bits
-- of an outcome: 1 output, 2 interrupt, 4 error, 8 sends.
CREATE OR REPLACE FUNCTION head_status(key uuid, part bigint, id text)
RETURNS text
LANGUAGE plpgsql SET search_path FROM CURRENT SET plan_cache_mode = force_custom_plan
AS $$
DECLARE
    head headers := find_header(key, part, 0, id);
    has_question boolean;
    has_failure boolean;
BEGIN
    -- A question waits until its task has output, whatever errors came after it.
    SELECT bool_or(outcomes & 3 = 2), bool_or(failed_at = last_at) INTO has_question, has_failure
    FROM (
        SELECT bit_or(outcome) AS outcomes, max(seq) AS last_at,
               max(seq) FILTER (WHERE outcome & 4 = 4) AS failed_at
        FROM writes
        WHERE thread_key = key AND partition_key = part AND ns_key = 0 AND checkpoint_id = id
          AND outcome & 7 <> 0
        GROUP BY task_key
    ) tasks;
    -- Before format 4, a checkpoint's sends are its parent's writes.
    IF head.predates_v4 AND NOT head.has_work THEN
        PERFORM 1 FROM writes
        WHERE thread_key = key AND partition_key = part AND ns_key = 0
          AND checkpoint_id = head.parent_id AND outcome & 8 = 8;
        head.has_work := FOUND;
    END IF;
    RETURN status_of(has_question, has_failure, head.has_work);
END
$$
