-- The rule for a thread's status, given how its latest checkpoint stands. It names nothing in the
-- schema, so it needs no search path, and the planner can put its text in place of a call.
CREATE OR REPLACE FUNCTION status_of(has_question boolean, has_failure boolean, has_work boolean)
RETURNS text
LANGUAGE sql IMMUTABLE
AS $$
    SELECT CASE WHEN has_question THEN 'interrupted' WHEN has_failure THEN 'error'
                WHEN has_work THEN 'pending' ELSE 'done' END
$$
