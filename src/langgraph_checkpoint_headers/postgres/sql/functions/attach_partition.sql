-- Give one table a partition, if it lacks it. This runs as the schema's owner, so that
-- maintenance needs no DDL rights of its own.
CREATE OR REPLACE FUNCTION attach_partition(parent text, part bigint)
RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT
AS $$
DECLARE
    child text := parent || '_' || part;
    backup_roles text;
BEGIN
    {require_own_schema};
    IF (parent IN ('blobs', 'headers', 'transcripts', 'writes') AND part >= 0) IS NOT TRUE THEN
        RAISE 'The saver has no partitioned table %, or no key %.', quote_nullable(parent), part;
    END IF;
    SET LOCAL lock_timeout = '3s';
    -- ATTACH needs this lock too. Taken first, it makes concurrent callers take turns.
    EXECUTE format('LOCK ONLY %I IN SHARE UPDATE EXCLUSIVE MODE', parent);
    -- Any other table of that name makes the CREATE fail, and is never taken for a partition.
    PERFORM FROM pg_inherits JOIN pg_class c ON c.oid = inhrelid
    WHERE inhparent = parent::regclass AND relname = child;
    IF NOT FOUND THEN
        -- Not PARTITION OF, which waits for a running pg_dump and stalls writers meanwhile.
        -- A row that fits a page stays in it, where it is read with no second look-up.
        EXECUTE format('CREATE TABLE %I (LIKE %I INCLUDING ALL)', child, parent)
            || CASE WHEN parent = 'headers' THEN '' ELSE ' WITH (toast_tuple_target = 8160)' END;
        EXECUTE format('ALTER TABLE %I ATTACH PARTITION %I FOR VALUES FROM (%s) TO (%s)',
                       parent, child, part, part + 1);
        backup_roles := {backup_roles};
        IF backup_roles IS NOT NULL THEN
            EXECUTE format('GRANT SELECT ON %I TO %s', child, backup_roles);
        END IF;
    END IF;
END
$$
