-- What stands where a batch's rows would go: the batch 'itself', a 'part' of it, the 'blob' of a
-- fork or a race, the 'header' of an earlier put of the same id, or nothing.
CREATE OR REPLACE FUNCTION find_obstacle(key uuid, part bigint, new_blobs jsonb, puts jsonb, new_writes jsonb)
RETURNS text
LANGUAGE plpgsql SET search_path FROM CURRENT SET plan_cache_mode = force_custom_plan SET jit = off
AS $$
DECLARE
    calls integer := coalesce(jsonb_array_length(puts), 0)
                     + coalesce(jsonb_array_length(new_writes), 0);
    same_ids integer;
    own_puts integer;
    own_writes integer := 0;
BEGIN
    SELECT count(*), count(*) FILTER (WHERE stamp = (put->'stamp')::bigint) INTO same_ids, own_puts
    FROM jsonb_array_elements(puts) put, LATERAL (
        SELECT stamp FROM headers
        WHERE thread_key = key AND partition_key = part AND ns_key = (put->'ns_key')::bigint
          AND checkpoint_id = put->>'id'
        LIMIT 1
    ) stored;
    IF new_writes IS NOT NULL THEN
        SELECT count(*) INTO own_writes
        FROM jsonb_array_elements(new_writes) call, LATERAL (
            SELECT FROM writes
            WHERE thread_key = key AND partition_key = part AND ns_key = (call->'ns_key')::bigint
              AND checkpoint_id = call->>'id' AND call_id = (call->'call_id')::bigint
            LIMIT 1
        ) stored;
    END IF;
    IF own_puts + own_writes > 0 THEN
        RETURN CASE WHEN own_puts + own_writes = calls THEN 'itself' ELSE 'part' END;
    END IF;
    PERFORM FROM jsonb_array_elements(new_blobs) blob, LATERAL (
        SELECT FROM blobs
        WHERE thread_key = key AND partition_key = part AND group_id = (blob->0)::bigint
          AND chain = (blob->1)::integer AND position = (blob->2)::integer
        LIMIT 1
    ) stored;
    RETURN CASE WHEN FOUND THEN 'blob' WHEN same_ids > 0 THEN 'header' END;
END
$$
