-- Delete the headers with these stamps, because second puts of their ids take their place.
CREATE OR REPLACE FUNCTION remove_headers(key uuid, part bigint, stamps jsonb)
RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT SET plan_cache_mode = force_custom_plan
AS $$
BEGIN
    DELETE FROM headers WHERE thread_key = key AND partition_key = part
      AND stamp = ANY (ARRAY(SELECT jsonb_array_elements(stamps)::bigint));
END
$$
