-- When maintenance last finished, and when it last did so with a ttl.
ALTER TABLE settings ADD maintained_at timestamptz, ADD expired_at timestamptz;

-- A copy made under 0001 kept its source's run keys, so deleting those runs reached it. Only a copy
-- has headers that are older than its thread's row, and none that was stored together with that row.
WITH copies AS MATERIALIZED (
    SELECT thread_key, partition_key, t.created_at, t.thread_id
    FROM threads t JOIN headers h USING (thread_key, partition_key)
    WHERE h.created_at <= t.created_at
    GROUP BY 1, 2, 3, 4 HAVING max(h.created_at) < t.created_at
), their_writes AS (
    -- Writes have no time. They stay with a run that has stored a checkpoint since the copy, and
    -- the key of all zeros stays, which marks those of deleted runs.
    UPDATE writes w SET run_key = NULL FROM copies c
    WHERE (w.thread_key, w.partition_key) = (c.thread_key, c.partition_key)
      AND w.run_key <> '00000000-0000-0000-0000-000000000000'
      AND NOT EXISTS (
          SELECT 1 FROM headers h
          WHERE (h.thread_key, h.partition_key, h.run_key) = (w.thread_key, w.partition_key, w.run_key)
            AND h.created_at > c.created_at)
), their_headers AS (
    UPDATE headers h SET run_key = NULL,
        metadata = CASE WHEN h.metadata ? 'thread_id'
                        THEN h.metadata || jsonb_object(ARRAY['thread_id', c.thread_id])
                        ELSE h.metadata END
    FROM copies c
    WHERE (h.thread_key, h.partition_key) = (c.thread_key, c.partition_key)
      AND h.created_at < c.created_at AND (h.run_key IS NOT NULL OR h.metadata ? 'thread_id')
)
UPDATE threads t SET metadata = t.metadata || jsonb_object(ARRAY['thread_id', t.thread_id])
FROM copies c WHERE t.thread_key = c.thread_key AND t.metadata ? 'thread_id';
