-- Why a put cannot follow its parent, or null if it can.
CREATE OR REPLACE FUNCTION check_parent(
    key uuid, part bigint, ns bigint, put jsonb, trimmed_channels text[]
)
RETURNS text
LANGUAGE plpgsql SET search_path FROM CURRENT
AS $$
DECLARE
    parent headers := find_header(key, part, ns, put->>'parent_id');
    replayed text[];
BEGIN
    replayed := ARRAY(
        SELECT name FROM jsonb_array_elements_text(put->'unvalued') name
        WHERE put->'counted' ? name OR name = ANY (trimmed_channels)
    );
    IF parent.stamp IS NULL THEN
        IF replayed <> '{}' OR (put ? 'parent_was_missing' AND trimmed_channels IS NOT NULL) THEN
            RETURN 'parent_removed';
        END IF;
    ELSIF NOT parent.serves @> replayed THEN
        RETURN 'parent_removed';
    END IF;
    IF NOT put ? 'parent_stamp' THEN
        RETURN NULL;
    ELSIF parent.stamp IS DISTINCT FROM (put->'parent_stamp')::bigint THEN
        RETURN 'parent_replaced';
    ELSIF parent.group_id <> (put->'parent_group')::bigint OR parent.serves IS NOT NULL THEN
        RETURN 'regroup';
    END IF;
    RETURN NULL;
END
$$
