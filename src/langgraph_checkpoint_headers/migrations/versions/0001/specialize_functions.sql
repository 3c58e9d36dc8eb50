-- Copy each of `read_*_0` and `delete_rows_0`, with a partition's key in the place of 0. A revision
-- that changes one of them calls this again for every row of `partitions`.
CREATE FUNCTION specialize_functions(part bigint)
RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT
AS $$
DECLARE
    original record;
BEGIN
    FOR original IN
        SELECT oid, proname, prosrc FROM pg_proc
        WHERE proname ~ '^(read_[a-z]+|delete_rows)_0$'
          AND pronamespace = (SELECT oid FROM pg_namespace WHERE nspname = current_schema())
    LOOP
        EXECUTE format('CREATE OR REPLACE FUNCTION %I(%s) RETURNS %s LANGUAGE plpgsql AS %L',
                       rtrim(original.proname, '0') || part,
                       pg_get_function_arguments(original.oid),
                       pg_get_function_result(original.oid),
                       replace(original.prosrc, 'partition_key = 0', 'partition_key = ' || part));
    END LOOP;
END
$$
