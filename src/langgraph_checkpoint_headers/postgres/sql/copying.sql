-- name: copy_blobs
INSERT INTO {schema}.blobs (thread_key, partition_key, group_id, chain, position, bases, data)
SELECT $new_thread_key::uuid, $new_partition_key::bigint, group_id, chain, position, bases, data
FROM {schema}.blobs WHERE {of_thread}

-- name: header_columns
ns_key, stamp, group_id, created_at, updated_at, has_work, predates_v4, checkpoint_id,
parent_id, namespace, serves, manifest, body

-- name: copy_headers
-- With no run_key. Where the metadata has a key of $new_metadata it takes that value, and it loses
-- the keys $removed_keys.
INSERT INTO {schema}.headers (thread_key, partition_key, metadata, {header_columns})
SELECT $new_thread_key::uuid, $new_partition_key::bigint, (metadata - $removed_keys::text[]) || (
           SELECT coalesce(jsonb_object_agg(key, value), '{}')
           FROM jsonb_each($new_metadata::text::jsonb)
           WHERE metadata ? key),
       {header_columns}
FROM {schema}.headers WHERE {of_thread}

-- name: headers_with_keys
SELECT stamp, ns_key FROM {schema}.headers WHERE {of_thread} AND metadata ?| $keys::text[]

-- name: entry_columns
ns_key, seq, fork_seq, transcript_id, parent_id, message_id, data

-- name: copy_transcripts
INSERT INTO {schema}.transcripts (thread_key, partition_key, {entry_columns})
SELECT $new_thread_key::uuid, $new_partition_key::bigint, {entry_columns} FROM {schema}.transcripts
WHERE {of_thread}

-- name: write_columns
ns_key, call_id, seq, task_key, channel_mask, slots, outcome, checkpoint_id, group_id, places, data

-- name: copy_writes
-- With no run_key, but for $deleted_run, which marks the writes of runs that were deleted.
INSERT INTO {schema}.writes (thread_key, partition_key, run_key, {write_columns})
SELECT $new_thread_key::uuid, $new_partition_key::bigint,
    CASE WHEN run_key = $deleted_run THEN run_key END, {write_columns}
FROM {schema}.writes WHERE {of_thread}

-- name: inherit_thread
UPDATE {schema}.threads SET seq = $seq, metadata = $metadata::text::jsonb,
    trimmed_channels = $trimmed_channels
WHERE thread_key = $thread_key

-- name: doom_other_writes
-- Gives the writes of all checkpoints but $kept to the deleted run $deleted_run.
UPDATE {schema}.writes SET run_key = $deleted_run
WHERE {of_thread} AND ns_key::text || ' ' || checkpoint_id <> ALL ($kept::text[])

-- name: delete_later_blobs
-- Those made after the chain $last_chain, and after all that the writes of the checkpoints $linking
-- link to.
DELETE FROM {schema}.blobs WHERE {of_thread} AND chain > $last_chain::integer AND chain > (
    SELECT coalesce(max(number), 0) FROM {schema}.writes, unnest(places) number
    WHERE {of_thread} AND ns_key::text || ' ' || checkpoint_id = ANY ($linking::text[]))
