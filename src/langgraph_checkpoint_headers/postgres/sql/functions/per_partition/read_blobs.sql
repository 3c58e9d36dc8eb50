-- All that the request's `places` are rebuilt from. Each is a group, a chain and a length.
CREATE OR REPLACE FUNCTION read_blobs_{partition}(key uuid, ns bigint, id text, request jsonb)
RETURNS TABLE (info text, data bytea)
LANGUAGE plpgsql
AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY
    WITH RECURSIVE {here}, linked AS (
        SELECT (place->0)::bigint, ARRAY[(place->1)::integer, (place->2)::integer]
        FROM here, jsonb_array_elements(request->'places') place
    ), {needed}
    SELECT thread, NULL::bytea FROM here
    UNION ALL {needed_rows};
END
$$
