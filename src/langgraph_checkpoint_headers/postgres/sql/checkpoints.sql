-- name: write
SELECT {schema}.write($1, $2, $3, $4::text::jsonb, $5::text::jsonb, $6::text::jsonb, $7::text::jsonb,
    $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20, $21, $22, $23, $24::text::jsonb)

-- name: read
SELECT * FROM {schema}.read($1, $2, $3, $4, $5::text::jsonb)

-- name: header_info
'header', h.namespace, h.ns_key, h.checkpoint_id, h.parent_id, h.stamp, h.group_id,
h.manifest::text, h.serves, 0, h.created_at

-- name: list_all_headers
-- $5 to $7 say where the last page ended.
SELECT t.thread_id, json_build_array({header_info})::text, h.body
FROM {schema}.headers h JOIN {schema}.threads t USING (thread_key, partition_key)
WHERE t.tenant = $9 AND h.serves IS NULL
  AND ($1::bigint IS NULL OR h.ns_key = $1)
  AND ($2::text IS NULL OR h.checkpoint_id = $2)
  AND ($3::text IS NULL OR h.checkpoint_id < $3)
  AND ($4::text IS NULL OR h.metadata @> $4::text::jsonb)
  AND ($5::text IS NULL OR (h.checkpoint_id, h.ns_key, h.thread_key) < ($5, $6::bigint, $7::uuid))
ORDER BY h.checkpoint_id DESC, h.ns_key DESC, h.thread_key DESC
LIMIT $8
