-- A second put replaces the first. Delete the headers that `puts` replace, and return `puts` with
-- what they inherit: the time of the first put and, if put under their own config, its parent.
CREATE OR REPLACE FUNCTION remove_replaced(key uuid, part bigint, puts jsonb)
RETURNS jsonb
LANGUAGE plpgsql SET search_path FROM CURRENT SET plan_cache_mode = force_custom_plan
AS $$
DECLARE
    put jsonb;
    first_put timestamptz;
    parent text;
    heirs jsonb[];
BEGIN
    FOR put IN SELECT jsonb_array_elements(puts) LOOP
        DELETE FROM headers
        WHERE thread_key = key AND partition_key = part AND ns_key = (put->'ns_key')::bigint
          AND checkpoint_id = put->>'id'
        RETURNING created_at, parent_id INTO first_put, parent;
        IF FOUND AND put->>'parent_id' = put->>'id' THEN
            put := put || jsonb_build_object('parent_id', parent);
        END IF;
        heirs := heirs || (put || jsonb_build_object('first_put', first_put));
    END LOOP;
    RETURN to_jsonb(heirs);
END
$$
