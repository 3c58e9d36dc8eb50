-- All that the request's `places` are rebuilt from. Each is a group, a chain and a length.
CREATE OR REPLACE FUNCTION read_blobs_{partition}(key uuid, ns bigint, id text, request jsonb)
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
), linked AS (
        SELECT (place->0)::bigint, ARRAY[(place->1)::integer, (place->2)::integer]
        FROM here, jsonb_array_elements(request->'places') place
    ), needed (group_id, places) AS (
    SELECT * FROM linked AS given (group_id, places) WHERE sign(places[2]) = 1
    UNION
    SELECT group_id, more FROM needed, LATERAL (
        SELECT places[3:] WHERE cardinality(places) > 2
        UNION ALL
        (SELECT bases FROM blobs
         WHERE thread_key = key AND partition_key = {partition} AND group_id = needed.group_id AND chain = places[1] AND position = 0
           AND bases IS NOT NULL
         LIMIT 1)
    ) next (more)
)
    SELECT thread, NULL::bytea FROM here
    UNION ALL SELECT json_build_array('blob', group_id, chain, position, bases)::text, data
FROM (
    SELECT group_id, array_agg(places[1]) AS chains, max(places[2]) AS length FROM needed GROUP BY 1
) of_group, LATERAL (
    SELECT chain, position, bases, data FROM blobs
    WHERE thread_key = key AND partition_key = {partition} AND group_id = of_group.group_id AND chain = ANY (chains)
      AND position < length
    OFFSET 0
) blob;
END
$$
