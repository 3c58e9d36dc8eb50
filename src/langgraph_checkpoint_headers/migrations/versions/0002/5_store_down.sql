LOCK memories;

DO $$
BEGIN
    IF EXISTS (SELECT 1 FROM memories) THEN
        RAISE 'Revision 0001 has no place for memories. Export them, then run DELETE FROM %.memories.',
            quote_ident(current_schema());
    END IF;
END $$;

DROP TABLE shared_memories, memory_vectors, memories;
