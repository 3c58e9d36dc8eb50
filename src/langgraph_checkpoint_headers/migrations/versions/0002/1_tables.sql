-- No large table is rewritten here: columns are only renamed, dropped, or added as null.

-- Revision 0001's maintenance reads this column first. Under a new name, it stops there.
ALTER TABLE settings RENAME partition_seconds TO width_seconds;

-- The revision whose functions are installed, and the schema's name in their search path.
ALTER TABLE settings ADD revision text, ADD installed_in text;

UPDATE settings SET oldest_saver = '0002';

-- Random, and new after every change to the thread. A database that has gone back in time has an
-- earlier one again, which no writer that has gone on since will take for its own.
ALTER TABLE threads RENAME epoch TO token;

ALTER TABLE threads
    DROP writer, DROP head_token, DROP tip_id,
    -- The number of the newest blob. Null until this revision writes.
    ADD last_chain integer,
    -- As JSON, the last few large values that were stored, for another process to make edits of.
    ADD recent text,
    -- The token of the caller that has claimed the thread, when that claim lapses, and how many
    -- holders in a row there have been without one of them letting go.
    ADD claim bigint, ADD claimed_until timestamptz, ADD claim_attempt integer,
    -- Whether a run has gone on with an answer since the last question or error was stored.
    ADD is_answered boolean;

CREATE INDEX threads_by_claim ON threads (tenant) WHERE claim IS NOT NULL;

-- The chain and the length of each blob that this one is an edit of, one after another.
ALTER TABLE blobs ADD bases integer[];

-- The blobs that hold a row's large values: their group, and each one's chain and length.
ALTER TABLE writes ADD group_id bigint, ADD places integer[];

-- An import copied the output of nodes from the metadata of langgraph 0.2 and 0.3.
UPDATE threads SET metadata = metadata - 'writes' WHERE metadata ? 'writes';

-- Those versions start a node through a channel that is named after the node before it. Revision
-- 0001 did not count that as work left, nor a send that was imported after its checkpoint.
WITH unfinished AS (
    UPDATE headers h SET has_work = true FROM threads t
    WHERE (h.thread_key, h.partition_key, h.ns_key, h.checkpoint_id)
          = (t.thread_key, t.partition_key, 0, t.head_id)
      AND predates_v4 AND NOT has_work AND EXISTS (
          SELECT FROM json_object_keys(manifest) channel
          WHERE channel LIKE 'start:%' OR channel LIKE 'branch:%' OR h.metadata->'writes' ? channel)
    RETURNING h.thread_key
)
UPDATE threads SET head_has_work = true, status = CASE status WHEN 'done' THEN 'pending' ELSE status END
WHERE thread_key IN (SELECT thread_key FROM unfinished);

UPDATE threads t SET status = 'pending' FROM headers h
WHERE (h.thread_key, h.partition_key, h.ns_key, h.checkpoint_id)
      = (t.thread_key, t.partition_key, 0, t.head_id)
  AND status = 'done' AND predates_v4 AND EXISTS (
      SELECT FROM writes w
      WHERE (w.thread_key, w.partition_key, w.ns_key, w.checkpoint_id)
            = (h.thread_key, h.partition_key, 0, h.parent_id) AND outcome & 8 = 8);

-- Revision 0001 let an error hide the question before it.
UPDATE threads t SET status = 'interrupted'
WHERE status = 'error' AND EXISTS (
    SELECT FROM writes w
    WHERE (w.thread_key, w.partition_key, w.ns_key, w.checkpoint_id)
          = (t.thread_key, t.partition_key, 0, t.head_id)
    GROUP BY w.thread_key, task_key HAVING bit_or(outcome) & 3 = 2);
