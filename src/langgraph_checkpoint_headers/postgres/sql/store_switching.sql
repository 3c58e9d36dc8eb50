-- Moving memories. The statements named `official_` run on the official store's tables.

-- name: memory_records
SELECT * FROM {schema}.shared_memories WHERE name_hash = ANY ($1::text[]::uuid[])

-- name: record_memories
INSERT INTO {schema}.shared_memories
SELECT * FROM json_to_recordset($1::text::json)
AS given(name_hash uuid, tenant_hash uuid, updated_at timestamptz, expires_at timestamptz)
ON CONFLICT (name_hash, tenant_hash) DO UPDATE
SET updated_at = excluded.updated_at, expires_at = excluded.expires_at

-- name: forget_memory
DELETE FROM {schema}.shared_memories
WHERE name_hash = $1::text::uuid AND tenant_hash = $2::text::uuid

-- name: memory_times
SELECT created_at, updated_at FROM {schema}.memories m
WHERE tenant = $1::text AND namespace = $2::text AND key = $3::text AND {is_alive}

-- name: vectors_between
SELECT namespace, key, field, to_json(embedding)::text AS embedding FROM {schema}.memory_vectors
WHERE tenant = $1::text AND (namespace, key) >= ($2::text, $3::text)
  AND (namespace, key) <= ($4::text, $5::text)

-- name: official_store_columns
SELECT attname::text FROM pg_catalog.pg_attribute
WHERE attrelid IN (to_regclass('store'), to_regclass('store_vectors'))

-- name: official_any_memory
SELECT FROM store LIMIT 1

-- name: official_any_vector
SELECT FROM store_vectors LIMIT 1

-- name: official_memories
-- Up to $3 items after the one named $1 and $2, but fewer if they take more than $4 bytes.
SELECT prefix, key, value::text, created_at, updated_at, expires_at, ttl_minutes,
       coalesce(expires_at > now(), true) AS is_alive
FROM (
    SELECT *, sum(pg_column_size(value)) OVER (ORDER BY prefix, key) - pg_column_size(value) AS before
    FROM (
        SELECT * FROM store WHERE $1::text IS NULL OR (prefix, key) > ($1::text, $2::text)
        ORDER BY prefix, key LIMIT $3::integer
    ) page
) sized
WHERE before < $4::integer ORDER BY prefix, key

-- name: official_vectors_between
-- It keeps the vectors of an item's earlier values. Those are older than the item.
SELECT prefix, key, field_name, v.embedding::text
FROM store_vectors v JOIN store s USING (prefix, key)
WHERE (v.prefix, v.key) >= ($1::text, $2::text) AND (v.prefix, v.key) <= ($3::text, $4::text)
  AND (s.prefix, s.key) >= ($1::text, $2::text) AND (s.prefix, s.key) <= ($3::text, $4::text)
  AND v.updated_at >= s.updated_at AND v.embedding IS NOT NULL
ORDER BY field_name

-- name: official_memory_versions
-- One row for each of the names, in their order. It has nulls where there is no such item.
SELECT updated_at, expires_at
FROM unnest($1::text[], $2::text[]) WITH ORDINALITY asked(prefix, key, number)
LEFT JOIN store USING (prefix, key) ORDER BY number

-- name: official_delete_memory
DELETE FROM store WHERE prefix = $1::text AND key = $2::text AND updated_at = $3::timestamptz

-- name: official_put_memory
INSERT INTO store AS stored (prefix, key, value, created_at, updated_at, expires_at, ttl_minutes)
VALUES ($1::text, $2::text, $3::text::jsonb, $4::timestamptz, $5::timestamptz, $6::timestamptz,
        ceil(extract(epoch FROM $7::interval) / 60))
ON CONFLICT (prefix, key) DO UPDATE
SET value = excluded.value, created_at = excluded.created_at, updated_at = excluded.updated_at,
    expires_at = excluded.expires_at, ttl_minutes = excluded.ttl_minutes
WHERE stored.updated_at <= excluded.updated_at
RETURNING prefix, key

-- name: official_put_memory_with_vectors
-- $8 holds the names of fields, and $9 their vectors.
WITH put AS ({official_put_memory}), stale AS (
    DELETE FROM store_vectors v USING put
    WHERE v.prefix = put.prefix AND v.key = put.key AND field_name <> ALL ($8::text[])
)
INSERT INTO store_vectors (prefix, key, field_name, embedding, created_at, updated_at)
SELECT prefix, key, field, translate(numbers, '[]', '{}')::real[], $4, $5
FROM put, unnest($8::text[], $9::text[]) given(field, numbers)
ON CONFLICT (prefix, key, field_name) DO UPDATE
SET embedding = excluded.embedding, updated_at = excluded.updated_at
