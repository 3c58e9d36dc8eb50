-- name: summary_columns
thread_key, thread_id, {shown_status} AS status, metadata::text, created_at,
updated_at, pinned

-- name: is_listed
-- Else the row holds no checkpoint yet.
seq > 0 AND metadata IS NOT NULL

-- name: get_thread
SELECT {summary_columns} FROM {schema}.threads WHERE thread_key = $1 AND {is_listed}

-- name: update_thread
-- Sets the metadata $2, removes the keys $3, and pins or unpins unless $4 is null.
UPDATE {schema}.threads
SET metadata = (metadata || $2::text::jsonb) - $3::text[], pinned = coalesce($4, pinned)
WHERE thread_key = $1 AND {is_listed}
RETURNING thread_key

-- name: matches_metadata
-- Of tenant $1, with metadata that contains $3 and none of $4.
tenant = $1 AND {is_listed}
AND ($3::text IS NULL OR (metadata @> $3::text::jsonb AND metadata <> '{}'))
AND ($4::text[] IS NULL OR NOT metadata @> ANY ($4::text[]::jsonb[]))

-- name: is_selected
-- Also with one of the statuses $2, and idle since $5. The part in brackets lets an index serve.
{matches_metadata} AND ($5::timestamptz IS NULL OR updated_at < $5)
AND (status = ANY ($2::text[]) OR claim IS NOT NULL) AND {shown_status} = ANY ($2::text[])

-- name: count_selected_threads
SELECT count(*) FROM {schema}.threads WHERE {is_selected}

-- name: selected_threads_by_key
SELECT {summary_columns} FROM {schema}.threads WHERE {is_selected} AND thread_key > $6
ORDER BY thread_key LIMIT $7

-- name: listed_thread
-- Those that come after the thread $6, which was last active at $5, in the minute $7.
SELECT {summary_columns} FROM {schema}.threads
WHERE {matches_metadata}
  AND ($5::timestamptz IS NULL
       OR (active_minute <= $7::bigint AND (updated_at, thread_key) < ($5, $6::uuid)))

-- name: unclaimed_thread
{listed_thread} AND claim IS NULL

-- name: most_recent
ORDER BY active_minute DESC, updated_at DESC, thread_key DESC LIMIT $8

-- name: list_threads
-- The index is ordered within each status, so take the first of each and merge them.
({unclaimed_thread} AND status = 'interrupted' AND 'interrupted' = ANY ($2::text[]) {most_recent})
UNION ALL
({unclaimed_thread} AND status = 'error' AND 'error' = ANY ($2::text[]) {most_recent})
UNION ALL
({unclaimed_thread} AND status = 'pending' AND 'pending' = ANY ($2::text[]) {most_recent})
UNION ALL
({unclaimed_thread} AND status = 'done' AND 'done' = ANY ($2::text[]) {most_recent})
UNION ALL
-- Claimed threads are few, and have an index of their own.
({listed_thread} AND claim IS NOT NULL AND {shown_status} = ANY ($2::text[]))
ORDER BY updated_at DESC, thread_key DESC LIMIT $8

-- name: waiting_questions
-- For the threads $1, the pending writes of the latest checkpoint that hold an interrupt of a task
-- with no output. A subgraph's interrupts are also those of the task that called it.
-- A row that links to one blob, which is no edit, comes with it.
SELECT t.thread_key, t.head_id, w.group_id, w.data, b.info, b.data
FROM {schema}.threads t CROSS JOIN LATERAL (
    SELECT seq, outcome, group_id, places, data,
           bit_or(outcome) OVER (PARTITION BY task_key) AS outcomes
    FROM {schema}.writes
    WHERE thread_key = t.thread_key AND partition_key = t.partition_key AND ns_key = 0
      AND checkpoint_id = t.head_id
) w LEFT JOIN LATERAL (
    SELECT json_build_array('blob', group_id, chain, position, bases)::text AS info, data
    FROM {schema}.blobs
    WHERE thread_key = t.thread_key AND partition_key = t.partition_key AND group_id = w.group_id
      AND chain = w.places[1] AND position = 0 AND bases IS NULL AND w.places[2:] = ARRAY[1]
    OFFSET 0
) b ON true
WHERE t.thread_key = ANY ($1::text[]::uuid[]) AND outcome & 2 = 2 AND outcomes & 1 = 0
ORDER BY w.seq

-- name: blobs_of_threads
-- $1 maps the keys of threads to the requests for their blobs.
SELECT key, info, data
FROM jsonb_each($1::text::jsonb) wanted (key, request),
     {schema}.read(key::uuid, 'blobs', 0, NULL, request, {saver})

-- name: tenants_after
-- Looks at $2 rows, so the next call skips the rest of a large tenant's.
SELECT DISTINCT tenant
FROM (
    (SELECT tenant FROM {schema}.threads WHERE tenant > $1 AND seq > 0 ORDER BY tenant LIMIT $2)
    UNION ALL (SELECT tenant FROM {schema}.memories WHERE tenant > $1 ORDER BY tenant LIMIT $2)
    ORDER BY tenant LIMIT $2
) page
ORDER BY tenant

-- name: find_tenant
(SELECT tenant FROM {schema}.threads WHERE tenant = $1 AND seq > 0 LIMIT 1)
UNION (SELECT tenant FROM {schema}.memories WHERE tenant = $1 LIMIT 1)
