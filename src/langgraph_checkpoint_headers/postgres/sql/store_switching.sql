-- Moving memories. The statements named `official_` run on the official store's tables.

-- name: memory_records
SELECT * FROM {schema}.shared_memories WHERE name_hash = ANY ($name_hashes::text[]::uuid[])

-- name: record_memories
INSERT INTO {schema}.shared_memories
SELECT * FROM json_to_recordset($records::text::json)
AS given(name_hash uuid, tenant_hash uuid, updated_at timestamptz, expires_at timestamptz)
ON CONFLICT (name_hash, tenant_hash) DO UPDATE
SET updated_at = excluded.updated_at, expires_at = excluded.expires_at

-- name: forget_memory
DELETE FROM {schema}.shared_memories
WHERE name_hash = $name_hash::text::uuid AND tenant_hash = $tenant_hash::text::uuid

-- name: memory_times
SELECT created_at, updated_at FROM {schema}.memories m
WHERE tenant = $tenant::text AND namespace = $namespace::text AND key = $key::text AND {is_alive}

-- name: vectors_between
SELECT namespace, key, field, to_json(embedding)::text AS embedding FROM {schema}.memory_vectors
WHERE tenant = $tenant::text AND (namespace, key) >= ($first_namespace::text, $first_key::text)
  AND (namespace, key) <= ($last_namespace::text, $last_key::text)

-- name: official_store_columns
SELECT attname::text FROM pg_catalog.pg_attribute
WHERE attrelid IN (to_regclass('store'), to_regclass('store_vectors'))

-- name: official_any_memory
SELECT FROM store LIMIT 1

-- name: official_any_vector
SELECT FROM store_vectors LIMIT 1

-- name: official_memories
-- Up to $limit items after the one named $after_prefix and $after_key, but fewer if they take more
-- than $most_bytes bytes.
SELECT prefix, key, value::text, created_at, updated_at, expires_at, ttl_minutes,
       coalesce(expires_at > now(), true) AS is_alive
FROM (
    SELECT *, sum(pg_column_size(value)) OVER (ORDER BY prefix, key) - pg_column_size(value) AS before
    FROM (
        SELECT * FROM store WHERE $after_prefix::text IS NULL
          OR (prefix, key) > ($after_prefix::text, $after_key::text)
        ORDER BY prefix, key LIMIT $limit::integer
    ) page
) sized
WHERE before < $most_bytes::integer ORDER BY prefix, key

-- name: official_vectors_between
-- It keeps the vectors of an item's earlier values. Those are older than the item.
SELECT prefix, key, field_name, v.embedding::text
FROM store_vectors v JOIN store s USING (prefix, key)
WHERE (v.prefix, v.key) >= ($first_prefix::text, $first_key::text)
  AND (v.prefix, v.key) <= ($last_prefix::text, $last_key::text)
  AND (s.prefix, s.key) >= ($first_prefix::text, $first_key::text)
  AND (s.prefix, s.key) <= ($last_prefix::text, $last_key::text)
  AND v.updated_at >= s.updated_at AND v.embedding IS NOT NULL
ORDER BY field_name

-- name: official_memory_versions
-- One row for each of the names, in their order. It has nulls where there is no such item.
SELECT updated_at, expires_at
FROM unnest($prefixes::text[], $keys::text[]) WITH ORDINALITY asked(prefix, key, number)
LEFT JOIN store USING (prefix, key) ORDER BY number

-- name: official_delete_memory
DELETE FROM store WHERE prefix = $prefix::text AND key = $key::text
  AND updated_at = $updated_at::timestamptz

-- name: official_put_memory
INSERT INTO store AS stored (prefix, key, value, created_at, updated_at, expires_at, ttl_minutes)
VALUES ($prefix::text, $key::text, $value::text::jsonb, $created_at::timestamptz,
        $updated_at::timestamptz, $expires_at::timestamptz,
        ceil(extract(epoch FROM $ttl::interval) / 60))
ON CONFLICT (prefix, key) DO UPDATE
SET value = excluded.value, created_at = excluded.created_at, updated_at = excluded.updated_at,
    expires_at = excluded.expires_at, ttl_minutes = excluded.ttl_minutes
WHERE stored.updated_at <= excluded.updated_at
RETURNING prefix, key

-- name: official_put_memory_with_vectors
-- $fields holds the names of fields, and $vectors their vectors.
WITH put AS ({official_put_memory}), stale AS (
    DELETE FROM store_vectors v USING put
    WHERE v.prefix = put.prefix AND v.key = put.key AND field_name <> ALL ($fields::text[])
)
INSERT INTO store_vectors (prefix, key, field_name, embedding, created_at, updated_at)
SELECT prefix, key, field, translate(numbers, '[]', '{}')::real[], $created_at, $updated_at
FROM put, unnest($fields::text[], $vectors::text[]) given(field, numbers)
ON CONFLICT (prefix, key, field_name) DO UPDATE
SET embedding = excluded.embedding, updated_at = excluded.updated_at
