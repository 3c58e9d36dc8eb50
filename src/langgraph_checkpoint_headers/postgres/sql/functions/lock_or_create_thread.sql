-- Lock a thread's row, creating it if need be. Its `seq` is 0 while it holds nothing.
CREATE OR REPLACE FUNCTION lock_or_create_thread(key uuid, of_tenant text, name text)
RETURNS threads
LANGUAGE plpgsql SET search_path FROM CURRENT SET enable_seqscan = off SET jit = off
AS $$
DECLARE
    thread threads;
    home bigint;
    this_second bigint;
    this_minute bigint := floor(extract(epoch FROM now()) / 60);
    fresh bigint := new_token();
BEGIN
    LOOP
        SELECT * INTO thread FROM threads WHERE thread_key = key FOR UPDATE;
        EXIT WHEN FOUND;
        -- Not the transaction's own time: the rows of an expired thread of this id may still wait
        -- for their drop, in the partition that was the newest then.
        this_second := floor(extract(epoch FROM clock_timestamp()));
        -- Any open partition will do, so no write depends on maintenance having run.
        SELECT coalesce(
            (SELECT max(partition_key) FROM partitions
             WHERE is_open AND partition_key <= this_second),
            (SELECT min(partition_key) FROM partitions WHERE is_open)
        ) INTO home;
        INSERT INTO threads (thread_key, partition_key, generation, token, created_at, updated_at,
                             active_minute, tenant, thread_id)
        VALUES (key, home, fresh, fresh, now(), now(), this_minute, of_tenant, name)
        ON CONFLICT DO NOTHING
        RETURNING * INTO thread;
        EXIT WHEN FOUND;
    END LOOP;
    RETURN thread;
END
$$
