-- The entries of the request's `transcript` that follow `after`, through `head`, and its own next
-- one if it has one.
CREATE OR REPLACE FUNCTION read_transcript_{partition}(key uuid, ns bigint, id text, request jsonb)
RETURNS TABLE (info text, data bytea)
LANGUAGE plpgsql
AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY
    WITH RECURSIVE {here}, lineage (transcript_id, head, last) AS (
        SELECT (request->>'transcript') COLLATE "C", (request->'head')::integer,
               (request->'head')::integer + 1
        FROM here
        UNION
        SELECT fork.parent_id, least(head, fork.fork_seq), least(head, fork.fork_seq)
        FROM lineage, LATERAL (
            SELECT parent_id, fork_seq FROM transcripts
            WHERE {in_partition} AND ns_key = ns AND transcript_id = lineage.transcript_id
              AND seq = 0 AND fork_seq > 0
            LIMIT 1
        ) fork
    )
    SELECT thread, NULL::bytea FROM here
    UNION ALL
    SELECT '["ancestors", []]', NULL FROM here, headers
    WHERE {in_partition} AND ns_key = ns AND checkpoint_id = id
    UNION ALL
    SELECT json_build_array('entry', seq, message_id)::text, data
    FROM lineage, LATERAL (
        SELECT seq, message_id, data FROM transcripts
        WHERE {in_partition} AND ns_key = ns AND transcript_id = lineage.transcript_id
          AND seq BETWEEN (request->'after')::integer + 1 AND lineage.last
        OFFSET 0
    ) entry;
END
$$
