-- Delete a thread's rows, and return how many checkpoints, writes and bytes went.
CREATE OR REPLACE FUNCTION delete_rows_{partition}(key uuid)
RETURNS text
LANGUAGE plpgsql
AS $$
DECLARE
    counts text;
BEGIN
    WITH b AS (
        DELETE FROM blobs WHERE thread_key = key AND partition_key = {partition}
        RETURNING 0, 0, octet_length(data)
    ), h AS (
        DELETE FROM headers WHERE thread_key = key AND partition_key = {partition}
        RETURNING (serves IS NULL)::integer, 0, octet_length(body)
    ), t AS (
        DELETE FROM transcripts WHERE thread_key = key AND partition_key = {partition}
        RETURNING 0, 0, coalesce(octet_length(data), 0)
    ), w AS (
        DELETE FROM writes WHERE thread_key = key AND partition_key = {partition}
        RETURNING 0, slots, octet_length(data)
    )
    SELECT json_build_array(coalesce(sum(checkpoints), 0), coalesce(sum(slots), 0),
                            coalesce(sum(bytes), 0)) INTO counts
    FROM (TABLE b UNION ALL TABLE h UNION ALL TABLE t UNION ALL TABLE w)
        AS gone (checkpoints, slots, bytes);
    RETURN counts;
END
$$
