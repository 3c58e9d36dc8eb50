-- name: whole_thread_row
SELECT * FROM {schema}.threads WHERE thread_key = $thread_key

-- name: wanted_rows
-- $ctids comes from `rows_to_move`.
WHERE {of_thread} AND ctid = ANY ($ctids::text[]::tid[])

-- name: whole_blobs
SELECT * FROM {schema}.blobs {wanted_rows}

-- name: whole_headers
SELECT * FROM {schema}.headers {wanted_rows}

-- name: whole_transcripts
SELECT * FROM {schema}.transcripts {wanted_rows}

-- name: whole_writes
SELECT * FROM {schema}.writes {wanted_rows}

-- name: restore_blobs
INSERT INTO {schema}.blobs SELECT * FROM unnest($rows::{schema}.blobs[])

-- name: restore_headers
INSERT INTO {schema}.headers SELECT * FROM unnest($rows::{schema}.headers[])

-- name: restore_transcripts
INSERT INTO {schema}.transcripts SELECT * FROM unnest($rows::{schema}.transcripts[])

-- name: restore_writes
INSERT INTO {schema}.writes SELECT * FROM unnest($rows::{schema}.writes[])

-- name: restore_threads
INSERT INTO {schema}.threads SELECT * FROM unnest($rows::{schema}.threads[])

-- name: drop_empty_thread_row
DELETE FROM {schema}.threads WHERE thread_key = $thread_key AND seq = 0 RETURNING *

-- name: headers_to_examine
SELECT ns_key, checkpoint_id, json_build_array({header_info})::text AS info, body
FROM {schema}.headers h WHERE {of_thread} ORDER BY ns_key, checkpoint_id

-- name: delete_unreadable
-- The headers $headers and the pending writes of the checkpoints $writes.
WITH gone AS (
    DELETE FROM {schema}.headers
    WHERE {of_thread} AND ns_key::text || ' ' || checkpoint_id = ANY ($headers::text[])
)
DELETE FROM {schema}.writes
WHERE {of_thread} AND ns_key::text || ' ' || checkpoint_id = ANY ($writes::text[])
