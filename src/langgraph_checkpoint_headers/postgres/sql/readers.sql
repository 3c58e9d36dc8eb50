-- The parts that the functions in `functions/per_partition` are made of. Each reader is one
-- statement, and so sees one snapshot. Every row that it returns says in `info` what it is.
--
-- Rows are fetched through LATERAL sub-selects and never joined in sets: the planner takes a huge
-- thread for an average one, and such a join can be quadratic.

-- name: in_partition
thread_key = key AND partition_key = {partition}

-- name: thread_info
json_build_array('thread', generation, token, seq, head_id, head_has_work, written_id, halted_id,
                 last_chain, recent, trimmed_channels, claim,
                 claim IS NOT NULL AND claimed_until > now(), freed_claim)::text

-- name: here
-- Empty if the thread has just moved. With IS TRUE, no plan looks for it by the partition's index.
here AS (
    SELECT {thread_info} AS thread, seq AS calls FROM threads
    WHERE thread_key = key AND (partition_key = {partition}) IS TRUE
)

-- name: latest_id
-- Not max(), for which the planner may read all of a thread that it takes to be short.
(SELECT checkpoint_id FROM headers WHERE {in_partition} AND ns_key = ns AND serves IS NULL
 ORDER BY checkpoint_id DESC LIMIT 1)

-- name: header_fields
'header', namespace, ns_key, checkpoint_id, parent_id, stamp, group_id, manifest::text, serves

-- name: links
-- A header's manifest as rows. A link is a JSON array, and only here is it read by position.
LATERAL (
    SELECT channel, (link->>0)::integer AS chain, (link->>1)::integer AS length,
           link->>2 AS checksum, (link->>3)::bigint AS size, link->>5 = 'true' AS is_snapshot,
           link->6->>0 AS transcript_id, (link->6->>1)::integer AS transcript_head
    FROM json_each(manifest) AS listed (channel, link)
) links

-- name: pending
-- The pending writes of the checkpoints in `wanted`.
pending AS (
    SELECT w.* FROM wanted, LATERAL (
        SELECT ns_key, checkpoint_id, seq, call_id, channel_mask, group_id, places, data FROM writes
        WHERE {in_partition} AND ns_key = wanted.ns_key AND checkpoint_id = wanted.checkpoint_id
        OFFSET 0
    ) w
)

-- name: places_of_pending
SELECT group_id, places FROM pending

-- name: pending_rows
SELECT json_build_array('writes', ns_key, checkpoint_id, seq, call_id, channel_mask, group_id)::text,
       data
FROM pending

-- name: needed
-- The blobs that `linked` names, and their bases, and so on. A row has places, each a chain and a
-- length. It stands for the first, and leads to a row for the rest and one for the first's bases.
--
-- The server clears room for as many rows as it expects, which can take longer than the read. So no
-- function splits the array, and "has a blob" is put as an equality, which it takes to be rare.
needed (group_id, places) AS (
    SELECT * FROM linked AS given (group_id, places) WHERE sign(places[2]) = 1
    UNION
    SELECT group_id, more FROM needed, LATERAL (
        SELECT places[3:] WHERE cardinality(places) > 2
        UNION ALL
        (SELECT bases FROM blobs
         WHERE {in_partition} AND group_id = needed.group_id AND chain = places[1] AND position = 0
           AND bases IS NOT NULL
         LIMIT 1)
    ) next (more)
)

-- name: needed_rows
-- One look-up for each chain: given a list of them, the planner may read all of the group instead.
-- Only a chain of revision 0001 is longer than 1, and may send too much.
SELECT json_build_array('blob', group_id, chain, position, bases)::text, data
FROM (
    SELECT group_id, array_agg(DISTINCT places[1]) AS chains, max(places[2]) AS length
    FROM needed GROUP BY 1
) of_group, unnest(chains) AS wanted (chain), LATERAL (
    SELECT position, bases, data FROM blobs
    WHERE {in_partition} AND group_id = of_group.group_id AND chain = wanted.chain
      AND position < length
    OFFSET 0
) blob
