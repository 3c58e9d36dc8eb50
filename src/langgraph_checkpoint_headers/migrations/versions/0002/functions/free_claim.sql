-- End the claim whose token is `mine`, unless it is lost already. A thread that holds nothing goes.
CREATE OR REPLACE FUNCTION free_claim(key uuid, mine bigint, saver text, of_schema text)
RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT SET enable_seqscan = off SET jit = off
AS $$
BEGIN
    PERFORM check_fit(saver, of_schema);
    DELETE FROM threads WHERE thread_key = key AND claim = mine AND seq = 0 AND metadata IS NULL;
    UPDATE threads SET claim = NULL, claimed_until = NULL, claim_attempt = NULL
    WHERE thread_key = key AND claim = mine;
END
$$
