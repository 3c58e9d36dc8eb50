-- Each of these makes one pass over a thread's rows, and tests them against a hashed array or a
-- JSON object. A join could be planned for a small thread, and take quadratic time on a huge one.

-- name: started_from
-- A call's namespace holds a task's id, which has the shape of a UUID. A node may choose a name of
-- that shape too, and then the put has marked it.
CASE WHEN namespace ~ ':[0-9a-f]{8,8}(-[0-9a-f]{4,4}){3,3}-[0-9a-f]{12,12}'
          AND NOT metadata ? '__remembers__'
     THEN metadata->'parents'->>'' END

-- name: may_hold_snapshot
strpos(manifest::text, ',true') > 0

-- name: outline
-- Of the namespaces $ns_keys, or of all.
SELECT ns_key, checkpoint_id, stamp, group_id, serves IS NOT NULL,
       coalesce(created_at > now() - $younger_than::interval, false),
       coalesce(run_key = ANY ($run_keys::text[]::uuid[]), false),
       predates_v4 OR serves IS NOT NULL OR {may_hold_snapshot}
           OR metadata ?| ARRAY['counters_since_delta_snapshot', 'delta_writes_versioned'],
       {started_from}
FROM {schema}.headers
WHERE {of_thread} AND ($ns_keys::text[] IS NULL OR ns_key = ANY ($ns_keys::text[]::bigint[]))
ORDER BY ns_key DESC, checkpoint_id DESC

-- name: subgraphs_that_may_stay
-- All but the calls that are old throughout, and started from one of the root checkpoints
-- $going_roots or from one before $oldest_id.
SELECT DISTINCT ns_key FROM {schema}.headers
WHERE {of_thread} AND (ns_key < 0 OR ns_key > 0)
  AND (created_at > now() - $older_than::interval
       OR ({started_from} = ANY ($going_roots::text[])
           OR {started_from} < $oldest_id::text COLLATE "C") IS NOT TRUE)

-- name: delta_channels
-- The DeltaChannels that the headers of the namespaces $ns_keys name. A null stands for unnamed ones.
SELECT DISTINCT ns_key, name FROM {schema}.headers, LATERAL (
    SELECT jsonb_object_keys(metadata->'counters_since_delta_snapshot')
    WHERE jsonb_typeof(metadata->'counters_since_delta_snapshot') = 'object'
    UNION ALL
    SELECT unnest(serves) WHERE serves IS NOT NULL
    UNION ALL
    SELECT channel FROM {links} WHERE {may_hold_snapshot} AND is_snapshot
    UNION ALL
    SELECT NULL WHERE metadata ? 'delta_writes_versioned'
) named (name)
WHERE {of_thread} AND ns_key = ANY ($ns_keys::text[]::bigint[])

-- name: read_headers
-- Those with the stamps $stamps, which are in the namespaces $ns_keys, or all.
SELECT json_build_array({header_info})::text, body FROM {schema}.headers h
WHERE {of_thread} AND ($stamps::text[] IS NULL
                       OR stamp = ANY ($stamps::text[]::bigint[])
                       AND ns_key = ANY ($ns_keys::text[]::bigint[]))
ORDER BY ns_key, checkpoint_id

-- name: index_writes
SELECT ns_key, checkpoint_id, call_id, run_key, group_id, octet_length(data) AS size
FROM {schema}.writes
WHERE {of_thread} AND ($checkpoints::text[] IS NULL
                       OR ns_key::text || ' ' || checkpoint_id = ANY ($checkpoints))
  AND ($channel_mask::bigint = -1 OR channel_mask & $channel_mask <> 0)
  AND ($group_ids::text[] IS NULL OR group_id = ANY ($group_ids::text[]::bigint[]))
ORDER BY seq

-- name: read_writes
SELECT w.data FROM jsonb_array_elements($wanted::text::jsonb) WITH ORDINALITY AS wanted (key, place),
LATERAL (
    SELECT data FROM {schema}.writes
    WHERE {of_thread} AND ns_key = (key->0)::bigint AND checkpoint_id = key->>1
      AND call_id = (key->2)::bigint
    LIMIT 1
) w
ORDER BY place

