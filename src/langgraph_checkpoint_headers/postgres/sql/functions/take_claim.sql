-- Give a thread to the claim whose id is `mine`, for `lease` seconds. Returns which attempt this
-- is, or null if another caller holds the thread. The thread's token stays, and so caches stay warm.
CREATE OR REPLACE FUNCTION take_claim(
    key uuid, of_tenant text, name text, mine bigint, lease double precision, takes_over boolean,
    saver text, of_schema text
)
RETURNS integer
LANGUAGE plpgsql SET search_path FROM CURRENT SET enable_seqscan = off SET jit = off
AS $$
DECLARE
    thread threads;
    attempt integer;
    lapses_at timestamptz;
BEGIN
    PERFORM check_fit(saver, of_schema);
    -- Those who wait for their turn ask again and again, and must not be in the holder's way.
    PERFORM FROM threads WHERE thread_key = key AND claim <> mine AND claimed_until > now();
    IF FOUND AND NOT takes_over THEN
        RETURN NULL;
    END IF;
    thread := lock_or_create_thread(key, of_tenant, name);
    attempt := CASE WHEN thread.claim IS NULL THEN 1
                    -- An earlier call has taken it, and lost its reply.
                    WHEN thread.claim = mine THEN thread.claim_attempt
                    WHEN thread.claimed_until <= now() THEN thread.claim_attempt + 1
                    WHEN takes_over THEN 1 END;
    lapses_at := clock_timestamp() + make_interval(secs => lease);
    UPDATE threads SET claim = mine, claimed_until = lapses_at, claim_attempt = attempt,
                       freed_claim = NULL
    WHERE thread_key = key AND attempt IS NOT NULL;
    RETURN CASE attempt WHEN 0 THEN 1 ELSE attempt END;  -- It may have been stopped already.
END
$$
