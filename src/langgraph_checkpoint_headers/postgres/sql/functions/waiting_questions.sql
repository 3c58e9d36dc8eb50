-- The rows of `read_questions` for these threads. One statement over all partitions would take time
-- to plan for each of them, so this calls only the readers of those in which the threads live.
CREATE OR REPLACE FUNCTION waiting_questions(keys uuid[])
RETURNS TABLE (key uuid, head_id text, group_id bigint, data bytea, blob_info text, blob bytea)
LANGUAGE plpgsql SET search_path FROM CURRENT SET enable_seqscan = off SET jit = off
    SET plan_cache_mode = auto
AS $$
DECLARE
    part bigint;
    living uuid[];
    moved uuid[];
    missing bigint[] := '{}';
BEGIN
    WHILE keys <> '{}' LOOP
        moved := '{}';
        FOR part, living IN
            SELECT partition_key, array_agg(thread_key) FROM threads
            WHERE thread_key = ANY (keys) GROUP BY 1
        LOOP
            BEGIN
                FOR key, head_id, group_id, data, blob_info, blob IN
                    EXECUTE format('SELECT * FROM %I($1)', 'read_questions_' || part) USING living
                LOOP
                    IF data IS NULL THEN
                        moved := moved || key;
                    ELSE
                        RETURN NEXT;
                    END IF;
                END LOOP;
            EXCEPTION WHEN undefined_function THEN  -- They have moved, and it has been dropped.
                IF part = ANY (missing) THEN
                    RAISE;
                END IF;
                missing := missing || part;
                moved := moved || living;
            END;
        END LOOP;
        keys := moved;
    END LOOP;
END
$$
