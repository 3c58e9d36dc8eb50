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
    is_activity boolean;
    moment timestamptz := now();
BEGIN
    {check_fit};
    LOOP
        SELECT partition_key, token = (request->'token')::bigint OR seq = 0, {thread_info},
               request ? 'touch' OR (request ? 'create' AND status = 'error')
        INTO part, is_unchanged, info, is_activity FROM threads WHERE thread_key = key;
        -- A run may store nothing for a long while, as with durability="exit" or when it tries a
        -- failed node again. Its thread must not expire meanwhile.
        IF is_activity THEN
            UPDATE threads SET updated_at = moment, active_minute = floor(date_part('epoch', moment) / 60)
            WHERE thread_key = key AND updated_at < moment - interval '1 second';
        END IF;
        IF is_unchanged THEN  -- The caller has the answer, or the thread holds nothing.
            RETURN NEXT;
            EXIT;
        ELSIF part IS NOT NULL THEN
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
