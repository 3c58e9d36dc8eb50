-- name: health
SELECT {schema}.check_fit({saver}), current_setting('transaction_read_only')::boolean AS is_read_only

-- name: all_partitions
SELECT partition_key, is_open, partition_key > {this_second} AS is_ahead
FROM {schema}.partitions ORDER BY 1

-- name: record_maintenance
UPDATE {schema}.settings SET maintained_at = now()

-- name: record_expiry
UPDATE {schema}.settings SET maintained_at = now(), expired_at = now()

-- name: last_maintenance
SELECT maintained_at, expired_at FROM {schema}.settings

-- name: thread_counts
-- A row that has had no calls was made only to be locked or claimed.
SELECT partition_key, {shown_status} AS shown, tenant, count(*) FROM {schema}.threads WHERE seq > 0
GROUP BY 1, 2, 3

-- name: longest_idle
SELECT tenant, thread_id, {shown_status} AS shown, updated_at FROM {schema}.threads WHERE seq > 0
ORDER BY updated_at LIMIT 1

-- name: count_memories
SELECT count(*) FROM {schema}.memories

-- name: our_tables
-- The tables $tables and their partitions. A partition's name ends in its key.
FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
LEFT JOIN pg_catalog.pg_inherits ON inhrelid = c.oid
LEFT JOIN pg_catalog.pg_class parent ON parent.oid = inhparent
WHERE n.nspname = $schema::text AND c.relkind = 'r'
  AND coalesce(parent.relname, c.relname)::text = ANY ($tables::text[])

-- name: key_of_partition
substr(c.relname, length(parent.relname) + 2)::bigint

-- name: table_sizes
SELECT {key_of_partition}, pg_total_relation_size(c.oid) {our_tables}

-- name: distributed_table_sizes
SELECT {key_of_partition}, citus_total_relation_size(c.oid) {our_tables}

-- name: largest_threads
SELECT tenant, thread_id, sum(bytes)::bigint AS bytes
FROM {schema}.threads JOIN (
    SELECT thread_key, partition_key, octet_length(data) AS bytes FROM {schema}.blobs
    UNION ALL SELECT thread_key, partition_key, octet_length(body) FROM {schema}.headers
    UNION ALL SELECT thread_key, partition_key, octet_length(data) FROM {schema}.transcripts
    UNION ALL SELECT thread_key, partition_key, octet_length(data) FROM {schema}.writes
) stored USING (thread_key, partition_key)
GROUP BY thread_key, tenant, thread_id ORDER BY bytes DESC LIMIT $limit

-- name: count_threads
SELECT count(*) FROM {schema}.threads
WHERE ($tenant::text IS NULL OR tenant = $tenant)
  AND ($idle_since::timestamptz IS NULL OR updated_at < $idle_since)
