-- Extend the claim whose id is `mine` to `lease` seconds from now. Returns 'renewed', 'lost', or
-- 'locked' if someone is changing the thread just now.
--
-- One statement calls this for all of a process's claims, and keeps their locks until it ends. So it
-- never waits for one: that could deadlock, and one slow thread would let all other claims lapse.
-- It is a call for each thread because Citus locks rows only one at a time.
CREATE OR REPLACE FUNCTION renew_claim(key uuid, mine bigint, lease double precision)
RETURNS text
LANGUAGE plpgsql SET search_path FROM CURRENT SET enable_seqscan = off SET jit = off
AS $$
DECLARE
    lapses_at timestamptz := now() + make_interval(secs => lease);
BEGIN
    PERFORM FROM threads WHERE thread_key = key AND claim = mine FOR UPDATE SKIP LOCKED;
    IF FOUND THEN
        UPDATE threads SET claimed_until = lapses_at WHERE thread_key = key;
        RETURN 'renewed';
    END IF;
    PERFORM FROM threads WHERE thread_key = key AND claim = mine;
    RETURN CASE WHEN FOUND THEN 'locked' ELSE 'lost' END;
END
$$
