-- name: summary_columns
thread_key, thread_id, {shown_status} AS status, metadata::text, created_at,
updated_at, pinned

-- name: is_listed
-- Else the row holds no checkpoint yet, and nobody has asked for an empty thread.
seq > 0 AND metadata IS NOT NULL

-- name: get_thread
SELECT {summary_columns} FROM {schema}.threads WHERE thread_key = $1 AND {is_listed}

-- name: make_listed
-- For a locked row. Making the thread counts as its first call, so all else takes it for a thread.
UPDATE {schema}.threads
SET seq = greatest(seq, 1), token = $2, last_chain = CASE seq WHEN 0 THEN 0 ELSE last_chain END,
    metadata = coalesce(metadata, '{}'), updated_at = $3, active_minute = $4
WHERE thread_key = $1 AND NOT ({is_listed})

-- name: update_thread
-- Sets the metadata $2, removes the keys $3, and pins or unpins unless $4 is null.
UPDATE {schema}.threads
SET metadata = (metadata || $2::text::jsonb) - $3::text[], pinned = coalesce($4, pinned)
WHERE thread_key = $1 AND {is_listed}
RETURNING thread_key

-- name: is_not_excluded
-- Of tenant $1, with metadata that contains none of $4.
tenant = $1 AND {is_listed} AND ($4::text[] IS NULL OR NOT metadata @> ANY ($4::text[]::jsonb[]))

-- name: passes_filter
($3::text IS NULL OR (metadata @> $3::text::jsonb AND metadata <> '{}'))

-- name: has_status
-- One of $2. The part in brackets lets an index serve.
(status = ANY ($2::text[]) OR claim IS NOT NULL) AND {shown_status} = ANY ($2::text[])

-- name: is_selected
-- Also idle since $5.
{is_not_excluded} AND {passes_filter} AND {has_status}
AND ($5::timestamptz IS NULL OR updated_at < $5)

-- name: count_selected_threads
SELECT count(*) FROM {schema}.threads WHERE {is_selected}

-- name: selected_threads_by_key
SELECT {summary_columns} FROM {schema}.threads WHERE {is_selected} AND thread_key > $6
ORDER BY thread_key LIMIT $7

-- name: listed_thread
-- Those that come after the thread $6, which was last active at $5, in the minute $7.
SELECT thread_key, thread_id, status, claim, claimed_until, claim_attempt, is_answered, metadata,
       created_at, updated_at, active_minute, pinned
FROM {schema}.threads
WHERE {is_not_excluded}
  AND ($5::timestamptz IS NULL
       OR (active_minute <= $7::bigint AND (updated_at, thread_key) < ($5, $6::uuid)))

-- name: unclaimed_thread
{listed_thread} AND claim IS NULL

-- name: latest_first
ORDER BY active_minute DESC, updated_at DESC, thread_key DESC

-- name: most_recent
{latest_first} LIMIT $9

-- name: list_recent_threads
-- The first $8 that pass the filter, among the $9 most recent. The index is ordered within each
-- status, so take the first of each and merge them.
SELECT {summary_columns} FROM (
    ({unclaimed_thread} AND status = 'interrupted' AND 'interrupted' = ANY ($2::text[]) {most_recent})
    UNION ALL
    ({unclaimed_thread} AND status = 'error' AND 'error' = ANY ($2::text[]) {most_recent})
    UNION ALL
    ({unclaimed_thread} AND status = 'pending' AND 'pending' = ANY ($2::text[]) {most_recent})
    UNION ALL
    ({unclaimed_thread} AND status = 'done' AND 'done' = ANY ($2::text[]) {most_recent})
    UNION ALL
    -- Claimed threads are few, and have an index of their own.
    ({listed_thread} AND claim IS NOT NULL AND {shown_status} = ANY ($2::text[]) {most_recent})
    {most_recent}
) recent
WHERE {passes_filter} {latest_first} LIMIT $8

-- name: list_matching_threads
-- The first $8 of any $9 that pass the filter, and how many that was. The planner expects to read
-- all of a CTE, and so takes the index of metadata. The server reads only as many as it needs.
WITH matching AS MATERIALIZED ({listed_thread} AND {passes_filter} AND {has_status})
SELECT {summary_columns}, seen
FROM (SELECT *, count(*) OVER () AS seen FROM (TABLE matching LIMIT $9) some_of_them
      {latest_first} LIMIT $8) page
{latest_first}

-- name: waiting_questions
SELECT * FROM {schema}.waiting_questions($1::text[]::uuid[])

-- name: blobs_of_threads
-- $1 maps the keys of threads to the requests for their blobs.
SELECT key, info, data
FROM jsonb_each($1::text::jsonb) wanted (key, request),
     {schema}.read(key::uuid, 'blobs', 0, NULL, request, {saver})

-- name: tenants_after
SELECT * FROM {schema}.tenants_after($1, $2)

-- name: find_tenant
(SELECT tenant FROM {schema}.threads WHERE tenant = $1 AND seq > 0 LIMIT 1)
UNION (SELECT tenant FROM {schema}.memories WHERE tenant = $1 LIMIT 1)
