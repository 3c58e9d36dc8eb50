-- For each thread, the pending writes of its latest checkpoint that hold an interrupt of a task with
-- no output. A subgraph's interrupts are also those of the task that called it. A row that links to
-- one blob, which is no edit, comes with it. A thread that has just moved gives a row with no data.
CREATE OR REPLACE FUNCTION read_questions_{partition}(keys uuid[])
RETURNS TABLE (key uuid, head_id text, group_id bigint, data bytea, blob_info text, blob bytea)
LANGUAGE plpgsql
AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY
    SELECT t.thread_key, t.head_id, w.group_id, w.data, b.info, b.data
    FROM threads t LEFT JOIN LATERAL (
        SELECT seq, outcome, group_id, places, data,
               bit_or(outcome) OVER (PARTITION BY task_key) AS outcomes
        FROM writes
        WHERE thread_key = t.thread_key AND partition_key = {partition} AND ns_key = 0
          AND checkpoint_id = t.head_id AND (t.partition_key = {partition}) IS TRUE
    ) w ON true LEFT JOIN LATERAL (
        SELECT json_build_array('blob', group_id, chain, position, bases)::text AS info, data
        FROM blobs
        WHERE thread_key = t.thread_key AND partition_key = {partition} AND group_id = w.group_id
          AND chain = w.places[1] AND position = 0 AND bases IS NULL AND w.places[2:] = ARRAY[1]
        OFFSET 0
    ) b ON true
    -- The planner must not see how many keys there are, or it would plan each call anew.
    WHERE t.thread_key = ANY (ARRAY(SELECT unnest(keys)))
      AND (outcome & 2 = 2 AND outcomes & 1 = 0 OR t.partition_key <> {partition})
    ORDER BY w.seq;
END
$$
