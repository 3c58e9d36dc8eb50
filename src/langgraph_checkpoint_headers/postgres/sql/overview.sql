-- name: all_partitions
SELECT partition_key, is_open, partition_key > {this_second} FROM {schema}.partitions ORDER BY 1

-- name: threads_per_partition
SELECT partition_key, count(*) FROM {schema}.threads GROUP BY 1

-- name: our_tables
FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
WHERE n.nspname = $1::text AND relkind = 'r'
  AND relname ~ '^(threads|(blobs|headers|transcripts|writes)_[0-9]+)$'

-- name: table_sizes
SELECT relname::text, pg_total_relation_size(c.oid) {our_tables}

-- name: distributed_table_sizes
SELECT relname::text, citus_total_relation_size(c.oid) {our_tables}

-- name: largest_threads
SELECT tenant, thread_id, sum(bytes)::bigint AS bytes
FROM {schema}.threads JOIN (
    SELECT thread_key, partition_key, octet_length(data) AS bytes FROM {schema}.blobs
    UNION ALL SELECT thread_key, partition_key, octet_length(body) FROM {schema}.headers
    UNION ALL SELECT thread_key, partition_key, octet_length(data) FROM {schema}.transcripts
    UNION ALL SELECT thread_key, partition_key, octet_length(data) FROM {schema}.writes
) stored USING (thread_key, partition_key)
GROUP BY thread_key, tenant, thread_id ORDER BY bytes DESC LIMIT $1

-- name: count_threads
SELECT count(*) FROM {schema}.threads
WHERE ($1::text IS NULL OR tenant = $1) AND ($2::timestamptz IS NULL OR updated_at < $2)
