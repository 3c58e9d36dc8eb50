-- Give a partition its own copy of each function in `per_partition/`. `read.sql` says why.
CREATE OR REPLACE FUNCTION specialize_functions(part bigint)
RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT
AS $$
DECLARE
    original record;
    readers text;
BEGIN
    {require_own_schema};
    -- A migration takes this lock too, so the texts cannot be replaced while they are copied.
    LOCK ONLY blobs IN SHARE UPDATE EXCLUSIVE MODE;
    readers := {readers};
    FOR original IN SELECT * FROM partition_functions() LOOP
        EXECUTE replace(original.definition, '{partition}', part::text);
        -- In some databases, PUBLIC may not call a new function.
        EXECUTE format('GRANT EXECUTE ON FUNCTION %I TO %s', original.name || '_' || part, readers);
    END LOOP;
END
$$
