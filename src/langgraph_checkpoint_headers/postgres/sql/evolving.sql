-- name: is_chosen
-- Of tenant $1 or with null of any, and with metadata that contains $2.
seq > 0 AND ($1::text IS NULL OR tenant = $1) AND ($2::text IS NULL OR metadata @> $2::text::jsonb)

-- name: count_chosen_threads
SELECT count(*) FROM {schema}.threads WHERE {is_chosen}

-- name: chosen_threads
SELECT thread_key, tenant, thread_id FROM {schema}.threads
WHERE {is_chosen} AND thread_key > $3 ORDER BY thread_key LIMIT $4

-- name: named_threads
(SELECT thread_key, partition_key, head_id, {thread_info} AS thread FROM {schema}.threads
 WHERE {is_chosen} AND thread_key = ANY ($3::text[]::uuid[]))

-- name: in_thread_of_tip
thread_key = t.thread_key AND partition_key = t.partition_key

-- name: tip_columns
-- Of the header `h` in the thread `t`: itself, its pending writes, and the blobs that may name nodes
-- or keys, unless they are edits. The last two are JSON lists of a reader's rows, with bytes in hex.
t.thread_key, t.thread, json_build_array({header_fields})::text, body,
(SELECT json_agg(json_build_array(
            json_build_array('writes', ns_key, checkpoint_id, seq, call_id, channel_mask, group_id)::text,
            encode(data, 'hex')))::text
 FROM {schema}.writes
 WHERE {in_thread_of_tip} AND ns_key = h.ns_key
   AND checkpoint_id = ANY (ARRAY[h.checkpoint_id, CASE WHEN h.predates_v4 THEN h.parent_id END])),
(SELECT json_agg(json_build_array(
            json_build_array('blob', group_id, chain, position, bases)::text, encode(data, 'hex')))::text
 FROM {schema}.blobs
 WHERE {in_thread_of_tip} AND group_id = h.group_id AND position = 0 AND bases IS NULL
   AND chain = ANY (ARRAY(
       SELECT chain FROM (SELECT h.manifest) own, {links}
       WHERE length = 1 AND (channel IN ('__pregel_tasks', '__start__') OR channel LIKE 'join:%'))))

-- name: header_of_tip
namespace, ns_key, checkpoint_id, parent_id, stamp, group_id, manifest, serves, predates_v4, body

-- name: latest_tips
-- Of the threads $3, the latest checkpoint of the root, of each subgraph with a memory, and of each
-- subgraph call that started from the root's.
SELECT {tip_columns} FROM {named_threads} t CROSS JOIN LATERAL (
    SELECT {header_of_tip} FROM {schema}.headers
    WHERE {in_thread_of_tip} AND ns_key = 0 AND checkpoint_id = t.head_id LIMIT 1
) h
UNION ALL
SELECT {tip_columns} FROM {named_threads} t CROSS JOIN LATERAL (
    SELECT DISTINCT ON (ns_key) {header_of_tip} FROM {schema}.headers
    WHERE {in_thread_of_tip} AND (ns_key < 0 OR ns_key > 0) AND serves IS NULL
      AND (strpos(namespace, ':') = 0 OR metadata->'parents'->>'' = t.head_id)
    ORDER BY ns_key DESC, checkpoint_id DESC
) h

-- name: all_tips
-- Of the threads $3, each checkpoint that is not the parent of the next one in its namespace. So the
-- last of every branch is among them.
SELECT {tip_columns} FROM {named_threads} t CROSS JOIN LATERAL (
    SELECT {header_of_tip},
           lead(parent_id) OVER (PARTITION BY ns_key ORDER BY checkpoint_id) AS parent_of_next
    FROM {schema}.headers WHERE {in_thread_of_tip} AND serves IS NULL
) h
WHERE parent_of_next IS DISTINCT FROM checkpoint_id

-- name: move_headers
-- $3 maps the keys of namespaces to their new keys and names.
UPDATE {schema}.headers
SET ns_key = ($3::text::jsonb->ns_key::text->>0)::bigint, namespace = $3::text::jsonb->ns_key::text->>1
WHERE {of_thread} AND $3::text::jsonb ? ns_key::text

-- name: move_transcripts
UPDATE {schema}.transcripts SET ns_key = ($3::text::jsonb->ns_key::text->>0)::bigint
WHERE {of_thread} AND $3::text::jsonb ? ns_key::text

-- name: move_writes
UPDATE {schema}.writes SET ns_key = ($3::text::jsonb->ns_key::text->>0)::bigint
WHERE {of_thread} AND $3::text::jsonb ? ns_key::text

-- name: move_tasks
-- $3 maps the keys of tasks to their new ones.
UPDATE {schema}.writes SET task_key = ($3::text::jsonb->>task_key::text)::bigint
WHERE {of_thread} AND $3::text::jsonb ? task_key::text

-- name: update_metadata_of_headers
-- $3 maps stamps to the keys of metadata that change.
UPDATE {schema}.headers SET metadata = metadata || ($3::text::jsonb->stamp::text)
WHERE {of_thread} AND $3::text::jsonb ? stamp::text
