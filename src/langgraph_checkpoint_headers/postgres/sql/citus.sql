-- name: has_citus
SELECT FROM pg_catalog.pg_extension WHERE extname = 'citus'

-- name: distributed_tables
SELECT relname::text
FROM pg_catalog.pg_dist_partition JOIN pg_catalog.pg_class c ON c.oid = logicalrelid
JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
WHERE n.nspname = $schema::text AND relname = 'threads' AND partmethod = 'h'

-- The rest run with the schema as the search path, as those of `installing.sql` do.

-- name: find_out_if_distributed
-- In two steps, since a plain PostgreSQL lacks that table.
IF to_regclass('pg_catalog.pg_dist_partition') IS NOT NULL THEN
    is_distributed := EXISTS (SELECT FROM pg_dist_partition
                              WHERE logicalrelid = to_regclass('threads') AND partmethod = 'h');
END IF;

-- name: propagate_if_distributed
-- Until then the workers need nothing, and Citus would pass the schema's name on unquoted.
DO $$
DECLARE
    is_distributed boolean := false;
BEGIN
    {find_out_if_distributed}
    PERFORM set_config('citus.enable_ddl_propagation', is_distributed::text, true);
END $$

-- name: spread_tables
-- Distribute each table that is still local.
DECLARE
    listed_table record;
    moved regclass[] := '{}';
BEGIN
    FOR listed_table IN
        SELECT to_regclass(name) AS relation, key,
               first_value(name) OVER (PARTITION BY key ORDER BY place) AS first_of_its_kind, name
        FROM unnest({data_tables} || {settings_tables}, {distribution_columns})
             WITH ORDINALITY listed (name, key, place)
        ORDER BY place
    LOOP
        CONTINUE WHEN listed_table.relation IS NULL OR EXISTS (
            SELECT FROM pg_dist_partition
            WHERE logicalrelid = listed_table.relation AND (partmethod = 'h' OR repmodel = 't'));
        IF listed_table.key IS NULL THEN
            PERFORM create_reference_table(listed_table.relation);
        ELSE
            PERFORM create_distributed_table(listed_table.relation, listed_table.key, colocate_with =>
                coalesce(nullif(listed_table.first_of_its_kind, listed_table.name), 'none'));
            moved := moved || listed_table.relation;
        END IF;
    END LOOP;
    -- Citus leaves the coordinator's own copy behind, where no delete would ever reach it.
    PERFORM truncate_local_data_after_distributing_table(relation) FROM unnest(moved) relation;
END

-- name: spread_functions
DECLARE
    ours record;
BEGIN
    FOR ours IN {our_functions} LOOP
        -- A call of these runs whole on the node that has its thread.
        IF ours.name IN ('read', 'write') THEN
            PERFORM create_distributed_function(ours.signature, '$1', colocate_with => 'threads');
        ELSE
            PERFORM create_distributed_function(ours.signature);
        END IF;
    END LOOP;
END

-- name: spread
DO $$ BEGIN {spread_tables}; {spread_functions}; END $$

-- name: spread_tables_if_distributed
DO $$
DECLARE
    is_distributed boolean := false;
BEGIN
    {find_out_if_distributed}
    IF is_distributed THEN
        {spread_tables};
    END IF;
END $$

-- name: spread_functions_if_distributed
DO $$
DECLARE
    is_distributed boolean := false;
BEGIN
    {find_out_if_distributed}
    IF is_distributed THEN
        {spread_functions};
    END IF;
END $$
