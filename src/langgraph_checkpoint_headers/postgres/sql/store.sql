-- Long-term memory. Where the calls of many callers go together, $calls is a JSON
-- array of them, and each row that comes back begins with the number of its call.

-- name: memory_columns
m.namespace, m.key, m.value, m.created_at, m.updated_at, m.ttl

-- name: is_alive
(m.expires_at IS NULL OR m.expires_at > now())

-- name: is_a_call
-- Always true. The planner then expects one call, and does not spend longer on compiling the
-- statement than on running it.
number >= 1 AND number <= 2147483647

-- name: asked_names
ROWS FROM (json_to_recordset($calls::text::json) AS (namespace text, key text))
WITH ORDINALITY asked(namespace, key, number)

-- name: write_memories
SELECT 1, {schema}.write_memories($tenant::text, $calls::text, {saver})

-- name: get_memories
SELECT number, found.*
FROM {asked_names}, LATERAL (
    SELECT {memory_columns} FROM {schema}.memories m
    WHERE tenant = $tenant::text AND m.namespace = asked.namespace AND m.key = asked.key
      AND {is_alive}
    LIMIT 1
) found
WHERE {is_a_call}

-- name: refresh_memories
-- Whoever holds an item's lock is giving it a new life already. Citus allows a sum of times here
-- only if it does not depend on the time zone.
WITH due AS (
    SELECT found.* FROM {asked_names}, LATERAL (
        SELECT m.namespace, m.key FROM {schema}.memories m
        WHERE tenant = $tenant::text AND m.namespace = asked.namespace AND m.key = asked.key
        FOR NO KEY UPDATE SKIP LOCKED
    ) found
    WHERE {is_a_call}
)
UPDATE {schema}.memories m SET expires_at = timezone('UTC', timezone('UTC', now()) + ttl)
FROM due WHERE tenant = $tenant::text AND m.namespace = due.namespace AND m.key = due.key

-- name: item_distance
-- An item is as near as its nearest vector.
(SELECT min({distance}) FROM {schema}.memory_vectors v
 WHERE v.tenant = $tenant::text AND v.namespace = m.namespace AND v.key = m.key)

-- name: search_order
ORDER BY distance, updated_at DESC, namespace, key

-- name: search_small
-- No search reads more than {most} items here, so none holds up the others. One that would have to
-- comes back as `is_large`, and goes on alone.
SELECT number, found.*
FROM ROWS FROM (
    json_to_recordset($calls::text::json)
    AS (low text, high text, sieve jsonpath, skip integer, take integer, query {query_type})
) WITH ORDINALITY asked(low, high, sieve, skip, take, query, number), LATERAL (
    SELECT {memory_columns}, CASE WHEN NOT is_large THEN {item_distance} END AS distance, is_large
    FROM (
        SELECT *, count(*) OVER () > {most} AS is_large FROM (
            SELECT * FROM {schema}.memories
            WHERE tenant = $tenant::text AND namespace >= low AND namespace < high
            ORDER BY namespace, key LIMIT {most} + 1
        ) first_items
    ) m
    WHERE is_large OR ({is_alive} AND (terms @@ sieve) IS NOT FALSE)
    {search_order} OFFSET skip LIMIT take
) found
WHERE {is_a_call}

-- name: in_prefix
tenant = $tenant::text AND namespace >= $low::text AND namespace < $high::text

-- name: search_large
-- $query is the query's vector.
SELECT {memory_columns}, {item_distance} AS distance
FROM {schema}.memories m, (SELECT $query::text::{query_type} AS query) asked
WHERE {in_prefix} AND {is_alive} AND (terms @@ $sieve::text::jsonpath) IS NOT FALSE
{search_order} OFFSET $skip::bigint LIMIT $limit::bigint

-- name: search_by_index
-- An item comes once for each of its vectors. Only a distance in this form can use the index.
SELECT found.*, distance
FROM (
    SELECT namespace, key, embedding::{type} {operator} $query::text::{type} AS distance
    FROM {schema}.memory_vectors
    WHERE {in_prefix} ORDER BY distance LIMIT {most}
) nearest, LATERAL (
    SELECT {memory_columns} FROM {schema}.memories m
    WHERE tenant = $tenant::text AND m.namespace = nearest.namespace AND m.key = nearest.key
      AND {is_alive} AND (terms @@ $sieve::text::jsonpath) IS NOT FALSE
    LIMIT 1
) found
ORDER BY distance

-- name: widen_index_search
-- pgvector's defaults find too few of the nearest, but an operator's higher setting stands. From
-- 0.8, pgvector can go on past its first candidates, in an order that pages can rely on.
SELECT set_config(
    name, greatest(lowest, nullif(current_setting(name, true), '')::integer)::text, true
), (
    SELECT set_config('hnsw.iterative_scan', 'strict_order', true) FROM pg_catalog.pg_extension
    WHERE extname = 'vector' AND extversion !~ '^0\.[0-7]\.')
FROM (VALUES ('hnsw.ef_search', 100), ('ivfflat.probes', 10)) setting(name, lowest)

-- name: has_more_vectors
SELECT FROM {schema}.memory_vectors WHERE {in_prefix}
ORDER BY namespace, key OFFSET $count::bigint LIMIT 1

-- name: list_namespaces
-- $patterns holds regular expressions.
SELECT DISTINCT btrim(namespace, '.') COLLATE "default" AS name FROM {schema}.memories m
WHERE {in_prefix} AND {is_alive} AND namespace <> '' AND namespace ~ ALL ($patterns::text[])
ORDER BY name OFFSET $skip::bigint LIMIT $limit::bigint

-- name: list_namespaces_to_depth
SELECT DISTINCT
    array_to_string((string_to_array(btrim(namespace, '.'), '.'))[:$depth::integer], '.')
    COLLATE "default" AS name
FROM (SELECT DISTINCT namespace FROM {schema}.memories m WHERE {in_prefix} AND {is_alive}) used
WHERE namespace ~ ALL ($patterns::text[])
ORDER BY name OFFSET $skip::bigint LIMIT $limit::bigint

-- name: vector_setup
-- The length that `setup()` fixed for vectors, and whether the index named $index exists.
SELECT (
    SELECT substring(pg_get_constraintdef(oid) FROM '= (\d+)')::integer
    FROM pg_catalog.pg_constraint WHERE conrelid = c.oid AND conname = 'memory_vectors_dims'
), to_regclass(format('%I.%I', $schema::text, $index::text)) IS NOT NULL
FROM pg_catalog.pg_class c WHERE c.oid = format('%I.memory_vectors', $schema::text)::regclass

-- name: other_vector_length
SELECT cardinality(embedding) FROM {schema}.memory_vectors
WHERE cardinality(embedding) <> $dims::integer LIMIT 1

-- name: add_pgvector
-- A managed server may refuse the statement to most roles, even with IF NOT EXISTS.
DO $$ BEGIN
    IF NOT EXISTS (SELECT 1 FROM pg_catalog.pg_extension WHERE extname = 'vector') THEN
        CREATE EXTENSION IF NOT EXISTS vector;
    END IF;
END $$

-- name: fix_vector_length
ALTER TABLE {schema}.memory_vectors
ADD CONSTRAINT memory_vectors_dims CHECK (cardinality(embedding) = {dims})

-- name: index_vectors
CREATE INDEX {index} ON {schema}.memory_vectors USING {method}

-- name: reset_vectors
-- The constraint and the indexes go with the column.
TRUNCATE {schema}.memory_vectors;
ALTER TABLE {schema}.memory_vectors DROP embedding;
ALTER TABLE {schema}.memory_vectors ADD embedding real[] NOT NULL;
