-- Who owns the schema's objects, and who may use them. These run with the schema as the search
-- path, as those of `installing.sql` do.

-- name: owner
-- The schema's owner is the role that made its first tables.
(SELECT relowner::regrole FROM pg_class WHERE oid = 'blobs'::regclass)

-- name: all_our_tables
({listed_tables}) UNION ALL {listed_partitions} UNION ALL SELECT 'checkpoint_headers_version'::regclass

-- name: tables_of_other_owners
SELECT oid::regclass AS name, relowner::regrole AS owner FROM pg_class
WHERE oid IN ({all_our_tables}) AND relowner <> {owner}

-- name: functions_of_other_owners
SELECT signature, owner FROM ({our_functions}) ours WHERE owner <> {owner}

-- name: require_owner
-- For any other role, GRANT would only warn.
DO $$
DECLARE
    second_owner regrole;
BEGIN
    IF to_regclass('blobs') IS NULL THEN
        RAISE 'The schema is not migrated, or is closed to this role. Connect as the role that '
            'migrated it, or else run `checkpoint-headers upgrade` first.' USING ERRCODE = 'LG001';
    END IF;
    IF NOT pg_has_role({owner}, 'USAGE') THEN
        RAISE 'Only the schema''s owner can migrate it or grant on it. Connect as role %, not as %.',
            {owner}, quote_ident(current_user) USING ERRCODE = 'LG001';
    END IF;
    SELECT owner INTO second_owner
    FROM (SELECT owner FROM ({tables_of_other_owners}) t
          UNION SELECT owner FROM ({functions_of_other_owners}) f) others
    WHERE NOT pg_has_role(owner, 'USAGE');
    IF FOUND THEN
        RAISE 'Some of the schema''s tables or functions belong to role %, and the rest to role %. '
            'Run this once as a superuser or a member of both roles, which gives them all to %.',
            second_owner, {owner}, {owner} USING ERRCODE = 'LG001';
    END IF;
END $$

-- name: require_right_to_create
DO $$ BEGIN
    IF NOT has_schema_privilege({role}, current_schema(), 'CREATE') THEN
        RAISE 'Role % may not create tables and functions in schema %. As the schema''s owner, run: %',
            {role}, quote_ident(current_schema()),
            format('GRANT CREATE ON SCHEMA %I TO %s', current_schema(), {role}) USING ERRCODE = 'LG001';
    END IF;
END $$

-- name: hand_over_functions
-- PL/pgSQL, with a record named `stray`. A function belongs to whoever has made it.
FOR stray IN {functions_of_other_owners} LOOP
    EXECUTE format('ALTER FUNCTION %s OWNER TO %s', stray.signature, {owner});
END LOOP

-- name: mend_functions
DO $$ DECLARE stray record; BEGIN {hand_over_functions}; END $$

-- name: hand_over_tables
DO $$
DECLARE
    stray record;
BEGIN
    IF EXISTS ({tables_of_other_owners}) THEN
        {lock_out_savers};
    END IF;
    FOR stray IN {tables_of_other_owners} LOOP
        EXECUTE format('ALTER TABLE %s OWNER TO %s', stray.name, {owner});
    END LOOP;
END $$

-- name: rights_on_blobs
SELECT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS role, grantee,
       array_agg(privilege_type) AS rights
FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner)))
WHERE pg_class.oid = 'blobs'::regclass GROUP BY grantee

-- name: readers
-- The roles that may read checkpoints, as a list for GRANT.
(SELECT string_agg(role, ', ') FROM ({rights_on_blobs}) given WHERE 'SELECT' = ANY (rights))

-- name: was_given_select
-- Whether the role `given.grantee` may read one of the tables that follow.
SELECT 1 FROM pg_class, aclexplode(relacl) entry
WHERE entry.grantee = given.grantee AND privilege_type = 'SELECT' AND pg_class.oid IN

-- name: backup_roles
-- The roles that may read everything, as a list for GRANT, or null. pg_dump reads each partition
-- itself. A role that may read only some tables is not one of these, and neither is a saver's,
-- unless it was given a partition.
(SELECT string_agg(role, ', ') FROM ({rights_on_blobs}) given
 WHERE 'SELECT' = ANY (rights) AND grantee <> {owner}
   AND EXISTS ({was_given_select} ('checkpoint_headers_version'::regclass))
   AND ('INSERT' <> ALL (rights) OR EXISTS (
       {was_given_select} (SELECT inhrelid FROM pg_inherits WHERE inhparent = 'blobs'::regclass))))

