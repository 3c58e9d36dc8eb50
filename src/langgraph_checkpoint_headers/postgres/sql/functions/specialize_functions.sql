-- Give a partition its own copy of each function in `per_partition/`. `read.sql` says why.
CREATE OR REPLACE FUNCTION specialize_functions(part bigint)
RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT
AS $$
DECLARE
    text_of_copy text;
BEGIN
    FOR text_of_copy IN
        SELECT replace(definition, '{partition}', part::text) FROM partition_functions()
    LOOP
        EXECUTE text_of_copy;
    END LOOP;
END
$$
