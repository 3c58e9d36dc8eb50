-- name: locked_columns
partition_key, generation, seq, updated_at, is_copy, metadata::text, trimmed_channels,
created_at = now() AS is_new, {thread_info} AS info

-- name: is_running
(claim IS NOT NULL AND claimed_until > now())

-- name: status_at_rest
-- Of a thread that is not running. A claim that has lapsed counts only with work left, and unless it
-- was stopped.
CASE WHEN claim IS NOT NULL AND claim_attempt > 0
          AND (status IN ('pending', 'error') OR status = 'interrupted' AND is_answered)
     THEN 'abandoned' ELSE status END

-- name: shown_status
-- Not for a DELETE or an UPDATE, where Citus allows no now() inside a CASE.
CASE WHEN {is_running} THEN 'running' ELSE {status_at_rest} END

-- name: look_at_thread
SELECT {locked_columns} FROM {schema}.threads WHERE thread_key = $thread_key

-- name: lock_thread
{look_at_thread} FOR UPDATE

-- name: lock_or_create_thread
SELECT {locked_columns} FROM {schema}.lock_or_create_thread($thread_key, $tenant, $thread_id)

-- name: thread_facts
SELECT partition_key, head_id, is_copy, trimmed_channels IS NOT NULL AS is_trimmed
FROM {schema}.threads WHERE thread_key = $thread_key AND seq > 0

-- name: of_thread
thread_key = $thread_key AND partition_key = $partition_key

-- name: is_at_home
-- For `threads`. Put so, the partition's index cannot be used: a new one looks empty to the planner.
thread_key = $thread_key AND (partition_key = $partition_key) IS TRUE

-- name: thread_usage
-- `bytes` are the compressed values and headers, and `index_bytes` the JSON beside them.
SELECT coalesce(sum(octet_length(body)), 0)
       + (SELECT coalesce(sum(octet_length(data)), 0) FROM {schema}.blobs WHERE {of_thread})
       + (SELECT coalesce(sum(octet_length(data)), 0) FROM {schema}.writes WHERE {of_thread})
       + (SELECT coalesce(sum(octet_length(data)), 0) FROM {schema}.transcripts WHERE {of_thread})
       AS bytes,
       coalesce(sum(pg_column_size(metadata) + pg_column_size(manifest)), 0) AS index_bytes
FROM {schema}.headers WHERE {of_thread}

-- name: count_contents
-- Its checkpoints and pending writes, as `delete_thread` counts them.
SELECT count(*), (SELECT coalesce(sum(slots), 0) FROM {schema}.writes WHERE {of_thread})
FROM {schema}.headers WHERE {of_thread} AND serves IS NULL

-- name: refresh_thread
SELECT {schema}.refresh_thread($thread_key, $partition_key, $ends_runs, $trimmed, $last_chain)

-- name: scan_threads
SELECT thread_key, tenant, thread_id FROM {schema}.threads
WHERE thread_key > $after AND ($tenant::text IS NULL OR tenant = $tenant)
ORDER BY thread_key LIMIT $limit

-- name: in_index_order
-- Settings for a function whose statements all follow an index, whatever the statistics say.
SET enable_seqscan = off SET enable_sort = off SET jit = off SET plan_cache_mode = auto

-- name: idle_like_oldest
-- Part of the function `idle_threads`.
tenant = at_tenant AND status = at_status
AND active_minute BETWEEN oldest.active_minute AND idle_minute

-- name: idle_threads
-- Of tenant $tenant, or of all, and idle since $idle_since. It goes on after the last page's last
-- three columns.
SELECT thread_key, thread_id, partition_key, {shown_status} AS shown_status, pinned,
       updated_at < $idle_since AS is_idle, tenant, status, active_minute
FROM {schema}.idle_threads(
    $tenant, floor(extract(epoch FROM $idle_since::timestamptz) / 60)::bigint,
    $after_tenant, $after_status, $after_minute, $limit)

-- name: delete_threads
SELECT key, {schema}.delete_thread(key::uuid, $idle_since, $statuses, {saver})
FROM unnest($thread_keys::text[]) key

-- name: threads_of_runs
SELECT thread_key, tenant, thread_id
FROM {schema}.threads JOIN (
    SELECT thread_key, partition_key FROM {schema}.headers
    WHERE run_key = ANY ($run_keys::text[]::uuid[])
    UNION
    SELECT thread_key, partition_key FROM {schema}.writes
    WHERE run_key = ANY ($run_keys::text[]::uuid[])
) found USING (thread_key, partition_key)
WHERE tenant = $tenant

-- name: time_ago
SELECT now() - $duration::interval

-- name: latest_subgraph_call
-- The namespace of a subgraph's latest call. $path is its path without the task ids.
SELECT (
    SELECT namespace FROM {schema}.headers
    WHERE {of_thread} AND ns_key <> 0 AND serves IS NULL
      AND regexp_replace(namespace, ':[^|]*', '', 'g') = $path
    ORDER BY checkpoint_id DESC LIMIT 1
) FROM {schema}.threads WHERE {is_at_home}

-- name: delta_names
SELECT ARRAY(SELECT name FROM ({delta_channels}) named) FROM {schema}.threads WHERE {is_at_home}

-- name: set_metadata_of_thread
UPDATE {schema}.threads SET metadata = $metadata::text::jsonb WHERE {is_at_home}