-- name: share_functions_and_partitions
-- Whoever may read `blobs` may call the functions that run with the caller's own rights.
DO $$
DECLARE
    plain text;
    privileged text;
    partition_tables text := (SELECT string_agg(name::text, ', ') FROM ({listed_partitions}) p (name));
    backup_roles text := {backup_roles};
BEGIN
    SELECT string_agg(signature::text, ', ') FILTER (WHERE NOT runs_as_owner),
           string_agg(signature::text, ', ') FILTER (WHERE runs_as_owner)
    INTO plain, privileged FROM ({our_functions}) ours;
    EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO %s', plain, {readers});
    EXECUTE format('REVOKE ALL ON FUNCTION %s FROM PUBLIC', privileged);
    IF backup_roles IS NOT NULL AND partition_tables IS NOT NULL THEN
        EXECUTE format('GRANT SELECT ON %s TO %s', partition_tables, backup_roles);
    END IF;
END $$

-- name: share_tables
-- A role with every right on `blobs` is a saver's, and gets the tables that a revision has added.
DO $$
DECLARE
    savers text := (SELECT string_agg(role, ', ') FROM ({rights_on_blobs}) given
                    WHERE rights @> ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE']);
    data_tables text := (SELECT string_agg(name, ', ') FROM unnest({data_tables}) name
                         WHERE to_regclass(name) IS NOT NULL);
    all_tables text := (SELECT string_agg(name::text, ', ') FROM ({listed_tables}) t (name));
    backup_roles text := {backup_roles};
BEGIN
    EXECUTE format('GRANT SELECT, INSERT, UPDATE, DELETE ON %s TO %s', data_tables, savers);
    IF backup_roles IS NOT NULL THEN
        EXECUTE format('GRANT SELECT ON %s TO %s', all_tables, backup_roles);
    END IF;
END $$

-- name: share_partitions_of_blobs
-- This is what marks a role that also writes as one of the `backup_roles`.
DECLARE
    child regclass;
BEGIN
    FOR child IN SELECT inhrelid FROM pg_inherits WHERE inhparent = 'blobs'::regclass LOOP
        EXECUTE format('GRANT SELECT ON %s TO %I', child, {role});
    END LOOP;
END

-- name: check_grant
-- A GRANT that the granting role may not make succeeds all the same, with a warning.
DECLARE
    grantee name := {role};
    lacking record;
BEGIN
    SELECT * INTO lacking FROM (
        SELECT 'USAGE ON SCHEMA ' || quote_ident(nspname), nspowner::regrole FROM pg_namespace
        WHERE nspname = current_schema() AND NOT has_schema_privilege(grantee, oid, 'USAGE')
        UNION ALL
        SELECT needed || ' ON ' || oid::regclass, relowner::regrole
        FROM pg_class, unnest(ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE']) needed
        WHERE oid IN ({all_our_tables}) AND NOT has_table_privilege(grantee, oid, needed) AND CASE
            WHEN needed = 'SELECT' THEN {is_read_only} OR NOT relispartition
            WHEN relname = ANY ({data_tables}) THEN NOT {is_read_only}
            WHEN relname = ANY ({settings_tables}) THEN {may_maintain} AND needed <> 'DELETE' END
        UNION ALL
        SELECT 'EXECUTE ON FUNCTION ' || signature, owner FROM ({our_functions}) ours
        WHERE ({may_maintain} OR NOT runs_as_owner)
          AND NOT has_function_privilege(grantee, signature, 'EXECUTE')
    ) rights (name, owner) LIMIT 1;
    IF FOUND THEN
        RAISE 'Nothing was granted, since this role cannot give all that is needed. As role %, run '
            '`GRANT % TO %`, and then run this again.', lacking.owner, lacking.name,
            quote_ident(grantee) USING ERRCODE = 'LG001';
    END IF;
END

-- name: require_own_schema
-- For the functions that run as the owner. After the schema has been renamed, their search path
-- leads only to the caller's temporary tables, through which the caller could run any code.
IF coalesce(starts_with(current_schema(), 'pg_'), true) THEN
    RAISE 'The schema has been renamed. Run `checkpoint-headers upgrade` under its new name.'
        USING ERRCODE = 'LG001';
END IF