-- name: near_given
-- In the namespaces $ns_keys, and within the range of the ids $checkpoint_ids. Without this, each
-- page of a rewrite would read the whole thread.
{of_thread} AND ns_key = ANY ($ns_keys::text[]::bigint[])
AND checkpoint_id BETWEEN (SELECT min(id COLLATE "C") FROM unnest($checkpoint_ids::text[]) id)
                      AND (SELECT max(id COLLATE "C") FROM unnest($checkpoint_ids::text[]) id)

-- name: replace_writes
-- $changes maps each row's call id to its new columns, and $payload holds the bytes.
WITH emptied AS (
    DELETE FROM {schema}.writes
    WHERE {near_given} AND $changes::text::jsonb->call_id::text->>'slots' = '0'
)
UPDATE {schema}.writes SET (run_key, slots, outcome, channel_mask, group_id, places, data) = (
    SELECT run_key, slots, outcome, channel_mask, group_id, places,
        substr($payload::bytea, start, size)
    FROM jsonb_to_record($changes::text::jsonb->call_id::text) AS given (
        run_key uuid, slots integer, outcome smallint, channel_mask bigint, group_id bigint,
        places integer[], start integer, size integer))
WHERE {near_given} AND $changes::text::jsonb->call_id::text->>'slots' <> '0'

-- name: being_replaced
{near_given} AND $changes::text::jsonb ? stamp::text

-- name: replace_headers
-- $changes maps each header's stamp to its new columns, and $payload holds the bodies. Returns the
-- old ones' size.
WITH replaced AS (
    UPDATE {schema}.headers SET (parent_id, group_id, manifest, serves, body) = (
        SELECT parent_id, group_id, manifest::json, serves, substr($payload::bytea, start, size)
        FROM jsonb_to_record($changes::text::jsonb->stamp::text) AS given (
            parent_id text, group_id bigint, manifest text, serves text[], start integer, size integer))
    WHERE {being_replaced}
)
{foresee_replace_headers}

-- name: foresee_replace_headers
-- Each statement that is named so gives the answer of its namesake, and changes nothing.
SELECT coalesce(sum(octet_length(body)), 0) FROM {schema}.headers
WHERE {being_replaced} AND $payload::bytea IS NOT NULL

-- name: unlist_metadata_writes
UPDATE {schema}.headers SET metadata = metadata - 'writes' WHERE {of_thread} AND metadata ? 'writes'

-- name: insert_blobs
INSERT INTO {schema}.blobs (thread_key, partition_key, group_id, chain, position, bases, data)
SELECT $thread_key::uuid, $partition_key::bigint, group_id, chain, 0, bases,
    substr($payload::bytea, start, size)
FROM jsonb_to_recordset($blobs::text::jsonb) AS {blob_row}

-- name: group_sizes
-- How many blobs each group has. Also the call id of each row of pending writes that links to some,
-- and their places.
SELECT group_id, count(*), NULL::text FROM {schema}.blobs WHERE {of_thread} GROUP BY group_id
UNION ALL
SELECT group_id, call_id, to_json(places)::text FROM {schema}.writes
WHERE {of_thread} AND group_id IS NOT NULL

-- name: other_groups
FROM {schema}.blobs WHERE {of_thread} AND group_id <> ALL ($staying_groups::text[]::bigint[])

-- name: delete_other_groups
WITH gone AS (DELETE {other_groups} RETURNING octet_length(data) AS bytes)
SELECT coalesce(sum(bytes), 0) FROM gone

-- name: foresee_delete_other_groups
SELECT coalesce(sum(octet_length(data)), 0) {other_groups}

-- name: going_headers
-- All but those with the stamps $staying_stamps.
FROM {schema}.headers WHERE {of_thread} AND stamp <> ALL ($staying_stamps::text[]::bigint[])

