SELECT specialize_functions(key) FROM unnest(ARRAY(SELECT partition_key FROM partitions)) key;

DO $$
DECLARE
    is_distributed boolean := false;
BEGIN
    IF to_regclass('pg_catalog.pg_dist_partition') IS NOT NULL THEN
    is_distributed := EXISTS (SELECT FROM pg_dist_partition
                              WHERE logicalrelid = to_regclass('threads') AND partmethod = 'h');
END IF;
    IF is_distributed THEN
        DECLARE
    listed_table record;
    ours record;
    moved regclass[] := '{}';
BEGIN
    FOR listed_table IN
        SELECT to_regclass(name) AS relation, key,
               first_value(name) OVER (PARTITION BY key ORDER BY place) AS first_of_its_kind, name
        FROM unnest('{threads,blobs,headers,transcripts,writes,shared_threads,memories,memory_vectors,shared_memories}'::text[] || '{partitions,settings}'::text[], '{thread_key,thread_key,thread_key,thread_key,thread_key,thread_key,tenant,tenant,name_hash}'::text[])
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
    FOR ours IN SELECT p.oid::regprocedure AS signature, proname::text AS name, prosecdef AS runs_as_owner
FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace
WHERE nspname = current_schema() AND proname = ANY ('{attach_partition,check_calls,check_parent,check_transcripts,claim_thread,delete_rows_0,delete_thread,drop_partition,find_header,find_obstacle,head_status,read,read_checkpoint_0,read_checkpoints_0,read_history_0,read_transcript_0,refresh_thread,remove_replaced,specialize_functions,write}'::text[] || ARRAY(
    SELECT original || '_' || key
    FROM unnest('{delete_rows,read_checkpoint,read_checkpoints,read_history,read_transcript}'::text[]) original, unnest(ARRAY(SELECT partition_key FROM partitions)) key)) LOOP
        IF ours.name = ANY ('{read,write}'::text[]) THEN
            PERFORM create_distributed_function(ours.signature, '$1', colocate_with => 'threads');
        ELSE
            PERFORM create_distributed_function(ours.signature);
        END IF;
    END LOOP;
    PERFORM truncate_local_data_after_distributing_table(relation) FROM unnest(moved) relation;
END;
    END IF;
END $$;

DO $$
DECLARE
    savers text := (SELECT string_agg(role, ', ') FROM (SELECT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS role,
       array_agg(privilege_type) AS rights
FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner)))
WHERE pg_class.oid = 'blobs'::regclass GROUP BY grantee) given
                    WHERE rights @> ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE']);
    data_tables text := (SELECT string_agg(name, ', ') FROM unnest('{threads,blobs,headers,transcripts,writes,shared_threads,memories,memory_vectors,shared_memories}'::text[]) name
                         WHERE to_regclass(name) IS NOT NULL);
    plain text;
    privileged text;
BEGIN
    SELECT string_agg(signature::text, ', ') FILTER (WHERE NOT runs_as_owner),
           string_agg(signature::text, ', ') FILTER (WHERE runs_as_owner)
    INTO plain, privileged FROM (SELECT p.oid::regprocedure AS signature, proname::text AS name, prosecdef AS runs_as_owner
FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace
WHERE nspname = current_schema() AND proname = ANY ('{attach_partition,check_calls,check_parent,check_transcripts,claim_thread,delete_rows_0,delete_thread,drop_partition,find_header,find_obstacle,head_status,read,read_checkpoint_0,read_checkpoints_0,read_history_0,read_transcript_0,refresh_thread,remove_replaced,specialize_functions,write}'::text[] || ARRAY(
    SELECT original || '_' || key
    FROM unnest('{delete_rows,read_checkpoint,read_checkpoints,read_history,read_transcript}'::text[]) original, unnest(ARRAY(SELECT partition_key FROM partitions)) key))) ours;
    EXECUTE format('GRANT SELECT, INSERT, UPDATE, DELETE ON %s TO %s', data_tables, savers);
    EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO %s', plain, (SELECT string_agg(role, ', ') FROM (SELECT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS role,
       array_agg(privilege_type) AS rights
FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner)))
WHERE pg_class.oid = 'blobs'::regclass GROUP BY grantee) given WHERE 'SELECT' = ANY (rights)));
    EXECUTE format('REVOKE ALL ON FUNCTION %s FROM PUBLIC', privileged);
END $$;
