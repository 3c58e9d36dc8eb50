DO $$
DECLARE
    ours record;
BEGIN
    FOR ours IN SELECT p.oid::regprocedure AS signature, proname::text AS name, prosecdef AS runs_as_owner
FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace
WHERE nspname = current_schema() AND proname = ANY ('{check_calls,check_parent,check_transcripts,claim_thread,delete_rows_0,delete_thread,find_header,find_obstacle,head_status,read,read_checkpoint_0,read_checkpoints_0,read_history_0,read_transcript_0,refresh_thread,remove_replaced,write}'::text[] || ARRAY(
    SELECT original || '_' || key
    FROM unnest('{delete_rows,read_checkpoint,read_checkpoints,read_history,read_transcript}'::text[]) original, unnest(ARRAY(SELECT partition_key FROM partitions)) key)) LOOP
        EXECUTE format('DROP FUNCTION %s', ours.signature);
    END LOOP;
END $$;
