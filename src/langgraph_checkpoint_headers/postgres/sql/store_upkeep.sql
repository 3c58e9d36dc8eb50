-- Jobs over all of a tenant's memories. $1 is the tenant.

-- name: next_tenant_with_memories
SELECT tenant FROM {schema}.memories WHERE tenant > $1::text ORDER BY tenant LIMIT 1

-- name: scan_memories
-- Up to $4 items after the one named $2 and $3, but fewer if they come to more than $5 bytes.
SELECT * FROM (
    SELECT *, sum(octet_length(value)) OVER (ORDER BY namespace, key) - octet_length(value) AS before
    FROM (
        SELECT {memory_columns}, expires_at, {is_alive} AS is_alive FROM {schema}.memories m
        WHERE tenant = $1::text AND (namespace, key) > ($2::text, $3::text)
        ORDER BY namespace, key LIMIT $4::integer
    ) page
) sized
WHERE before < $5::integer ORDER BY namespace, key

-- name: delete_memories
WITH doomed AS (
    SELECT namespace, key FROM {schema}.memories WHERE tenant = $1::text
    ORDER BY namespace, key LIMIT $2::integer FOR UPDATE
)
DELETE FROM {schema}.memories m USING doomed
WHERE tenant = $1::text AND m.namespace = doomed.namespace AND m.key = doomed.key
RETURNING octet_length(value)

-- name: expired_by_tenant
SELECT tenant, count(*) FROM {schema}.memories
WHERE expires_at <= now() AND ($1::text IS NULL OR tenant = $1::text) GROUP BY tenant

-- name: delete_expired_memories
WITH doomed AS (
    SELECT namespace, key FROM {schema}.memories WHERE tenant = $1::text AND expires_at <= now()
    LIMIT $2::integer FOR UPDATE SKIP LOCKED
)
DELETE FROM {schema}.memories m USING doomed
WHERE tenant = $1::text AND m.namespace = doomed.namespace AND m.key = doomed.key
RETURNING octet_length(value)

-- name: replace_memory_value
-- Only if it is still $4: a put that came between must stay.
UPDATE {schema}.memories SET value = $5::bytea, terms = NULL
WHERE tenant = $1::text AND namespace = $2::text AND key = $3::text AND value = $4::bytea
