DO $$
DECLARE
    ours record;
BEGIN
    FOR ours IN SELECT p.oid::regprocedure AS signature, proname::text AS name, prosecdef AS runs_as_owner
FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace
WHERE nspname = current_schema() AND proname = ANY ('{check_fit,check_transcripts,delete_thread,find_header,free_claim,head_status,lock_or_create_thread,new_token,read,refresh_thread,remove_headers,renew_claim,status_of,take_claim,write,write_memories,partition_functions}'::text[] || ARRAY(
    SELECT original || '_' || key
    FROM unnest('{delete_rows,read_ancestors,read_blobs,read_checkpoint,read_checkpoints,read_history,read_transcript}'::text[]) original, unnest(ARRAY(SELECT partition_key FROM partitions)) key)) LOOP
        EXECUTE format('DROP FUNCTION %s', ours.signature);
    END LOOP;
END $$;
