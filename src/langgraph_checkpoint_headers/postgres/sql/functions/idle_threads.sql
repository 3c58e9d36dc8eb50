-- Walk the index `threads_by_activity` from a place in it, through one tenant or with null through
-- all. Of each tenant and status, return the threads that were last active in `idle_minute` or
-- before, or else the oldest one, and jump over the rest. Stop after about `most` rows, at the end
-- of a minute. The last row is the place to go on from.
CREATE OR REPLACE FUNCTION idle_threads(
    of_tenant text, idle_minute bigint, at_tenant text, at_status text, at_minute bigint, most integer
)
RETURNS SETOF threads
LANGUAGE plpgsql SET search_path FROM CURRENT {in_index_order}
AS $$
DECLARE
    oldest threads;
    returned integer;
BEGIN
    WHILE most > 0 LOOP
        IF at_minute >= idle_minute THEN
            at_minute := 9223372036854775807;
        END IF;
        SELECT * INTO oldest FROM threads
        WHERE (tenant, status, active_minute) > (at_tenant, at_status, at_minute)
        ORDER BY tenant, status, active_minute LIMIT 1;
        EXIT WHEN NOT FOUND OR oldest.tenant <> of_tenant;
        at_tenant := oldest.tenant;
        at_status := oldest.status;
        at_minute := oldest.active_minute;
        IF at_minute > idle_minute THEN
            RETURN NEXT oldest;
            most := most - 1;
            CONTINUE;
        END IF;
        SELECT active_minute INTO at_minute FROM threads WHERE {idle_like_oldest}
        ORDER BY active_minute OFFSET most LIMIT 1;
        at_minute := coalesce(at_minute, idle_minute);
        RETURN QUERY SELECT * FROM threads WHERE {idle_like_oldest} AND active_minute <= at_minute
        ORDER BY active_minute;
        GET DIAGNOSTICS returned = ROW_COUNT;
        most := most - returned;
    END LOOP;
END
$$
