-- Rows are fetched through LATERAL sub-selects, never joined in sets: the planner takes a huge
-- thread for an average one, and a join planned that way can take quadratic time.

-- name: write
SELECT {schema}.write($1, $2::text::jsonb, $3)

-- name: read
SELECT * FROM {schema}.read($1, $2, $3, $4, $5, $6)

-- name: thread_row
SELECT json_build_array('thread', partition_key, generation, seq, tip_id)::text, NULL::bytea
FROM {schema}.threads WHERE thread_key = $1

-- name: header_info
'header', h.namespace, h.ns_key, h.checkpoint_id, h.parent_id, h.stamp, h.group_id,
h.manifest::text, h.serves

-- name: chain_row
SELECT json_build_array('chain', c.group_id, c.chain)::text, (
    SELECT string_agg(b.data, '' ORDER BY b.position) FROM {schema}.blobs b
    WHERE b.thread_key = $1 AND b.partition_key = $2 AND b.group_id = c.group_id
      AND b.chain = c.chain AND b.position < c.length)

-- name: read_checkpoints
WITH header AS (
    SELECT h.*, wanted.place
    FROM unnest($3::text[], $4::text[]) WITH ORDINALITY AS wanted (ns_key, id, place),
    LATERAL (
        SELECT * FROM {schema}.headers
        WHERE thread_key = $1 AND partition_key = $2 AND ns_key = wanted.ns_key::bigint
          AND checkpoint_id = wanted.id
        LIMIT 1
    ) h
)
{thread_row}
UNION ALL
SELECT json_build_array({header_info}, h.place)::text, h.body FROM header h
UNION ALL
{chain_row}
FROM (
    SELECT h.group_id, (link->>0)::integer AS chain, max((link->>1)::integer) AS length
    FROM header h, json_each(h.manifest) AS manifest (channel, link)
    WHERE link->>1 <> '0'
    GROUP BY 1, 2
) c
UNION ALL
SELECT json_build_array('writes', wanted.ns_key, wanted.id, w.seq)::text, w.data
FROM (
    SELECT ns_key, checkpoint_id FROM header
    UNION
    SELECT ns_key, parent_id FROM header WHERE predates_v4
) AS wanted (ns_key, id),
LATERAL (
    SELECT seq, data FROM {schema}.writes
    WHERE thread_key = $1 AND partition_key = $2 AND ns_key = wanted.ns_key
      AND checkpoint_id = wanted.id
    OFFSET 0
) w

-- name: read_history
-- $5 maps each channel to its bit in a write's channel_mask. `wanted` is the part of it that an
-- ancestor is asked for, and `unseeded` what is left for the next.
WITH RECURSIVE target AS (
    SELECT parent_id FROM {schema}.headers
    WHERE thread_key = $1 AND partition_key = $2 AND ns_key = $3
      AND ($4::text IS NULL OR checkpoint_id = $4) AND serves IS NULL
    ORDER BY checkpoint_id DESC LIMIT 1
), walk (depth, header, parent_id, wanted, unseeded) AS (
    SELECT 0, NULL::{schema}.headers, parent_id, NULL::jsonb, $5::text::jsonb FROM target
    UNION ALL
    SELECT depth + 1, step.header, (step.header).parent_id, unseeded,
           unseeded - ARRAY(SELECT json_object_keys((step.header).manifest))
    FROM walk, LATERAL (
        SELECT h AS header FROM {schema}.headers h
        WHERE thread_key = $1 AND partition_key = $2 AND ns_key = $3
          AND checkpoint_id = walk.parent_id
        LIMIT 1
    ) step
    -- No honest walk is longer than the thread has had calls.
    WHERE unseeded <> '{}'
      AND depth < (SELECT seq FROM {schema}.threads WHERE thread_key = $1)
), step AS MATERIALIZED (
    SELECT (header).*, depth, wanted, unseeded, (
        SELECT bit_or(channel_mask) FROM {schema}.writes
        WHERE thread_key = $1 AND partition_key = $2 AND ns_key = $3
          AND checkpoint_id = (header).checkpoint_id
    ) & (SELECT bit_or(value::bigint) FROM jsonb_each(wanted)) <> 0 AS is_written
    FROM walk WHERE depth > 0
)
{thread_row}
UNION ALL
SELECT '["target"]', NULL FROM target
UNION ALL
SELECT json_build_array({header_info}, h.depth)::text, h.body FROM step h
WHERE is_written OR wanted <> unseeded
UNION ALL
{chain_row}
FROM (
    SELECT h.group_id, (link->>0)::integer AS chain, (link->>1)::integer AS length
    FROM step h, json_each(h.manifest) AS manifest (channel, link)
    WHERE wanted <> unseeded AND wanted ? channel
) c
UNION ALL
SELECT json_build_array('writes', $3, step.checkpoint_id, w.seq)::text, w.data
FROM step, LATERAL (
    SELECT seq, data FROM {schema}.writes
    WHERE thread_key = $1 AND partition_key = $2 AND ns_key = $3
      AND checkpoint_id = step.checkpoint_id
    OFFSET 0
) w
WHERE is_written

