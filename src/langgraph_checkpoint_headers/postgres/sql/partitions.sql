-- name: this_second
floor(extract(epoch FROM now()))::bigint

-- name: current_partition
SELECT coalesce(max(partition_key) FILTER (WHERE partition_key <= {this_second}),
                min(partition_key))
FROM {schema}.partitions WHERE is_open

-- name: missing_partitions
-- Never one that is older than the current one: it may be closed, and hold expired rows.
SELECT key
FROM {schema}.settings, coalesce($width::bigint, width_seconds) width,
     generate_series({this_second} / width * width,
                     ({this_second} / width + $ahead::integer) * width, width) key
WHERE key NOT IN (SELECT partition_key FROM {schema}.partitions)
  AND key > (SELECT coalesce(max(partition_key), -1) FROM {schema}.partitions
             WHERE partition_key <= {this_second})
ORDER BY key

-- name: set_partition_width
UPDATE {schema}.settings SET width_seconds = $width WHERE width_seconds <> $width

-- name: one_connection_per_node
-- These mean nothing to a plain PostgreSQL. Citus needs them to lock and alter several tables
-- in one transaction, and to pass lock timeouts on to its workers.
SELECT set_config('citus.multi_shard_modify_mode', 'sequential', true),
       set_config('citus.propagate_set_commands', 'local', true)

-- name: attach_partition
SELECT {schema}.attach_partition($table, $partition_key)

-- name: specialize_functions
SELECT {schema}.specialize_functions($partition_key)

-- name: open_partition
INSERT INTO {schema}.partitions VALUES ($partition_key, true) ON CONFLICT DO NOTHING

-- name: ending_partitions
-- The closed ones, and those that began before $idle_since and have a successor that has begun. No
-- new thread is put in them. The time of one is over if it is closed, or was due to end before
-- $idle_since. In a dry run, the width may be $width, and the successor may be among the keys
-- $to_make that were not created.
SELECT partition_key,
       NOT is_open OR partition_key + coalesce($width::bigint, width_seconds) <= idle_since
FROM {schema}.partitions, {schema}.settings, extract(epoch FROM $idle_since::timestamptz) idle_since
WHERE NOT is_open OR (
    partition_key <= idle_since
    AND partition_key < (
        SELECT max(key)
        FROM (SELECT partition_key FROM {schema}.partitions WHERE is_open
              UNION ALL SELECT unnest($to_make::text[]::bigint[])) AS open (key)
        WHERE key <= {this_second}))
ORDER BY partition_key

-- name: close_partitions
UPDATE {schema}.partitions SET is_open = false
WHERE partition_key = ANY ($partition_keys::text[]::bigint[]) AND is_open

-- name: forget_threads
-- Those of $thread_keys that are still due, since one may have woken. `IS TRUE` keeps the planner
-- from looking for them among all of the partition's.
DELETE FROM {schema}.threads
WHERE thread_key = ANY ($thread_keys::text[]::uuid[])
  AND (partition_key = ANY ($partition_keys::text[]::bigint[]) AND updated_at < $idle_since
       AND NOT pinned
       AND NOT {is_running} AND {status_at_rest} = ANY ($statuses::text[])) IS TRUE
RETURNING thread_key

-- name: count_threads_in
SELECT partition_key, count(*) FROM {schema}.threads
WHERE partition_key = ANY ($partition_keys::text[]::bigint[]) GROUP BY 1

-- name: threads_in_partition
SELECT thread_key, tenant, thread_id FROM {schema}.threads WHERE partition_key = $partition_key

-- name: rows_to_move
-- A row's ctid is where it lies, which cannot change while its thread is locked.
SELECT 'blobs' AS table_name, ctid::text, octet_length(data) AS size
FROM {schema}.blobs WHERE {of_thread}
UNION ALL SELECT 'headers', ctid::text, octet_length(body) FROM {schema}.headers WHERE {of_thread}
UNION ALL SELECT 'transcripts', ctid::text, coalesce(octet_length(data), 0)
FROM {schema}.transcripts WHERE {of_thread}
UNION ALL SELECT 'writes', ctid::text, octet_length(data) FROM {schema}.writes WHERE {of_thread}

-- name: move_rows
SET partition_key = $new_partition_key WHERE {of_thread} AND ctid = ANY ($ctids::text[]::tid[])

-- name: move_blobs
UPDATE {schema}.blobs {move_rows}

-- name: move_headers
UPDATE {schema}.headers {move_rows}

-- name: move_transcripts
UPDATE {schema}.transcripts {move_rows}

-- name: move_writes
UPDATE {schema}.writes {move_rows}

-- name: move_thread
UPDATE {schema}.threads SET partition_key = $new_partition_key WHERE {is_at_home}

-- name: drop_partition
SELECT {schema}.drop_partition($partition_key)
