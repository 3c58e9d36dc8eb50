-- End the claim whose id is `mine`, unless it is lost already. A thread that holds nothing goes.
--
-- A run that its caller has left makes its last calls later. With `expects_calls`, the claim's id
-- stays behind for those, and so does an empty thread's row.
CREATE OR REPLACE FUNCTION free_claim(
    key uuid, mine bigint, saver text, of_schema text, expects_calls boolean DEFAULT false
)
RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT SET enable_seqscan = off SET jit = off
AS $$
DECLARE
    is_empty boolean;
BEGIN
    PERFORM check_fit(saver, of_schema);
    UPDATE threads SET claim = NULL, claimed_until = NULL, claim_attempt = NULL,
                       freed_claim = CASE WHEN expects_calls THEN mine END
    WHERE thread_key = key AND claim = mine
    RETURNING seq = 0 AND metadata IS NULL INTO is_empty;
    IF is_empty AND NOT expects_calls THEN
        DELETE FROM threads WHERE thread_key = key;
    END IF;
END
$$
