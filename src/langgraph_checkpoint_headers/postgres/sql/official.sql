-- Statements on the tables of langgraph-checkpoint-postgres. They run through asyncpg or psycopg,
-- so arguments are only text, integers and bytes.

-- name: official_threads
SELECT thread_id FROM (
    (SELECT DISTINCT thread_id FROM checkpoints
     WHERE $after::text IS NULL OR thread_id > $after::text ORDER BY 1 LIMIT $limit::integer)
    UNION
    (SELECT DISTINCT thread_id FROM checkpoint_writes
     WHERE $after::text IS NULL OR thread_id > $after::text ORDER BY 1 LIMIT $limit::integer)
) found ORDER BY 1 LIMIT $limit::integer

-- name: official_thread_count
SELECT count(*) FROM (SELECT DISTINCT thread_id FROM checkpoints) threads

-- name: official_in_page
thread_id = ANY ($thread_ids::text::text[])

-- name: official_tenants
-- Each thread with each tenant that its checkpoints name, and with null if one of them names none.
SELECT DISTINCT thread_id, nullif(metadata->>$key::text, '') FROM checkpoints WHERE {official_in_page}

-- name: official_sizes
-- About how many bytes it takes to fetch each thread.
SELECT thread_id, coalesce(sum(size), 0)::bigint FROM (
    SELECT thread_id, pg_column_size(checkpoint) + pg_column_size(metadata) AS size
    FROM checkpoints WHERE {official_in_page}
    UNION ALL SELECT thread_id, octet_length(blob) FROM checkpoint_blobs WHERE {official_in_page}
    UNION ALL SELECT thread_id, octet_length(blob) FROM checkpoint_writes WHERE {official_in_page}
) stored GROUP BY thread_id

-- name: official_absent
-- Those of the thread ids $thread_ids of which it holds nothing.
SELECT id FROM jsonb_array_elements_text($thread_ids::text::jsonb) id
WHERE NOT EXISTS (SELECT FROM checkpoints WHERE thread_id = id)
  AND NOT EXISTS (SELECT FROM checkpoint_writes WHERE thread_id = id)

-- name: official_columns
SELECT attname::text FROM pg_catalog.pg_attribute WHERE attrelid = to_regclass('checkpoint_writes')

-- name: official_rows
-- All that these threads hold, in one snapshot, and if $with_values is 1 with the values. Each row
-- has its thread, table, namespace, name, size on disk and size in memory, and then what its table
-- adds.
SELECT thread_id, 'checkpoints', checkpoint_ns, checkpoint_id,
       pg_column_size(checkpoint) + pg_column_size(metadata), pg_column_size(checkpoint),
       (metadata->'step' = '-1')::integer, parent_checkpoint_id, checkpoint->>'ts',
       (checkpoint->'channel_versions')::text,
       CASE WHEN $with_values::integer = 1
            THEN '[' || checkpoint::text || ',' || metadata::text || ']' END,
       NULL::bytea
FROM checkpoints WHERE {official_in_page}
UNION ALL
SELECT thread_id, 'blobs', checkpoint_ns, channel, {official_blob_sizes}, NULL, version, type, NULL,
       NULL, CASE WHEN $with_values::integer = 1 THEN blob END
FROM checkpoint_blobs WHERE {official_in_page}
UNION ALL
SELECT thread_id, 'writes', checkpoint_ns, checkpoint_id, {official_blob_sizes}, idx, task_id,
       task_path, channel, type, CASE WHEN $with_values::integer = 1 THEN blob END
FROM checkpoint_writes WHERE {official_in_page}

-- name: official_blob_sizes
coalesce(pg_column_size(blob), 0), coalesce(octet_length(blob), 0)

-- name: official_checkpoints
-- One statement, so that a prune cannot take the blobs of a checkpoint that was read.
-- The LIMIT on the keys tells the planner how few there are. Otherwise it guesses 100, and thinks
-- the query costly enough to spend time on JIT compilation.
WITH wanted AS MATERIALIZED (
    SELECT c.*, (
        SELECT json_object_agg(v.key, v.value)
        FROM jsonb_each_text(c.checkpoint->'channel_versions') v, LATERAL (
            SELECT FROM checkpoint_blobs
            WHERE thread_id = $thread_id::text AND checkpoint_ns = c.checkpoint_ns AND channel = v.key
              AND version = v.value AND type <> 'empty'
            LIMIT 1
        ) b
    ) AS blobs
    FROM (SELECT jsonb_array_elements($wanted::text::jsonb) AS key
          LIMIT jsonb_array_length($wanted::text::jsonb)) keys, LATERAL (
        SELECT * FROM checkpoints
        WHERE thread_id = $thread_id::text AND checkpoint_ns = key->>0 AND checkpoint_id = key->>1
        LIMIT 1
    ) c
)
SELECT json_build_array(checkpoint_ns, checkpoint_id, parent_checkpoint_id, checkpoint, metadata,
                        blobs)::text, NULL::bytea
FROM wanted
UNION ALL
SELECT json_build_array(ns, key, value, b.type)::text, coalesce(b.blob, '')
FROM (SELECT DISTINCT checkpoint_ns AS ns, key, value FROM wanted, json_each_text(blobs)) used,
LATERAL (
    SELECT type, blob FROM checkpoint_blobs
    WHERE thread_id = $thread_id::text AND checkpoint_ns = ns AND channel = key AND version = value
    LIMIT 1
) b

