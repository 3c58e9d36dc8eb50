-- The tables as they are at the newest revision. This file is for reading: the revisions in
-- `migrations/versions/` build them, and a test checks that they build exactly this.
--
-- On Citus, a thread's rows are spread by `thread_key` and memories by `tenant`. See `tables.py`.

-- The revision that the schema is at. It has the form of Alembic's own table.
CREATE TABLE checkpoint_headers_version (
    version_num varchar(32) CONSTRAINT checkpoint_headers_version_pkc PRIMARY KEY
);

-- It has one row.
CREATE TABLE settings (
    is_the_row boolean PRIMARY KEY DEFAULT true CHECK (is_the_row),
    -- Savers that need an older revision than this are refused.
    oldest_saver text NOT NULL,
    -- For how long each new partition takes new threads.
    width_seconds bigint NOT NULL CHECK (width_seconds > 0),
    -- The revision whose functions are installed, and the schema's name in their search path.
    revision text,
    installed_in text,
    -- When maintenance last finished, and when it last did so with a ttl.
    maintained_at timestamptz,
    expired_at timestamptz
);

-- All of a thread's headers, blobs, writes and transcripts are in one partition, so that expiry can
-- drop them with it. A row here stands for one partition of each of those four tables.
CREATE TABLE partitions (
    -- When it starts to take new threads, in seconds since 1970.
    partition_key bigint PRIMARY KEY,
    -- A closed one takes no more threads, and is dropped once none lives in it.
    is_open boolean NOT NULL
);

-- Every write to a thread locks and updates its row here.
CREATE TABLE threads (
    -- A hash of the tenant and the thread's id.
    thread_key uuid PRIMARY KEY,
    partition_key bigint NOT NULL,
    -- Random, so it tells a thread from an earlier one of the same id.
    generation bigint NOT NULL,
    -- New after every change to the thread. A saver's cached copy is good while this is the same.
    token bigint NOT NULL,
    created_at timestamptz NOT NULL,
    -- Indexed in place of `updated_at`, so that most updates touch no index.
    active_minute bigint NOT NULL,
    updated_at timestamptz NOT NULL,
    -- Counts the calls that were stored, and so orders pending writes. A row at 0 was made only to
    -- be locked or claimed.
    seq bigint NOT NULL DEFAULT 0,
    -- In the root namespace: the greatest checkpoint id, the greatest with a pending write, and the
    -- greatest with an interrupt or an error.
    head_id text COLLATE "C",
    written_id text COLLATE "C",
    halted_id text COLLATE "C",
    head_has_work boolean NOT NULL DEFAULT false,
    -- True while all of it came from the official saver: by import, or as a shadow.
    is_copy boolean NOT NULL DEFAULT false,
    -- 'done', 'pending', 'interrupted' or 'error'. 'running' and 'abandoned' follow from the claim.
    status text NOT NULL DEFAULT 'done',
    -- Empty for no tenant.
    tenant text COLLATE "C" NOT NULL,
    thread_id text NOT NULL,
    -- Null until history is first removed. Then the DeltaChannels that were seen in it.
    trimmed_channels text[],
    -- Null until the thread is listed.
    metadata jsonb,
    -- The number of the newest blob. Null if only revision 0001 has written.
    last_chain integer,
    -- As JSON, the last few large values that were stored, for another process to make edits of.
    recent text,
    -- The id of the claim on the thread, when it lapses, and how many holders in a row there have
    -- been without one of them letting go. An attempt of 0 marks a claim that was stopped.
    claim bigint,
    claimed_until timestamptz,
    claim_attempt integer,
    -- Whether a run has gone on with an answer since the last question or error was stored.
    is_answered boolean,
    -- A pinned thread does not expire.
    pinned boolean NOT NULL DEFAULT false,
    -- The last claim, if it was freed while a run of it was still to make calls. Null once anyone
    -- else has claimed the thread or written to it.
    freed_claim bigint
) WITH (fillfactor = 80);

CREATE INDEX threads_by_activity ON threads (tenant, status, active_minute);
CREATE INDEX threads_by_partition ON threads (partition_key);
CREATE INDEX threads_by_metadata ON threads USING gin (metadata jsonb_path_ops) WHERE metadata <> '{}';
CREATE INDEX threads_by_claim ON threads (tenant) WHERE claim IS NOT NULL;

-- One row for each checkpoint, with all of it but its values.
CREATE TABLE headers (
    thread_key uuid NOT NULL,
    partition_key bigint NOT NULL,
    -- A hash of `namespace`, and 0 for the root graph.
    ns_key bigint NOT NULL,
    -- Random for each put, so it tells a checkpoint from another of the same id.
    stamp bigint NOT NULL,
    -- The group of blobs that has its values.
    group_id bigint NOT NULL,
    created_at timestamptz NOT NULL,
    -- Nothing reads this. It stays because savers of revision 0002 name it.
    updated_at timestamptz NOT NULL,
    run_key uuid,
    has_work boolean NOT NULL,
    -- Its sends are its parent's pending writes. See `old_formats.py`.
    predates_v4 boolean NOT NULL,
    checkpoint_id text COLLATE "C" NOT NULL,
    parent_id text COLLATE "C",
    namespace text NOT NULL,
    -- Not null once the checkpoint is removed, and kept only to rebuild these channels.
    serves text[],
    -- For filters. The exact metadata is in `body`.
    metadata jsonb NOT NULL,
    -- For each channel, a link to its value.
    manifest json NOT NULL,
    body bytea NOT NULL,
    PRIMARY KEY (thread_key, partition_key, ns_key, checkpoint_id)
) PARTITION BY RANGE (partition_key);

