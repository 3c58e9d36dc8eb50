-- Drop a closed partition from every table, unless a thread lives there. Says whether it is gone.
CREATE OR REPLACE FUNCTION drop_partition(part bigint)
RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT
AS $$
DECLARE
    -- In the order in which writers lock them.
    parents text[] := ARRAY['blobs', 'headers', 'transcripts', 'writes'];
    parent text;
    specialized text;
BEGIN
    {require_own_schema};
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        RAISE 'Drop a partition at READ COMMITTED. An older snapshot could miss a thread in it.';
    END IF;
    -- Long enough to outwait autovacuum. Writers are not in the way of these locks.
    SET LOCAL lock_timeout = '3s';
    PERFORM FROM partitions WHERE partition_key = part AND NOT is_open FOR UPDATE;
    IF NOT FOUND THEN
        IF EXISTS (SELECT 1 FROM partitions WHERE partition_key = part) THEN
            RETURN false;
        END IF;
        -- Logical replication takes the row away, and leaves the tables.
        PERFORM FROM pg_inherits JOIN pg_class c ON c.oid = inhrelid
        WHERE inhparent = 'blobs'::regclass AND relname = 'blobs_' || part;
        IF NOT FOUND THEN
            RETURN true;
        END IF;
    END IF;
    FOREACH parent IN ARRAY parents LOOP
        EXECUTE format('LOCK %I IN SHARE UPDATE EXCLUSIVE MODE', parent || '_' || part);
        -- The caller may write `partitions`, so a row there does not prove that the table is ours.
        PERFORM FROM pg_inherits
        WHERE inhparent = parent::regclass AND inhrelid = quote_ident(parent || '_' || part)::regclass;
        IF NOT FOUND THEN
            RAISE 'Table %_% is not a partition of %, so nothing was dropped.', parent, part, parent;
        END IF;
    END LOOP;
    -- Every reader and writer queues behind these.
    SET LOCAL lock_timeout = '100ms';
    FOREACH parent IN ARRAY parents LOOP
        EXECUTE format('LOCK ONLY %I IN ACCESS EXCLUSIVE MODE', parent);
    END LOOP;
    PERFORM FROM threads WHERE partition_key = part LIMIT 1;
    IF FOUND THEN
        RETURN false;
    END IF;
    FOREACH parent IN ARRAY parents LOOP
        EXECUTE format('DROP TABLE %I', parent || '_' || part);
    END LOOP;
    FOR specialized IN SELECT name || '_' || part FROM partition_functions() LOOP
        EXECUTE format('DROP FUNCTION %I', specialized);
    END LOOP;
    DELETE FROM partitions WHERE partition_key = part;
    RETURN true;
END
$$
