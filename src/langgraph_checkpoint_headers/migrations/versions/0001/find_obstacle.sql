-- What stands where a batch's rows would go: the batch 'itself', the 'blob' of a fork or a race,
-- the 'header' of an earlier put of the same id, or nothing.
CREATE FUNCTION find_obstacle(key uuid, part bigint, new_blobs jsonb, puts jsonb, new_writes jsonb)
RETURNS text
LANGUAGE plpgsql SET search_path FROM CURRENT SET plan_cache_mode = force_custom_plan SET jit = off
AS $$
DECLARE
    is_itself boolean;
BEGIN
    SELECT bool_or(stamp = (put->'stamp')::bigint) INTO is_itself
    FROM jsonb_array_elements(puts) put, LATERAL (
        SELECT stamp FROM headers
        WHERE thread_key = key AND partition_key = part AND ns_key = (put->'ns_key')::bigint
          AND checkpoint_id = put->>'id'
        LIMIT 1
    ) stored;
    PERFORM FROM jsonb_array_elements(new_writes) call, LATERAL (
        SELECT FROM writes
        WHERE thread_key = key AND partition_key = part AND ns_key = (call->'ns_key')::bigint
          AND checkpoint_id = call->>'id' AND call_id = (call->'call_id')::bigint
        LIMIT 1
    ) stored;
    IF is_itself OR FOUND THEN
        RETURN 'itself';
    END IF;
    PERFORM FROM jsonb_array_elements(new_blobs) blob, LATERAL (
        SELECT FROM blobs
        WHERE thread_key = key AND partition_key = part AND group_id = (blob->0)::bigint
          AND chain = (blob->1)::integer AND position = (blob->2)::integer
        LIMIT 1
    ) stored;
    RETURN CASE WHEN FOUND THEN 'blob' WHEN is_itself IS NOT NULL THEN 'header' END;
END
$$
