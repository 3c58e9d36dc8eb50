-- name: is_chosen
-- Of tenant $tenant or with null of any, and with metadata that contains $filter.
seq > 0 AND ($tenant::text IS NULL OR tenant = $tenant)
  AND ($filter::text IS NULL OR metadata @> $filter::text::jsonb)

-- name: count_chosen_threads
SELECT count(*) FROM {schema}.threads WHERE {is_chosen}

-- name: chosen_threads
SELECT thread_key, tenant, thread_id FROM {schema}.threads
WHERE {is_chosen} AND thread_key > $after ORDER BY thread_key LIMIT $limit

-- name: chosen_among
SELECT thread_key FROM {schema}.threads
WHERE {is_chosen} AND thread_key = ANY ($thread_keys::text[]::uuid[])

-- name: tips_of_threads
SELECT key, info, data
FROM unnest($thread_keys::text[]) key,
    {schema}.read(key::uuid, 'tips', 0, NULL, $request::text::jsonb, {saver})

-- name: rename_namespaces_of_headers
-- $changes maps the keys of namespaces to their new keys and names.
UPDATE {schema}.headers
SET ns_key = ($changes::text::jsonb->ns_key::text->>0)::bigint,
    namespace = $changes::text::jsonb->ns_key::text->>1
WHERE {of_thread} AND $changes::text::jsonb ? ns_key::text

-- name: rename_namespaces_of_transcripts
UPDATE {schema}.transcripts SET ns_key = ($changes::text::jsonb->ns_key::text->>0)::bigint
WHERE {of_thread} AND $changes::text::jsonb ? ns_key::text

-- name: rename_namespaces_of_writes
UPDATE {schema}.writes SET ns_key = ($changes::text::jsonb->ns_key::text->>0)::bigint
WHERE {of_thread} AND $changes::text::jsonb ? ns_key::text

-- name: rename_tasks
-- $changes maps the keys of tasks to their new ones.
UPDATE {schema}.writes SET task_key = ($changes::text::jsonb->>task_key::text)::bigint
WHERE {of_thread} AND $changes::text::jsonb ? task_key::text

-- name: update_metadata_of_headers
-- $changes maps stamps to the keys of metadata that change.
UPDATE {schema}.headers SET metadata = metadata || ($changes::text::jsonb->stamp::text)
WHERE {of_thread} AND $changes::text::jsonb ? stamp::text
