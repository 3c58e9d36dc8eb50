-- Copy each reader, `read_*_0`, with a partition's key in the place of 0. A revision that changes
-- a reader calls this again for every row of `partitions`.
CREATE FUNCTION specialize_readers(part bigint)
RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT
AS $$
DECLARE
    reader record;
BEGIN
    FOR reader IN
        SELECT rtrim(proname, '0') || part AS name, prosrc AS body FROM pg_proc
        WHERE proname ~ '^read_[a-z]+_0$'
          AND pronamespace = (SELECT oid FROM pg_namespace WHERE nspname = current_schema())
    LOOP
        EXECUTE format(
            'CREATE OR REPLACE FUNCTION %I(key uuid, ns bigint, id text, request jsonb)'
            ' RETURNS TABLE (info text, data bytea) LANGUAGE plpgsql AS %L',
            reader.name, replace(reader.body, 'partition_key = 0', 'partition_key = ' || part));
    END LOOP;
END
$$
