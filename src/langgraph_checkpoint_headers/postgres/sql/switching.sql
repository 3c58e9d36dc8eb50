-- name: fingerprint
-- Our half of a quick comparison: two sums of hashes, of the checkpoints and of the finished tasks.
-- `official_fingerprint` gives the same sums if the savers agree. The savers prune differently, so
-- a pruned thread is compared from our oldest checkpoint on. A reminder counts as a task, so that
-- the sums differ while there is one. The array has the calls that hold an interrupt, a resume or
-- an error, whose values can change with no change to the sums.
WITH oldest AS MATERIALIZED (
    SELECT coalesce(min(checkpoint_id), '') AS id FROM {schema}.headers
    WHERE {of_thread} AND ns_key = 0 AND serves IS NULL AND $is_trimmed
)
SELECT oldest.id, concat_ws(' ',
    (SELECT coalesce(sum(hashtext(checkpoint_id)), 0) FROM {schema}.headers
     WHERE {of_thread} AND checkpoint_id >= oldest.id),
    (SELECT coalesce(sum(hashtext(checkpoint_id)), 0) FROM (
        SELECT DISTINCT ns_key, checkpoint_id, task_key FROM {schema}.writes
        WHERE {of_thread} AND outcome & 1 = 1
          AND (checkpoint_id >= oldest.id OR ns_key = $reminders_key)
    ) tasks)
), ARRAY(
    SELECT json_build_array(checkpoint_id, group_id, encode(data, 'base64'))::text
    FROM {schema}.writes
    WHERE {of_thread} AND checkpoint_id >= $recent_id AND channel_mask & $channel_mask <> 0
    ORDER BY seq
)
FROM oldest

-- name: reminders
SELECT checkpoint_id FROM {schema}.writes WHERE {of_thread} AND ns_key = $ns_key

-- name: clear_reminders
DELETE FROM {schema}.writes WHERE {of_thread} AND ns_key = $ns_key

-- name: set_is_copy
UPDATE {schema}.threads SET is_copy = $is_copy WHERE thread_key = $thread_key AND is_copy <> $is_copy

-- name: copies
SELECT thread_key, tenant, thread_id FROM {schema}.threads
WHERE is_copy AND thread_key > $after AND ($tenant::text IS NULL OR tenant = $tenant)
ORDER BY thread_key LIMIT $limit

-- name: tenant_of_key
SELECT tenant FROM {schema}.threads WHERE thread_key = $thread_key

-- name: is_removed
(deleted_at IS NOT NULL OR expired_before IS NOT NULL)

-- name: shadow_facts
-- No row if we hold neither the thread nor a record of it. `is_shared` says that we hold both, and
-- that the record shows no delete or expiry.
SELECT partition_key, head_id, is_copy, trimmed_channels IS NOT NULL AS is_trimmed,
       partition_key IS NOT NULL AND is_removed IS FALSE AS is_shared
FROM (SELECT * FROM {schema}.threads WHERE thread_key = $thread_key AND seq > 0) thread
FULL JOIN (SELECT thread_key, {is_removed} AS is_removed FROM {schema}.shared_threads
           WHERE thread_key = $thread_key) record USING (thread_key)

-- name: shared_records
SELECT replace(thread_key::text, '-', ''), has_tenant, deleted_at, expired_before, first_hash,
       head_hash
FROM {schema}.shared_threads WHERE id_hash = $id_hash

-- name: remember_shared
INSERT INTO {schema}.shared_threads AS record (thread_key, id_hash, has_tenant, first_hash)
VALUES ($thread_key, $id_hash, $has_tenant, $first_hash)
ON CONFLICT (thread_key) DO UPDATE
SET first_hash = coalesce(excluded.first_hash, record.first_hash), head_hash = NULL,
    deleted_at = NULL, expired_before = NULL

-- name: forget_shared
DELETE FROM {schema}.shared_threads WHERE thread_key = $thread_key

-- name: mark_expired
UPDATE {schema}.shared_threads SET expired_before = greatest(expired_before, $idle_since::timestamptz)
WHERE thread_key = ANY ($thread_keys::text[]::uuid[])

-- name: removed_among
SELECT DISTINCT id_hash FROM {schema}.shared_threads
WHERE id_hash = ANY ($id_hashes::bytea[]) AND {is_removed}

-- name: any_removed
SELECT FROM {schema}.shared_threads WHERE {is_removed} LIMIT 1

-- name: any_shared_with_tenant
SELECT FROM {schema}.shared_threads WHERE has_tenant LIMIT 1
