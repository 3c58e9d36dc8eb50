-- name: summary_columns
thread_key, thread_id, {shown_status} AS status, metadata::text, created_at,
updated_at, pinned

-- name: is_listed
-- Else the row holds no checkpoint yet, and nobody has asked for an empty thread.
seq > 0 AND metadata IS NOT NULL

-- name: get_thread
SELECT {summary_columns} FROM {schema}.threads WHERE thread_key = $thread_key AND {is_listed}

-- name: make_listed
-- For a locked row. Making the thread counts as its first call, so all else takes it for a thread.
UPDATE {schema}.threads
SET seq = greatest(seq, 1), token = $token, last_chain = CASE WHEN seq = 0 THEN 0 ELSE last_chain END,
    metadata = coalesce(metadata, '{}'), updated_at = $now, active_minute = $minute
WHERE thread_key = $thread_key AND NOT ({is_listed})

-- name: update_thread
-- Sets the metadata $new_metadata, removes the keys $removed_keys, and pins or unpins unless
-- $pinned is null.
UPDATE {schema}.threads
SET metadata = (metadata || $new_metadata::text::jsonb) - $removed_keys::text[],
    pinned = coalesce($pinned, pinned)
WHERE thread_key = $thread_key AND {is_listed}
RETURNING thread_key

-- name: is_not_excluded
-- Of tenant $tenant, with metadata that contains none of $excluded.
tenant = $tenant AND {is_listed}
  AND ($excluded::text[] IS NULL OR NOT metadata @> ANY ($excluded::text[]::jsonb[]))

-- name: passes_filter
($filter::text IS NULL OR (metadata @> $filter::text::jsonb AND metadata <> '{}'))

-- name: has_status
-- One of $statuses. The part in brackets lets an index serve.
(status = ANY ($statuses::text[]) OR claim IS NOT NULL) AND {shown_status} = ANY ($statuses::text[])

-- name: is_selected
-- Also idle since $idle_since.
{is_not_excluded} AND {passes_filter} AND {has_status}
AND ($idle_since::timestamptz IS NULL OR updated_at < $idle_since)

-- name: count_selected_threads
SELECT count(*) FROM {schema}.threads WHERE {is_selected}

-- name: selected_threads_by_key
SELECT {summary_columns} FROM {schema}.threads WHERE {is_selected} AND thread_key > $after
ORDER BY thread_key LIMIT $limit

-- name: listed_thread
-- Those that come after the thread $after_key, which was last active at $after_time, in the minute
-- $after_minute.
SELECT thread_key, thread_id, status, claim, claimed_until, claim_attempt, is_answered, metadata,
       created_at, updated_at, active_minute, pinned
FROM {schema}.threads
WHERE {is_not_excluded}
  AND ($after_time::timestamptz IS NULL
       OR (active_minute <= $after_minute::bigint
           AND (updated_at, thread_key) < ($after_time, $after_key::uuid)))

-- name: unclaimed_thread
{listed_thread} AND claim IS NULL

-- name: latest_first
ORDER BY active_minute DESC, updated_at DESC, thread_key DESC

-- name: most_recent
{latest_first} LIMIT $window

-- name: list_recent_threads
-- The first $limit that pass the filter, among the $window most recent. The index is ordered within
-- each status, so take the first of each and merge them.
SELECT {summary_columns} FROM (
    ({unclaimed_thread} AND status = 'interrupted'
     AND 'interrupted' = ANY ($statuses::text[]) {most_recent})
    UNION ALL
    ({unclaimed_thread} AND status = 'error' AND 'error' = ANY ($statuses::text[]) {most_recent})
    UNION ALL
    ({unclaimed_thread} AND status = 'pending' AND 'pending' = ANY ($statuses::text[]) {most_recent})
    UNION ALL
    ({unclaimed_thread} AND status = 'done' AND 'done' = ANY ($statuses::text[]) {most_recent})
    UNION ALL
    -- Claimed threads are few, and have an index of their own.
    ({listed_thread} AND claim IS NOT NULL AND {shown_status} = ANY ($statuses::text[]) {most_recent})
    {most_recent}
) recent
WHERE {passes_filter} {latest_first} LIMIT $limit

-- name: list_matching_threads
-- The first $limit of any $window that pass the filter, and how many that was. The planner expects
-- to read all of a CTE, and so takes the index of metadata. The server reads only as many as it
-- needs.
WITH matching AS MATERIALIZED ({listed_thread} AND {passes_filter} AND {has_status})
SELECT {summary_columns}, seen
FROM (SELECT *, count(*) OVER () AS seen FROM (TABLE matching LIMIT $window) some_of_them
      {latest_first} LIMIT $limit) page
{latest_first}

-- name: waiting_questions
SELECT * FROM {schema}.waiting_questions($thread_keys::text[]::uuid[])

-- name: blobs_of_threads
-- $requests maps the keys of threads to the requests for their blobs.
SELECT key, info, data
FROM jsonb_each($requests::text::jsonb) wanted (key, request),
     {schema}.read(key::uuid, 'blobs', 0, NULL, request, {saver})

-- name: tenants_after
SELECT * FROM {schema}.tenants_after($after, $limit)

-- name: find_tenant
(SELECT tenant FROM {schema}.threads WHERE tenant = $tenant AND seq > 0 LIMIT 1)
UNION (SELECT tenant FROM {schema}.memories WHERE tenant = $tenant LIMIT 1)
