-- One row for each thread that is, or was, in the official saver too. It outlives the thread, so
-- that the official saver's copy cannot bring a deleted thread back. A hash is half a SHA-256.
CREATE TABLE shared_threads (
    thread_key uuid PRIMARY KEY,
    -- When it was deleted. If it expired: threads that were last active before this were due.
    deleted_at timestamptz,
    expired_before timestamptz,
    has_tenant boolean NOT NULL,
    -- Of the thread's id alone, since the official saver has no tenants.
    id_hash bytea NOT NULL,
    -- Of the ids of its oldest checkpoint when it was last copied, and its latest at its delete.
    first_hash bytea,
    head_hash bytea
);

-- Any checkpoint that both savers have identifies the thread, and the head costs no look-up.
INSERT INTO shared_threads (thread_key, has_tenant, id_hash, first_hash)
SELECT thread_key, tenant <> '', substr(sha256(convert_to(thread_id, 'UTF8')), 1, 16),
       substr(sha256(convert_to(head_id, 'UTF8')), 1, 16)
FROM threads WHERE is_copy;

CREATE INDEX shared_threads_by_id ON shared_threads (id_hash);

-- Every delete now updates this table, so a role may do here what it may do to `threads`.
DO $$
DECLARE
    given record;
BEGIN
    FOR given IN
        SELECT privilege_type, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS role
        FROM pg_class, aclexplode(relacl) WHERE oid = 'threads'::regclass
    LOOP
        EXECUTE format('GRANT %s ON shared_threads TO %s', given.privilege_type, given.role);
    END LOOP;
END $$;
