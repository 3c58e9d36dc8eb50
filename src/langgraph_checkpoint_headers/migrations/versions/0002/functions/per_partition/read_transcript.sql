-- The entries of the request's `transcript` that follow `after`, through `head`, and its own next
-- one if it has one.
CREATE OR REPLACE FUNCTION read_transcript_{partition}(key uuid, ns bigint, id text, request jsonb)
RETURNS TABLE (info text, data bytea)
LANGUAGE plpgsql
AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY
    WITH RECURSIVE here AS (
    SELECT json_build_array('thread', generation, token, seq, head_id, head_has_work, written_id, halted_id,
                 last_chain, recent, trimmed_channels, claim,
                 claim IS NOT NULL AND claimed_until > now())::text AS thread, seq AS calls FROM threads
    WHERE thread_key = key AND (partition_key = {partition}) IS TRUE
), lineage (transcript_id, head, last) AS (
        SELECT (request->>'transcript') COLLATE "C", (request->'head')::integer,
               (request->'head')::integer + 1
        FROM here
        UNION
        SELECT fork.parent_id, least(head, fork.fork_seq), least(head, fork.fork_seq)
        FROM lineage, LATERAL (
            SELECT parent_id, fork_seq FROM transcripts
            WHERE thread_key = key AND partition_key = {partition} AND ns_key = ns AND transcript_id = lineage.transcript_id
              AND seq = 0 AND fork_seq > 0
            LIMIT 1
        ) fork
    )
    SELECT thread, NULL::bytea FROM here
    UNION ALL
    SELECT '["ancestors", []]', NULL FROM here, headers
    WHERE thread_key = key AND partition_key = {partition} AND ns_key = ns AND checkpoint_id = id
    UNION ALL
    SELECT json_build_array('entry', seq, message_id)::text, data
    FROM lineage, LATERAL (
        SELECT seq, message_id, data FROM transcripts
        WHERE thread_key = key AND partition_key = {partition} AND ns_key = ns AND transcript_id = lineage.transcript_id
          AND seq BETWEEN (request->'after')::integer + 1 AND lineage.last
        OFFSET 0
    ) entry;
END
$$
