-- name: write
SELECT {schema}.write({write_arguments}, saver => {revision}, of_schema => {schema_name})

-- name: read
SELECT * FROM {schema}.read($thread_key, $reader, $ns_key, $checkpoint_id, $request::text::jsonb,
                            {saver})

-- name: header_info
{header_fields}, 0, created_at

-- name: list_all_headers
-- The arguments that begin with `after` say where the last page ended.
SELECT t.thread_id, json_build_array({header_fields}, 0, h.created_at)::text, h.body
FROM {schema}.headers h JOIN {schema}.threads t USING (thread_key, partition_key)
WHERE t.tenant = $tenant AND h.serves IS NULL
  AND ($ns_key::bigint IS NULL OR h.ns_key = $ns_key)
  AND ($checkpoint_id::text IS NULL OR h.checkpoint_id = $checkpoint_id)
  AND ($before::text IS NULL OR h.checkpoint_id < $before)
  AND ($filter::text IS NULL OR h.metadata @> $filter::text::jsonb)
  AND ($after_id::text IS NULL OR (h.checkpoint_id, h.ns_key, h.thread_key) < ($after_id,
      $after_ns_key::bigint, $after_thread_key::uuid))
ORDER BY h.checkpoint_id DESC, h.ns_key DESC, h.thread_key DESC
LIMIT $limit

-- name: blob_row
given (group_id bigint, chain integer, bases integer[], start integer, size integer)

-- name: survey
-- For each namespace key and id in $wanted, the header and the rows of pending writes without their
-- bytes. An id of null asks for the header of the namespace's latest checkpoint.
SELECT found.* FROM jsonb_array_elements($wanted::text::jsonb) wanted, LATERAL (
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
-- Removes the root checkpoints $checkpoint_ids, and the root's pending writes $stamps that came
-- after call number $after_seq.
WITH gone AS (
    DELETE FROM {schema}.headers
    WHERE {of_thread} AND ns_key = 0 AND checkpoint_id = ANY ($checkpoint_ids::text[])
)
DELETE FROM {schema}.writes
WHERE {of_thread} AND ns_key = 0 AND call_id = ANY ($stamps::text[]::bigint[]) AND seq > $after_seq
