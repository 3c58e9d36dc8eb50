-- These run with the schema as the search path.

-- name: before_functions
-- Every call of a saver reads `settings`, so this waits for those under way and holds up the rest.
LOCK settings

-- name: partition_functions
CREATE OR REPLACE FUNCTION partition_functions()
RETURNS TABLE (name text, definition text)
LANGUAGE sql IMMUTABLE
AS $rows$ VALUES <rows> $rows$

-- name: after_functions
UPDATE settings SET installed_in = current_schema(), revision = <revision>
