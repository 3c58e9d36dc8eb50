-- These run with the schema as the search path, so none has to quote its name.

-- name: refuse_pasted_script
DO $$ BEGIN
    IF EXISTS (SELECT FROM pg_catalog.pg_locks JOIN pg_catalog.pg_class c ON c.oid = relation
               WHERE pid = pg_backend_pid() AND relname = 'alembic_version') THEN
        RAISE 'This script would commit Alembic''s transaction. {pointer}' USING ERRCODE = 'LG001';
    END IF;
END $$

-- name: save_callers_settings
-- Citus needs the first to alter tables and functions in one transaction. To a plain PostgreSQL,
-- its settings mean nothing.
SELECT set_config('citus.multi_shard_modify_mode', 'sequential', true),
       set_config('checkpoint_headers.callers_settings', json_build_object(
           'search_path', current_setting('search_path'),
           'lock_timeout', current_setting('lock_timeout'),
           'statement_timeout', current_setting('statement_timeout'),
           'check_function_bodies', current_setting('check_function_bodies'),
           'citus.enable_ddl_propagation',
           coalesce(nullif(current_setting('citus.enable_ddl_propagation', true), ''), 'on'),
           'citus.propagate_set_commands',
           coalesce(nullif(current_setting('citus.propagate_set_commands', true), ''), 'none')
       )::text, true)

-- name: restore_callers_settings
SELECT count(set_config(key, value, true))
FROM json_each_text(current_setting('checkpoint_headers.callers_settings')::json)

-- name: require_transaction
-- Outside one, SET LOCAL does nothing, and the tables would be made in another schema.
DO $$ BEGIN
    IF coalesce(current_setting('checkpoint_headers.callers_settings', true), '') = '' THEN
        RAISE 'The saver''s migrations need a transaction. Run them without autocommit.'
            USING ERRCODE = 'LG001';
    END IF;
END $$

-- name: create_schema
-- Not IF NOT EXISTS, which needs the right to create schemas even when this one exists.
DO $$ BEGIN
    IF current_setting('server_encoding') NOT IN ('UTF8', 'SQL_ASCII') THEN
        RAISE 'This database is in %, which cannot hold every id and metadata. Use one made with %.',
            current_setting('server_encoding'), 'CREATE DATABASE ... ENCODING UTF8 TEMPLATE template0'
            USING ERRCODE = 'LG001';
    END IF;
    IF current_schema() IS NOT NULL THEN
        RETURN;
    ELSIF to_regnamespace(current_setting('search_path')) IS NOT NULL THEN
        RAISE 'Schema % is closed to role %. Connect as its owner, or have the owner run: %',
            current_setting('search_path'), quote_ident(current_user),
            format('GRANT USAGE, CREATE ON SCHEMA %s TO %I', current_setting('search_path'), current_user)
            USING ERRCODE = 'LG001';
    ELSIF NOT has_database_privilege(current_database(), 'CREATE') THEN
        RAISE 'Role % may not create a schema in this database. Have the database''s owner run: %',
            quote_ident(current_user),
            format('CREATE SCHEMA %s AUTHORIZATION %I', current_setting('search_path'), current_user)
            USING ERRCODE = 'LG001';
    END IF;
    EXECUTE 'CREATE SCHEMA ' || current_setting('search_path');
END $$

-- name: create_version_table
-- As Alembic makes it.
CREATE TABLE IF NOT EXISTS checkpoint_headers_version (
    version_num varchar(32) NOT NULL,
    CONSTRAINT checkpoint_headers_version_pkc PRIMARY KEY (version_num)
)

-- name: require_revision
-- A script is written without a look at the database.
DO $$
DECLARE
    actual text := coalesce((SELECT version_num FROM checkpoint_headers_version), 'base');
BEGIN
    IF actual <> {start} THEN
        RAISE 'The schema is at revision %, and this script starts from %. Write it again with %.',
            actual, {start}, format('--from %s, or start="%1$s"', actual) USING ERRCODE = 'LG001';
    END IF;
    IF actual <> 'base' AND current_setting('transaction_isolation') <> 'read committed' THEN
        RAISE 'A migration at % would miss what savers have just stored. Run it at READ COMMITTED.',
            upper(current_setting('transaction_isolation')) USING ERRCODE = 'LG001';
    END IF;
END $$

-- name: discard_data
DO $$ BEGIN
    LOCK settings;
    EXECUTE (SELECT 'TRUNCATE ' || string_agg(name, ', ') FROM unnest({data_tables}) name
             WHERE to_regclass(name) IS NOT NULL);
END $$

-- name: partition_functions
CREATE OR REPLACE FUNCTION partition_functions()
RETURNS TABLE (name text, definition text)
LANGUAGE sql IMMUTABLE
AS $rows$ VALUES {rows} $rows$

-- name: record_installation
UPDATE settings SET installed_in = current_schema(), revision = {new_revision}

-- name: names_with_copies
SELECT unnest({shared}) UNION ALL SELECT original || '_' || key
FROM unnest({per_partition}) original, unnest(ARRAY(SELECT partition_key FROM partitions)) key

-- name: our_functions
-- By name, since the schema may hold an application's functions too.
SELECT p.oid::regprocedure AS signature, proname::text AS name, prosecdef AS runs_as_owner,
       proowner::regrole AS owner, p.ctid AS row_version
FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace
WHERE nspname = current_schema() AND proname IN (
    {function_names})

-- name: retire_function
-- A call that has already looked the function up would fail if it were dropped now. Under another
-- name it still serves that call, while every later one, prepared or not, finds its successor.
EXECUTE format('ALTER FUNCTION %s RENAME TO %I', ours.signature, 'retired_by_upgrade_' || ours.name)

-- name: drop_retired_functions
DO $$
DECLARE
    signature regprocedure;
BEGIN
    FOR signature IN
        SELECT p.oid FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace
        WHERE nspname = current_schema() AND starts_with(proname, 'retired_by_upgrade_')
    LOOP
        EXECUTE format('DROP FUNCTION %s', signature);
    END LOOP;
END $$

-- name: replace_functions
-- A function is replaced in place where it can be. One whose row in the catalog is still the same
-- afterwards has other arguments now, or is no longer needed.
DO $replace$
DECLARE
    earlier_versions tid[];
    successor record;
    ours record;
    stray record;
BEGIN
    {hand_over_functions};
    -- Under a name that is new in this revision, a function that exists is the application's.
    earlier_versions := ARRAY(SELECT row_version FROM ({our_functions}) ours
                              WHERE regexp_replace(name, '_[0-9]+$', '') = ANY ({old_names}));
    FOR successor IN SELECT * FROM (VALUES {rows}) texts (name, definition) LOOP
        BEGIN
            EXECUTE successor.definition;
        EXCEPTION WHEN invalid_function_definition THEN
            -- Its result has another type, or one of its arguments another name.
            FOR ours IN {our_functions} AND p.ctid = ANY (earlier_versions)
                        AND proname = successor.name LOOP
                {retire_function};
            END LOOP;
            EXECUTE successor.definition;
        END;
    END LOOP;
    -- The next line runs as the owner, who must be able to call the new functions.
    {hand_over_functions};
    PERFORM specialize_functions(key) FROM unnest(ARRAY(SELECT partition_key FROM partitions)) key;
    FOR ours IN {our_functions} AND p.ctid = ANY (earlier_versions) LOOP
        {retire_function};
    END LOOP;
END $replace$
