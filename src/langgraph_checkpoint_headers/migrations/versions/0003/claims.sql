-- The last claim, if it was freed while a run of it was still to make calls. Null once anyone else
-- has claimed the thread or written to it.
ALTER TABLE threads ADD freed_claim bigint;
