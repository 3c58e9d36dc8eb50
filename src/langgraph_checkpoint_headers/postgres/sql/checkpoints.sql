-- name: write
SELECT {schema}.write({write_arguments}, saver => {revision}, of_schema => {schema_name})

-- name: read
SELECT * FROM {schema}.read($1, $2, $3, $4, $5::text::jsonb, {saver})

-- name: header_info
{header_fields}, 0, created_at

-- name: list_all_headers
-- $5 to $7 say where the last page ended.
SELECT t.thread_id, json_build_array({header_fields}, 0, h.created_at)::text, h.body
FROM {schema}.headers h JOIN {schema}.threads t USING (thread_key, partition_key)
WHERE t.tenant = $9 AND h.serves IS NULL
  AND ($1::bigint IS NULL OR h.ns_key = $1)
  AND ($2::text IS NULL OR h.checkpoint_id = $2)
  AND ($3::text IS NULL OR h.checkpoint_id < $3)
  AND ($4::text IS NULL OR h.metadata @> $4::text::jsonb)
  AND ($5::text IS NULL OR (h.checkpoint_id, h.ns_key, h.thread_key) < ($5, $6::bigint, $7::uuid))
ORDER BY h.checkpoint_id DESC, h.ns_key DESC, h.thread_key DESC
LIMIT $8

-- name: blob_row
given (group_id bigint, chain integer, bases integer[], start integer, size integer)

-- name: survey
-- For each namespace key and id in $3, the header and the rows of pending writes without their
-- bytes. An id of null asks for the header of the namespace's latest checkpoint.
SELECT found.* FROM jsonb_array_elements($3::text::jsonb) wanted, LATERAL (
    SELECT ns_key, checkpoint_id, json_build_array({header_info})::text, body,
           NULL::bigint, NULL::bigint, NULL::smallint, NULL::bigint
    FROM {schema}.headers
    WHERE {of_thread} AND ns_key = (wanted->0)::bigint AND checkpoint_id = coalesce(wanted->>1, (
        SELECT checkpoint_id FROM {schema}.headers
        WHERE {of_thread} AND ns_key = (wanted->0)::bigint AND serves IS NULL
        ORDER BY checkpoint_id DESC LIMIT 1))
    UNION ALL (
        SELECT ns_key, checkpoint_id, NULL, NULL, call_id, task_key, outcome, channel_mask
        FROM {schema}.writes
        WHERE {of_thread} AND ns_key = (wanted->0)::bigint AND checkpoint_id = wanted->>1
        ORDER BY seq)
) found

-- name: take_back
-- Removes the root checkpoints $3, and the root's pending writes $4 that came after call number $5.
WITH gone AS (
    DELETE FROM {schema}.headers WHERE {of_thread} AND ns_key = 0 AND checkpoint_id = ANY ($3::text[])
)
DELETE FROM {schema}.writes
WHERE {of_thread} AND ns_key = 0 AND call_id = ANY ($4::text[]::bigint[]) AND seq > $5
