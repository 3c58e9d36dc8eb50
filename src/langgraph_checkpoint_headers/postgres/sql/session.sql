-- name: transaction_settings
-- The plans must see their arguments, to prune partitions and to hash long arrays. The timeout
-- frees a thread's lock when its holder has vanished behind a half-open socket.
SET LOCAL plan_cache_mode = force_custom_plan;
SET LOCAL jit = off;
SET LOCAL idle_in_transaction_session_timeout = '20s'

-- name: begin
BEGIN ISOLATION LEVEL READ COMMITTED;
{transaction_settings}

-- name: saver
{revision}, {schema_name}

-- name: begin_checked
{begin};
SELECT {schema}.check_fit({saver})

-- name: begin_read_only
-- It holds no lock, so only one snapshot keeps a thread the same from statement to statement.
BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY;
{transaction_settings};
SELECT {schema}.check_fit({saver})

-- name: find_table
SELECT FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
WHERE n.nspname = $schema::text AND c.relname = $table::text

-- name: read_revision
-- Through JSON, since revision 0001 lacks that column.
SELECT version_num, oldest_saver, to_jsonb(settings)->>'installed_in' AS installed_in
FROM {schema}.checkpoint_headers_version, {schema}.settings

-- name: drop_schema
DROP SCHEMA {schema} CASCADE

-- name: check_fit
-- The body of the function of this name. `read` and `write` include it, since to call the function
-- would take a fifth of a small read's time.
PERFORM FROM settings
WHERE oldest_saver <= saver AND saver <= revision
  AND current_schema() = of_schema AND installed_in = of_schema;
IF NOT FOUND THEN
    RAISE 'Schema "%" does not fit this saver.', of_schema USING ERRCODE = 'LG001';
END IF
