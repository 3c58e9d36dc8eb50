-- name: has_citus
SELECT FROM pg_catalog.pg_extension WHERE extname = 'citus'

-- name: distributed_tables
SELECT relname::text
FROM pg_catalog.pg_dist_partition JOIN pg_catalog.pg_class c ON c.oid = logicalrelid
JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
WHERE n.nspname = $1::text AND relname = 'threads' AND partmethod = 'h'

-- name: reference_table
SELECT create_reference_table(format('%I.%I', $1::text, $2::text))

-- name: distribute_table
SELECT create_distributed_table(
    format('%I.%I', $1::text, $2::text), 'thread_key',
    colocate_with => CASE WHEN $2 = 'threads' THEN 'none' ELSE format('%I.threads', $1) END)

-- name: functions_named
FROM pg_catalog.pg_proc p JOIN pg_catalog.pg_namespace n ON n.oid = p.pronamespace
WHERE n.nspname = $1::text AND proname ~ ('^(' || $2::text || ')$')

-- name: copy_functions
SELECT create_distributed_function(p.oid) {functions_named}

-- name: delegate_functions
-- A call then runs whole on the node that has its thread.
SELECT create_distributed_function(p.oid, '$1', colocate_with => format('%I.threads', $1::text))
{functions_named}

-- name: drop_local_rows
SELECT truncate_local_data_after_distributing_table(format('%I.%I', $1::text, $2::text))
