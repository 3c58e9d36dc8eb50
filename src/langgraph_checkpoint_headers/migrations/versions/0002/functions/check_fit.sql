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
    PERFORM FROM settings
WHERE oldest_saver <= saver AND saver <= revision
  AND current_schema() = of_schema AND installed_in = of_schema;
IF NOT FOUND THEN
    RAISE 'Schema "%" does not fit this saver.', of_schema USING ERRCODE = 'LG001';
END IF;
END
$$
