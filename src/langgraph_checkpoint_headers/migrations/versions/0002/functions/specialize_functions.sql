-- Give a partition its own copy of each function in `per_partition/`. `read.sql` says why.
CREATE OR REPLACE FUNCTION specialize_functions(part bigint)
RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT
AS $$
DECLARE
    original record;
BEGIN
    -- A migration locks this table, so the texts cannot be replaced while they are copied.
    PERFORM FROM settings;
    FOR original IN SELECT * FROM partition_functions() LOOP
        EXECUTE replace(original.definition, '{partition}', part::text);
        -- In some databases, PUBLIC may not call a new function.
        EXECUTE format('GRANT EXECUTE ON FUNCTION %I TO %s', original.name || '_' || part, (SELECT string_agg(role, ', ') FROM (SELECT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS role,
       array_agg(privilege_type) AS rights
FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner)))
WHERE pg_class.oid = 'blobs'::regclass GROUP BY grantee) given WHERE 'SELECT' = ANY (rights)));
    END LOOP;
END
$$