-- name: read_transcript
-- With the transcript's own next entry, if it has one.
WITH RECURSIVE lineage (transcript_id, head, last) AS (
    SELECT $5::text COLLATE "C", $6::integer, $6::integer + 1
    UNION
    SELECT fork.parent_id, least(head, fork.fork_seq), least(head, fork.fork_seq)
    FROM lineage, LATERAL (
        SELECT parent_id, fork_seq FROM {schema}.transcripts
        WHERE thread_key = $1 AND partition_key = $2 AND ns_key = $3
          AND transcript_id = lineage.transcript_id AND seq = 0 AND fork_seq > 0
        LIMIT 1
    ) fork
)
{thread_row}
UNION ALL
SELECT '["target"]', NULL FROM {schema}.headers
WHERE thread_key = $1 AND partition_key = $2 AND ns_key = $3 AND checkpoint_id = $4
UNION ALL
SELECT json_build_array('entry', seq, message_id)::text, data
FROM lineage, LATERAL (
    SELECT seq, message_id, data FROM {schema}.transcripts
    WHERE thread_key = $1 AND partition_key = $2 AND ns_key = $3
      AND transcript_id = lineage.transcript_id AND seq BETWEEN 1 AND lineage.last
    OFFSET 0
) entry

-- name: listed_header
-- The conditions of a listing, and where its last page ended.
($1::bigint IS NULL OR h.ns_key = $1)
AND ($2::text IS NULL OR h.checkpoint_id = $2)
AND ($3::text IS NULL OR h.checkpoint_id < $3)
AND ($4::text IS NULL OR h.metadata @> $4::text::jsonb)
AND ($5::text IS NULL OR (
    h.checkpoint_id <= $5
    AND (h.checkpoint_id, h.ns_key, h.thread_key) < ($5, $6::bigint, $7::uuid)))
AND ($8 OR h.serves IS NULL)

-- name: list_thread_headers
-- One row with no header, if there is only the thread's partition to tell.
SELECT t.partition_key, h.created_at, h.body,
       CASE WHEN h.stamp IS NOT NULL THEN json_build_array({header_info})::text END AS info
FROM {schema}.threads t LEFT JOIN (
    SELECT * FROM {schema}.headers h
    WHERE thread_key = $10 AND partition_key = $11 AND {listed_header}
    ORDER BY checkpoint_id DESC, ns_key DESC LIMIT $9
) h ON true
WHERE t.thread_key = $10
ORDER BY h.checkpoint_id DESC, h.ns_key DESC

-- name: list_all_headers
SELECT t.thread_id, t.partition_key, h.created_at, h.body,
       json_build_array({header_info})::text AS info
FROM {schema}.headers h JOIN {schema}.threads t USING (thread_key, partition_key)
WHERE t.tenant = $10 AND {listed_header}
ORDER BY h.checkpoint_id DESC, h.ns_key DESC, h.thread_key DESC
LIMIT $9
