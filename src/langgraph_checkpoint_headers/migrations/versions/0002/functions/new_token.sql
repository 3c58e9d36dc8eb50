-- A random number that no saver would choose: theirs are positive.
CREATE OR REPLACE FUNCTION new_token()
RETURNS bigint
LANGUAGE sql
AS $$ SELECT uuid_hash_extended(gen_random_uuid(), 0) | (-1::bigint << 63) $$
