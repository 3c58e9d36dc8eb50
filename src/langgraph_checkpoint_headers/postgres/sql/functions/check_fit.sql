-- Raise unless a saver that needs revision `saver` can run here. Every call and transaction of a
-- saver begins with this, so a migration that locks `settings` waits for them and holds up the next.
-- The saver then looks at the schema again, to say which side has to be upgraded.
--
-- After a rename, the search path names another schema than the one that the saver asked for.
CREATE OR REPLACE FUNCTION check_fit(saver text, of_schema text)
RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT
AS $$
BEGIN
    {check_fit};
END
$$