-- name: going_writes
-- Those of the headers that go. Also those of the runs $doomed_runs, unless they hang on one of
-- $serving, and those before the id $oldest_id that hang on none of $staying, which stay.
FROM {schema}.writes
WHERE {of_thread} AND (
    (ns_key, checkpoint_id) IN (SELECT ns_key, checkpoint_id FROM gone)
    OR (run_key = ANY ($doomed_runs::text[]::uuid[])
        AND ns_key::text || ' ' || checkpoint_id <> ALL ($serving::text[]))
    OR (checkpoint_id < $oldest_id::text
        AND ns_key::text || ' ' || checkpoint_id <> ALL ($staying::text[])))

-- name: what_went
-- How many checkpoints, writes and bytes, and whether there are transcripts.
count(*) FILTER (WHERE serves IS NULL),
(SELECT coalesce(sum(slots), 0) FROM their_writes),
coalesce(sum(bytes), 0) + (SELECT coalesce(sum(bytes), 0) FROM their_writes),
EXISTS (SELECT FROM {schema}.transcripts WHERE {of_thread})

-- name: delete_checkpoints
WITH gone AS (
    DELETE {going_headers} RETURNING ns_key, checkpoint_id, serves, octet_length(body) AS bytes
), their_writes AS (
    DELETE {going_writes} RETURNING slots, octet_length(data) AS bytes
)
SELECT {what_went}, '[]' FROM gone

-- name: foresee_delete_checkpoints
-- The last column has the call ids of the writes that would have gone, and that link to blobs.
WITH gone AS MATERIALIZED (
    SELECT ns_key, checkpoint_id, serves, octet_length(body) AS bytes {going_headers}
), their_writes AS (
    SELECT call_id, group_id, slots, octet_length(data) AS bytes {going_writes}
)
SELECT {what_went}, to_json(ARRAY(SELECT call_id FROM their_writes WHERE group_id IS NOT NULL))::text
FROM gone

-- name: claim_on_thread
SELECT claim, claimed_until, claim_attempt FROM {schema}.threads
WHERE thread_key = $thread_key AND claim IS NOT NULL

-- name: hand_claim_back
UPDATE {schema}.threads SET claim = $claim, claimed_until = $claimed_until,
    claim_attempt = $claim_attempt WHERE thread_key = $thread_key

-- name: transcript_forks
SELECT ns_key, transcript_id, parent_id, fork_seq FROM {schema}.transcripts
WHERE {of_thread} AND seq = 0

-- name: going_entries
FROM {schema}.transcripts
WHERE {of_thread} AND seq > ($last_seqs::text::jsonb->(ns_key::text || ' ' || transcript_id))::integer

-- name: delete_entries
WITH gone AS (DELETE {going_entries} RETURNING octet_length(data) AS bytes)
SELECT coalesce(sum(bytes), 0) FROM gone

-- name: foresee_delete_entries
SELECT coalesce(sum(octet_length(data)), 0) {going_entries}

-- name: ends_in_cipher_name
-- An envelope ends in the name of its cipher, or in msgpack's nil.
{of_thread} AND substr(data, octet_length(data)) <> decode('c0', 'hex')

-- name: is_encrypted
-- Whether any of the thread's state is.
SELECT EXISTS (SELECT FROM {schema}.blobs WHERE {ends_in_cipher_name})
    OR EXISTS (SELECT FROM {schema}.writes WHERE {ends_in_cipher_name})
    OR EXISTS (SELECT FROM {schema}.transcripts WHERE {ends_in_cipher_name} AND seq > 0)

-- name: read_entries
SELECT seq, data FROM {schema}.transcripts
WHERE {of_thread} AND ns_key = $ns_key AND transcript_id = $transcript_id AND seq > 0

-- name: replace_entries
UPDATE {schema}.transcripts
SET data = substr($payload::bytea, ($changes::text::jsonb->seq::text->0)::integer,
                  ($changes::text::jsonb->seq::text->1)::integer)
WHERE {of_thread} AND ns_key = $ns_key AND transcript_id = $transcript_id AND seq > 0
