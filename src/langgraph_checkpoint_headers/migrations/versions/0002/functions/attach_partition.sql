-- Give one table a partition, if it lacks it. This runs as the schema's owner, so that
-- maintenance needs no DDL rights of its own.
CREATE OR REPLACE FUNCTION attach_partition(parent text, part bigint)
RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT
AS $$
DECLARE
    child text := parent || '_' || part;
BEGIN
    ASSERT parent IN ('blobs', 'headers', 'transcripts', 'writes');
    SET LOCAL lock_timeout = '3s';
    -- ATTACH needs this lock too. Taken first, it makes concurrent callers take turns.
    EXECUTE format('LOCK ONLY %I IN SHARE UPDATE EXCLUSIVE MODE', parent);
    PERFORM FROM pg_class WHERE relname = child AND relnamespace = (
        SELECT oid FROM pg_namespace WHERE nspname = current_schema());
    IF NOT FOUND THEN
        -- Not PARTITION OF, which waits for a running pg_dump and stalls writers meanwhile.
        -- A row that fits a page stays in it, where it is read with no second look-up.
        EXECUTE format('CREATE TABLE %I (LIKE %I INCLUDING ALL)', child, parent)
            || CASE WHEN parent = 'headers' THEN '' ELSE ' WITH (toast_tuple_target = 8160)' END;
        EXECUTE format('ALTER TABLE %I ATTACH PARTITION %I FOR VALUES FROM (%s) TO (%s)',
                       parent, child, part, part + 1);
    END IF;
END
$$
