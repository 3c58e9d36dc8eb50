-- How a change to the schema gets its locks. `migrations/waiting.py` puts these together. They run
-- with the schema as the search path, as those of `installing.sql` do.

-- name: listed_tables
-- Those that exist at this revision, in the order in which savers lock them.
SELECT to_regclass(name) FROM unnest({tables}) WITH ORDINALITY listed (name, place)
WHERE to_regclass(name) IS NOT NULL ORDER BY place

-- name: listed_partitions
SELECT inhrelid::regclass FROM pg_inherits WHERE inhparent IN ({listed_tables})

-- name: locks_of_others
-- On our tables, and the migration lock. A serializable transaction's locks block nobody.
FROM pg_locks
WHERE granted AND pid IS DISTINCT FROM pg_backend_pid() AND mode <> 'SIReadLock'
  AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
  AND (relation IN (({listed_tables}) UNION ALL {listed_partitions})
       OR locktype = 'advisory' AND (classid::bigint << 32 | objid::bigint) = {migration_lock})

-- name: set_lock_timeout
-- To the variable `milliseconds`. Citus is told to pass this setting, and no other, to its workers.
PERFORM set_config('citus.propagate_set_commands', 'local', true);
EXECUTE format('SET LOCAL lock_timeout = %s', milliseconds);
PERFORM set_config('citus.propagate_set_commands', 'none', true)

-- name: attempt
-- Runs the steps, or undoes them and raises LG002 with the transactions that were in their way.
DECLARE
    earlier text[] := ARRAY(SELECT virtualtransaction {locks_of_others});
    -- For locks that hold up no saver. Autovacuum gives way to whoever has waited this long.
    milliseconds integer := 1000 + 1000 * extract(epoch FROM current_setting('deadlock_timeout')::interval);
BEGIN
    {set_lock_timeout};
{steps}
EXCEPTION WHEN lock_not_available OR deadlock_detected OR internal_error THEN
    -- Citus has no code of its own for a lock timeout on a worker.
    IF SQLSTATE = 'XX000' AND SQLERRM NOT LIKE '%as essential%' THEN
        RAISE;
    END IF;
    PERFORM pg_stat_clear_snapshot();
    -- Names are quoted as JSON, which escapes what a terminal would obey. No query is shown, since
    -- it may hold users' text.
    RAISE USING ERRCODE = 'LG002', MESSAGE = coalesce((
        SELECT string_agg(coalesce('process ' || pid || ' (' || concat_ws(', ',
                   nullif(backend_type, 'client backend'),
                   'application ' || to_json(nullif(application_name, '')),
                   'role ' || to_json(usename),
                   'in a transaction since ' || date_trunc('second', xact_start)
               ) || ')', 'a prepared transaction'), ' and ' ORDER BY pid)
        FROM (SELECT DISTINCT pid {locks_of_others} AND virtualtransaction = ANY (earlier)) holders
        LEFT JOIN pg_stat_activity USING (pid)
    ), 'the transactions that use the tables');
END

-- name: attempt_until_timeout
-- For a script, which has no client to try again.
DECLARE
    gives_up_at timestamptz := clock_timestamp() + make_interval(secs => {timeout});
    reported text;
BEGIN
    LOOP
        BEGIN
            EXECUTE {one_attempt};
            RETURN;
        EXCEPTION WHEN SQLSTATE 'LG002' THEN
            IF clock_timestamp() >= gives_up_at THEN
                RAISE USING ERRCODE = 'LG001', MESSAGE = format({gave_up}, SQLERRM);
            ELSIF SQLERRM IS DISTINCT FROM reported THEN
                RAISE WARNING USING MESSAGE = format({waiting}, SQLERRM);
                reported := SQLERRM;
            END IF;
        END;
        PERFORM pg_sleep({pause});
    END LOOP;
END

-- name: see_other_migrations
-- A session notices another's changes to the catalogs only when it locks a table that it had not
-- locked yet. The migration lock does not count as one.
SELECT FROM pg_catalog.pg_cast LIMIT 0

-- name: refuse_long_transactions
-- Behind a transaction that has lasted half a second, such as a dump, asking for the tables would
-- most likely hold savers up for nothing. Vacuum is left to the next statement.
DO $$
DECLARE
    lasting text[] := ARRAY(SELECT virtualtransaction {locks_of_others}
                            AND mode <> 'ShareUpdateExclusiveLock');
BEGIN
    FOR look IN 1..10 LOOP
        EXIT WHEN lasting = '{}';
        PERFORM pg_sleep(0.05);
        lasting := ARRAY(SELECT virtualtransaction {locks_of_others}
                         AND virtualtransaction = ANY (lasting));
    END LOOP;
    IF lasting <> '{}' THEN
        RAISE lock_not_available;
    END IF;
END $$

-- name: hold_up_maintenance
-- Savers go on. No partition is made or dropped from here on, and no vacuum is in the way.
DO $$
DECLARE
    listed regclass;
BEGIN
    FOR listed IN {listed_tables} LOOP
        EXECUTE format('LOCK ONLY %s IN SHARE UPDATE EXCLUSIVE MODE', listed);
    END LOOP;
END $$

-- name: lock_out_savers
-- Savers queue behind each of these requests, so all of them together may wait 100 ms.
DECLARE
    gives_up_at timestamptz := clock_timestamp() + interval '100 ms';
    milliseconds integer;
    listed regclass;
BEGIN
    FOR listed IN {listed_tables} LOOP
        milliseconds := greatest(1, 1000 * extract(epoch FROM gives_up_at - clock_timestamp()));
        {set_lock_timeout};
        EXECUTE format('LOCK ONLY %s', listed);
    END LOOP;
END

-- name: hold_up_savers
DO $$ {lock_out_savers} $$
