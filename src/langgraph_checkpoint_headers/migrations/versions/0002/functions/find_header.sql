-- Look-ups in partitioned tables are planned on every call, here and in the other functions:
-- a generic plan would lock every partition.
CREATE OR REPLACE FUNCTION find_header(key uuid, part bigint, ns bigint, id text)
RETURNS headers
LANGUAGE plpgsql SET search_path FROM CURRENT SET plan_cache_mode = force_custom_plan
AS $$
DECLARE
    header headers;
BEGIN
    SELECT * INTO header FROM headers
    WHERE thread_key = key AND partition_key = part AND ns_key = ns AND checkpoint_id = id;
    RETURN header;
END
$$