-- name: official_writes
SELECT checkpoint_ns, checkpoint_id, task_id, task_path, idx, channel, type, blob
FROM jsonb_array_elements($wanted::text::jsonb) WITH ORDINALITY AS wanted (key, place), LATERAL (
    SELECT * FROM checkpoint_writes
    WHERE thread_id = $thread_id::text AND checkpoint_ns = key->>0 AND checkpoint_id = key->>1
      AND task_id = key->>2 AND idx = (key->3)::integer
    LIMIT 1
) w
ORDER BY place

-- name: official_blobs
SELECT checkpoint_ns, channel, version, type, coalesce(blob, '')
FROM jsonb_array_elements($wanted::text::jsonb) key, LATERAL (
    SELECT * FROM checkpoint_blobs
    WHERE thread_id = $thread_id::text AND checkpoint_ns = key->>0 AND channel = key->>1
      AND version = key->>2
    LIMIT 1
) b

-- name: official_put_writes
INSERT INTO checkpoint_writes (thread_id, checkpoint_ns, checkpoint_id, task_id, task_path, idx,
                               channel, type, blob)
SELECT $thread_id::text, new->>0, new->>1, new->>2, new->>3, (new->4)::integer, new->>5, new->>6,
       substr($payload::bytea, (new->7)::integer, (new->8)::integer)
FROM jsonb_array_elements($writes::text::jsonb) new
ON CONFLICT (thread_id, checkpoint_ns, checkpoint_id, task_id, idx) DO UPDATE
SET channel = excluded.channel, type = excluded.type, blob = excluded.blob
WHERE excluded.idx < 0

-- name: official_put_checkpoints
WITH blobs AS (
    INSERT INTO checkpoint_blobs (thread_id, checkpoint_ns, channel, version, type, blob)
    SELECT $thread_id::text, new->>0, new->>1, new->>2, new->>3,
           substr($payload::bytea, (new->4)::integer, (new->5)::integer)
    FROM jsonb_array_elements($blobs::text::jsonb) new
    ON CONFLICT DO NOTHING
)
INSERT INTO checkpoints (thread_id, checkpoint_ns, checkpoint_id, parent_checkpoint_id, checkpoint,
                         metadata)
SELECT $thread_id::text, new->>0, new->>1, new->>2, new->3, new->4
FROM jsonb_array_elements($checkpoints::text::jsonb) new
ON CONFLICT (thread_id, checkpoint_ns, checkpoint_id) DO UPDATE
SET checkpoint = excluded.checkpoint, metadata = excluded.metadata

-- name: official_deletes
WITH checkpoints AS (
    DELETE FROM checkpoints WHERE thread_id = $thread_id::text
), blobs AS (
    DELETE FROM checkpoint_blobs WHERE thread_id = $thread_id::text
), writes AS (
    DELETE FROM checkpoint_writes WHERE thread_id = $thread_id::text
)

-- name: official_delete
{official_deletes} SELECT

-- name: official_remind
-- Leaves the reminder $reminder in namespace $namespace.
INSERT INTO checkpoint_writes (thread_id, checkpoint_ns, checkpoint_id, task_id, idx, channel, type,
                               blob)
VALUES ($thread_id::text, $namespace::text, $reminder::text, '', 0, '', 'null', '')

-- name: official_delete_and_remind
{official_deletes} {official_remind}

-- name: official_reminders
SELECT checkpoint_id FROM checkpoint_writes
WHERE thread_id = $thread_id::text AND checkpoint_ns = $namespace::text

-- name: official_clear_reminders
DELETE FROM checkpoint_writes
WHERE thread_id = $thread_id::text AND checkpoint_ns = $namespace::text
  AND $reminders::text::jsonb ? checkpoint_id

-- name: official_fingerprint
-- One row equals `fingerprint` while both savers hold the same checkpoints and finished tasks from
-- $oldest_id on, and no reminder. The other rows are the interrupts, resumes and errors from id
-- $recent_id on.
SELECT NULL, NULL, NULL, NULL, NULL, concat_ws(' ',
    (SELECT coalesce(sum(hashtext(checkpoint_id)), 0) FROM checkpoints
     WHERE thread_id = $thread_id::text AND checkpoint_id COLLATE "C" >= $oldest_id::text),
    (SELECT coalesce(sum(hashtext(checkpoint_id)), 0) FROM (
        SELECT DISTINCT checkpoint_ns, checkpoint_id, task_id FROM checkpoint_writes
        WHERE thread_id = $thread_id::text AND idx >= 0 AND channel <> '__error_source_node__'
          AND (checkpoint_id COLLATE "C" >= $oldest_id::text
               OR checkpoint_ns = $namespace::text)) tasks)
), NULL::bytea
UNION ALL
SELECT checkpoint_ns, checkpoint_id, task_id, idx, channel, type, blob FROM checkpoint_writes
WHERE thread_id = $thread_id::text AND idx < 0 AND checkpoint_id COLLATE "C" >= $recent_id::text
