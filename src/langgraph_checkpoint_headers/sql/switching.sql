-- name: fingerprint
-- See `official_fingerprint`. Two savers prune differently, so a pruned thread ($3) is compared
-- from its oldest checkpoint on. $4 is the namespace of reminders.
WITH oldest AS MATERIALIZED (
    SELECT coalesce(min(checkpoint_id), '') AS id FROM {schema}.headers
    WHERE {of_thread} AND ns_key = 0 AND serves IS NULL AND $3
)
SELECT oldest.id, concat_ws(' ',
    (SELECT coalesce(sum(hashtext(checkpoint_id)), 0) FROM {schema}.headers
     WHERE {of_thread} AND checkpoint_id >= oldest.id),
    (SELECT coalesce(sum(hashtext(checkpoint_id)), 0) FROM (
        SELECT DISTINCT ns_key, checkpoint_id, task_key FROM {schema}.writes
        WHERE {of_thread} AND outcome & 1 = 1 AND (checkpoint_id >= oldest.id OR ns_key = $4)
    ) tasks)
), ARRAY(
    SELECT json_build_array(checkpoint_id, encode(data, 'base64'))::text FROM {schema}.writes
    WHERE {of_thread} AND checkpoint_id >= $5 AND channel_mask & $6 <> 0 ORDER BY seq
)
FROM oldest

-- name: reminders
SELECT checkpoint_id FROM {schema}.writes WHERE {of_thread} AND ns_key = $3

-- name: clear_reminders
DELETE FROM {schema}.writes WHERE {of_thread} AND ns_key = $3

-- name: mark_copy
UPDATE {schema}.threads SET is_copy = true WHERE thread_key = $1 AND NOT is_copy
