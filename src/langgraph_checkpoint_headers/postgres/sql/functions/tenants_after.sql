-- The first `most` tenants after `name` that have a thread or a memory. It jumps from each to the
-- next in the indexes, however many rows a tenant has. Citus cannot run that as a recursive query.
CREATE OR REPLACE FUNCTION tenants_after(name text, most integer)
RETURNS SETOF text
LANGUAGE plpgsql SET search_path FROM CURRENT {in_index_order}
AS $$
DECLARE
    of_thread text COLLATE "C" := name;
    of_memory text COLLATE "C" := name;
BEGIN
    FOR step IN 1..most LOOP
        IF of_thread = name THEN
            SELECT tenant INTO of_thread FROM threads WHERE tenant > name AND seq > 0
            ORDER BY tenant LIMIT 1;
        END IF;
        IF of_memory = name THEN
            SELECT tenant INTO of_memory FROM memories WHERE tenant > name ORDER BY tenant LIMIT 1;
        END IF;
        name := least(of_thread, of_memory);
        EXIT WHEN name IS NULL;
        RETURN NEXT name;
    END LOOP;
END
$$