CREATE INDEX headers_by_run ON headers (run_key) WHERE run_key IS NOT NULL;

-- The header of a state with dozens of channels has its JSON compressed, and stays in its page.
ALTER TABLE headers
    ALTER metadata SET STORAGE MAIN, ALTER manifest SET STORAGE MAIN, ALTER body SET STORAGE MAIN;

-- One row for each value, which is stored whole or as an edit of others in its group.
CREATE TABLE blobs (
    thread_key uuid NOT NULL,
    partition_key bigint NOT NULL,
    group_id bigint NOT NULL,
    -- Its number. Only revision 0001 stored chains of several blobs, at positions after 0.
    chain integer NOT NULL,
    position integer NOT NULL,
    data bytea NOT NULL,
    -- The chain and the length of each blob that this one is an edit of, one after another.
    bases integer[],
    PRIMARY KEY (thread_key, partition_key, group_id, chain, position)
) PARTITION BY RANGE (partition_key);

-- One row for each call of `put_writes`. No foreign key: writes can arrive before their checkpoint.
CREATE TABLE writes (
    thread_key uuid NOT NULL,
    partition_key bigint NOT NULL,
    ns_key bigint NOT NULL,
    -- Random for each call, as a header's stamp is.
    call_id bigint NOT NULL,
    seq bigint NOT NULL,
    -- A hash of the task's id.
    task_key bigint NOT NULL,
    -- A bit for each channel that it writes to, by a hash of the name.
    channel_mask bigint NOT NULL,
    -- How many writes it has.
    slots integer NOT NULL,
    -- Bits: 1 output, 2 interrupt, 4 error, 8 sends, 16 resume.
    outcome smallint NOT NULL,
    run_key uuid,
    checkpoint_id text COLLATE "C" NOT NULL,
    data bytea NOT NULL,
    -- The blobs that have its large values: their group, and each one's chain and length.
    group_id bigint,
    places integer[],
    PRIMARY KEY (thread_key, partition_key, ns_key, checkpoint_id, call_id)
) PARTITION BY RANGE (partition_key);

CREATE INDEX writes_by_run ON writes (run_key) WHERE run_key IS NOT NULL;

-- One row for each entry of a transcript. The row at seq 0 stands for the transcript itself, and
-- says where it forked.
CREATE TABLE transcripts (
    thread_key uuid NOT NULL,
    partition_key bigint NOT NULL,
    ns_key bigint NOT NULL,
    seq integer NOT NULL,
    fork_seq integer,
    transcript_id text COLLATE "C" NOT NULL,
    parent_id text COLLATE "C",
    message_id text,
    data bytea,
    PRIMARY KEY (thread_key, partition_key, ns_key, transcript_id, seq)
) PARTITION BY RANGE (partition_key);

-- These bytes are compressed already.
ALTER TABLE blobs ALTER data SET STORAGE EXTERNAL;
ALTER TABLE writes ALTER data SET STORAGE EXTERNAL;
ALTER TABLE transcripts ALTER data SET STORAGE EXTERNAL;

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

CREATE INDEX shared_threads_by_id ON shared_threads (id_hash);

-- LangGraph's long-term memory: one row for each item. On Citus, `tenant` is the sharding key.
CREATE TABLE memories (
    created_at timestamptz NOT NULL,
    updated_at timestamptz NOT NULL,
    expires_at timestamptz,
    -- A read that refreshes the item sets `expires_at` this far ahead.
    ttl interval,
    -- Whether it has ever had vectors. If not, a put need not look for old ones to delete.
    was_embedded boolean NOT NULL DEFAULT false,
    tenant text COLLATE "C" NOT NULL,
    -- Each label stands between periods, as in `.users.u1.`, so a prefix is one range of the key.
    namespace text COLLATE "C" NOT NULL,
    key text COLLATE "C" NOT NULL,
    -- Numbers that let a search skip rows which its filter cannot match. Null skips nothing.
    terms jsonb,
    -- A CRC-32, then an envelope of msgpack [tag, bytes].
    value bytea NOT NULL,
    PRIMARY KEY (tenant, namespace, key)
) WITH (fillfactor = 90);

-- Namespaces in the order in which the official store lists them. The condition always holds, and
-- keeps the planner from using this index for anything else.
CREATE INDEX memories_by_namespace ON memories (tenant, (btrim(namespace, '.')) COLLATE "default")
WHERE namespace <> '';

CREATE INDEX memories_by_expiry ON memories (expires_at) WHERE expires_at IS NOT NULL;

-- Plain arrays, so that only a semantic search needs pgvector. The store's `setup()` adds a
-- constraint on their length, and an index.
CREATE TABLE memory_vectors (
    tenant text COLLATE "C" NOT NULL,
    namespace text COLLATE "C" NOT NULL,
    key text COLLATE "C" NOT NULL,
    position integer NOT NULL,
    -- Where in the value the text was, as the official store names it.
    field text NOT NULL,
    embedding real[] NOT NULL,
    PRIMARY KEY (tenant, namespace, key, position),
    FOREIGN KEY (tenant, namespace, key) REFERENCES memories ON DELETE CASCADE
);

-- One row for each item that was imported or exported. It outlives the item, so that the official
-- store's copy cannot bring a deleted one back.
CREATE TABLE shared_memories (
    -- Of the namespace and key alone, since the official store has no tenants.
    name_hash uuid NOT NULL,
    tenant_hash uuid NOT NULL,
    -- Of the version that both sides had.
    updated_at timestamptz NOT NULL,
    expires_at timestamptz,
    PRIMARY KEY (name_hash, tenant_hash)
);
