-- name: is_chosen
-- Of tenant $1 or with null of any, and with metadata that contains $2.
seq > 0 AND ($1::text IS NULL OR tenant = $1) AND ($2::text IS NULL OR metadata @> $2::text::jsonb)

-- name: count_chosen_threads
SELECT count(*) FROM {schema}.threads WHERE {is_chosen}

-- name: chosen_threads
SELECT thread_key, tenant, thread_id FROM {schema}.threads
WHERE {is_chosen} AND thread_key > $3 ORDER BY thread_key LIMIT $4

-- name: chosen_among
SELECT thread_key FROM {schema}.threads WHERE {is_chosen} AND thread_key = ANY ($3::text[]::uuid[])

-- name: tips_of_threads
SELECT key, info, data
FROM unnest($1::text[]) key, {schema}.read(key::uuid, 'tips', 0, NULL, $2::text::jsonb, {saver})

-- name: rename_namespaces_of_headers
-- $3 maps the keys of namespaces to their new keys and names.
UPDATE {schema}.headers
SET ns_key = ($3::text::jsonb->ns_key::text->>0)::bigint, namespace = $3::text::jsonb->ns_key::text->>1
WHERE {of_thread} AND $3::text::jsonb ? ns_key::text

-- name: rename_namespaces_of_transcripts
UPDATE {schema}.transcripts SET ns_key = ($3::text::jsonb->ns_key::text->>0)::bigint
WHERE {of_thread} AND $3::text::jsonb ? ns_key::text

-- name: rename_namespaces_of_writes
UPDATE {schema}.writes SET ns_key = ($3::text::jsonb->ns_key::text->>0)::bigint
WHERE {of_thread} AND $3::text::jsonb ? ns_key::text

-- name: rename_tasks
-- $3 maps the keys of tasks to their new ones.
UPDATE {schema}.writes SET task_key = ($3::text::jsonb->>task_key::text)::bigint
WHERE {of_thread} AND $3::text::jsonb ? task_key::text

-- name: update_metadata_of_headers
-- $3 maps stamps to the keys of metadata that change.
UPDATE {schema}.headers SET metadata = metadata || ($3::text::jsonb->stamp::text)
WHERE {of_thread} AND $3::text::jsonb ? stamp::text
