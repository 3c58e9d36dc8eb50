-- Jobs over all of a tenant's memories.

-- name: next_tenant_with_memories
SELECT tenant FROM {schema}.memories WHERE tenant > $after::text ORDER BY tenant LIMIT 1

-- name: scan_memories
-- Up to $limit items after the one named $after_namespace and $after_key, but fewer if they come to
-- more than $most_bytes bytes.
SELECT * FROM (
    SELECT *, sum(octet_length(value)) OVER (ORDER BY namespace, key) - octet_length(value) AS before
    FROM (
        SELECT {memory_columns}, expires_at, {is_alive} AS is_alive FROM {schema}.memories m
        WHERE tenant = $tenant::text AND (namespace, key) > ($after_namespace::text, $after_key::text)
        ORDER BY namespace, key LIMIT $limit::integer
    ) page
) sized
WHERE before < $most_bytes::integer ORDER BY namespace, key

-- name: delete_memories
WITH doomed AS (
    SELECT namespace, key FROM {schema}.memories WHERE tenant = $tenant::text
    ORDER BY namespace, key LIMIT $limit::integer FOR UPDATE
)
DELETE FROM {schema}.memories m USING doomed
WHERE tenant = $tenant::text AND m.namespace = doomed.namespace AND m.key = doomed.key
RETURNING octet_length(value)

-- name: expired_by_tenant
SELECT tenant, count(*) FROM {schema}.memories
WHERE expires_at <= now() AND ($tenant::text IS NULL OR tenant = $tenant::text) GROUP BY tenant

-- name: delete_expired_memories
WITH doomed AS (
    SELECT namespace, key FROM {schema}.memories WHERE tenant = $tenant::text AND expires_at <= now()
    LIMIT $limit::integer FOR UPDATE SKIP LOCKED
)
DELETE FROM {schema}.memories m USING doomed
WHERE tenant = $tenant::text AND m.namespace = doomed.namespace AND m.key = doomed.key
RETURNING octet_length(value)

-- name: replace_memory_value
-- Only if it is still $old: a put that came between must stay.
UPDATE {schema}.memories SET value = $new::bytea, terms = NULL
WHERE tenant = $tenant::text AND namespace = $namespace::text AND key = $key::text
  AND value = $old::bytea
