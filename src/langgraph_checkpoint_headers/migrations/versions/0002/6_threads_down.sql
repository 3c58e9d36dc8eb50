DO $$ BEGIN IF EXISTS (SELECT 1 FROM threads WHERE pinned) THEN
    RAISE 'Some threads are pinned, and revision 0001 would let them expire. Unpin them first.'
        USING ERRCODE = 'LG001';
END IF; END $$;

ALTER TABLE threads DROP pinned;
