DO $$ BEGIN IF EXISTS (SELECT 1 FROM threads WHERE last_chain IS NOT NULL OR claimed_until > now()) THEN
    RAISE 'Some threads have been written or are claimed under revision 0002, and revision 0001 '
        'could not read them. Export or delete them first. To discard everything, run: %',
        'checkpoint-headers downgrade base --discard' USING ERRCODE = 'LG001';
END IF; END $$;

ALTER TABLE writes DROP group_id, DROP places;

ALTER TABLE blobs DROP bases;

ALTER TABLE threads
    DROP last_chain, DROP recent, DROP claim, DROP claimed_until, DROP claim_attempt,
    DROP is_answered, ADD writer bigint, ADD head_token bigint, ADD tip_id text COLLATE "C";

ALTER TABLE threads RENAME token TO epoch;

UPDATE threads SET tip_id = head_id;

ALTER TABLE settings DROP installed_in, DROP revision;

ALTER TABLE settings RENAME width_seconds TO partition_seconds;

UPDATE settings SET oldest_saver = '0001';
