-- Read from one thread with the reader `what`, which is one of those in `per_partition/`.
--
-- A plan that is cached for any partition locks them all, and one that is not cached costs more
-- than the read. So each partition has its own copy of each reader.
CREATE OR REPLACE FUNCTION read(
    key uuid, what text, ns bigint, id text, request jsonb, saver text, of_schema text
)
RETURNS TABLE (info text, data bytea)
LANGUAGE plpgsql SET search_path FROM CURRENT SET enable_seqscan = off SET jit = off
    SET plan_cache_mode = auto
AS $$
DECLARE
    part bigint;
    tried bigint;
    is_unchanged boolean;
BEGIN
    PERFORM FROM settings
WHERE oldest_saver <= saver AND saver <= revision
  AND current_schema() = of_schema AND installed_in = of_schema;
IF NOT FOUND THEN
    RAISE 'Schema "%" does not fit this saver.', of_schema USING ERRCODE = 'LG001';
END IF;
    LOOP
        SELECT partition_key, token = (request->'token')::bigint OR seq = 0, json_build_array('thread', generation, token, seq, head_id, head_has_work, written_id, halted_id,
                 last_chain, recent, trimmed_channels, claim,
                 claim IS NOT NULL AND claimed_until > now())::text
        INTO part, is_unchanged, info FROM threads WHERE thread_key = key;
        IF is_unchanged THEN  -- The caller has the answer, or the thread holds nothing.
            RETURN NEXT;
            EXIT;
        ELSIF FOUND THEN
            BEGIN
                RETURN QUERY EXECUTE format('SELECT * FROM %I($1, $2, $3, $4)',
                                            'read_' || what || '_' || part)
                USING key, ns, id, request;
                EXIT WHEN FOUND;  -- Else the thread has just moved.
            EXCEPTION WHEN undefined_function THEN  -- And its old partition may have been dropped.
                IF part = tried THEN
                    RAISE;
                END IF;
                tried := part;
            END;
        ELSIF request ? 'create' THEN
            -- A run's thread exists from its load on, so that a delete can take it from the run.
            PERFORM lock_or_create_thread(key, request->'create'->>0, request->'create'->>1);
        ELSE
            EXIT;
        END IF;
    END LOOP;
END
$$
