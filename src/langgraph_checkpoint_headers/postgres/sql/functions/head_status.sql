-- The status of a thread whose latest root checkpoint is `id`.
CREATE OR REPLACE FUNCTION head_status(key uuid, part bigint, id text)
RETURNS text
LANGUAGE plpgsql SET search_path FROM CURRENT SET plan_cache_mode = force_custom_plan
AS $$
DECLARE
    head headers := find_header(key, part, 0, id);
    waiting boolean;
    failed boolean;
BEGIN
    -- A task's last interrupt, error or output says how it stands.
    SELECT bool_or(outcome & 3 = 2), bool_or(outcome & 4 = 4) INTO waiting, failed
    FROM (
        SELECT DISTINCT ON (task_key) outcome FROM writes
        WHERE thread_key = key AND partition_key = part AND ns_key = 0 AND checkpoint_id = id
          AND outcome <> 0
        ORDER BY task_key, seq DESC
    ) tasks;
    IF head.predates_v4 AND NOT head.has_work THEN
        PERFORM 1 FROM writes
        WHERE thread_key = key AND partition_key = part AND ns_key = 0
          AND checkpoint_id = head.parent_id AND outcome & 8 = 8;
        head.has_work := FOUND;
    END IF;
    RETURN CASE WHEN waiting THEN 'interrupted' WHEN failed THEN 'error'
                WHEN head.has_work THEN 'pending' ELSE 'done' END;
END
$$
