CREATE TABLE settings (
    is_the_row boolean PRIMARY KEY DEFAULT true CHECK (is_the_row),
    -- A revision that older savers cannot run on raises this to its own number.
    oldest_saver text NOT NULL,
    partition_seconds bigint NOT NULL CHECK (partition_seconds > 0)
);

INSERT INTO settings (oldest_saver, partition_seconds) VALUES ('0001', 7 * 86400);

CREATE TABLE partitions (
    -- When the partition starts to take new threads, in seconds since 1970.
    partition_key bigint PRIMARY KEY,
    is_open boolean NOT NULL
);

-- What every write changes stands together, because the WAL of an update leaves out the
-- bytes that are the same at both ends of the row.
CREATE TABLE threads (
    thread_key uuid PRIMARY KEY,
    partition_key bigint NOT NULL,
    -- Random, so it tells a thread from an earlier one of the same id.
    generation bigint NOT NULL,
    -- Changes when rows are removed or rewritten. Until then, a writer's cached parent stands.
    epoch bigint NOT NULL,
    created_at timestamptz NOT NULL,
    -- Indexed in place of updated_at, so that most updates touch no index.
    active_minute bigint NOT NULL,
    -- The run that wrote last, if its saver raises on conflicts.
    writer bigint,
    updated_at timestamptz NOT NULL,
    -- Counts the calls that were stored, and so orders pending writes.
    seq bigint NOT NULL DEFAULT 0,
    -- Lets a saver confirm its cached head without a look at the partitions.
    head_token bigint,
    -- In the root namespace: the greatest id, the last one put, the greatest with a pending
    -- write, and the greatest with an interrupt or an error.
    head_id text COLLATE "C",
    tip_id text COLLATE "C",
    written_id text COLLATE "C",
    halted_id text COLLATE "C",
    head_has_work boolean NOT NULL DEFAULT false,
    -- True while all of it came from the official saver: by import, or as a shadow.
    is_copy boolean NOT NULL DEFAULT false,
    status text NOT NULL DEFAULT 'done',
    tenant text COLLATE "C" NOT NULL,
    thread_id text NOT NULL,
    -- Null until history is first removed. Then the DeltaChannels that were seen in it.
    trimmed_channels text[],
    -- Null until the first checkpoint.
    metadata jsonb
) WITH (fillfactor = 80);

CREATE INDEX threads_by_activity ON threads (tenant, status, active_minute);

CREATE INDEX threads_by_partition ON threads (partition_key);

CREATE INDEX threads_by_metadata ON threads USING gin (metadata jsonb_path_ops) WHERE metadata <> '{}';

CREATE TABLE headers (
    thread_key uuid NOT NULL,
    partition_key bigint NOT NULL,
    ns_key bigint NOT NULL,
    stamp bigint NOT NULL,
    group_id bigint NOT NULL,
    created_at timestamptz NOT NULL,
    updated_at timestamptz NOT NULL,
    run_key uuid,
    has_work boolean NOT NULL,
    predates_v4 boolean NOT NULL,
    checkpoint_id text COLLATE "C" NOT NULL,
    parent_id text COLLATE "C",
    namespace text NOT NULL,
    -- Not null once the checkpoint is removed, and kept only to rebuild these channels.
    serves text[],
    metadata jsonb NOT NULL,
    manifest json NOT NULL,
    body bytea NOT NULL,
    PRIMARY KEY (thread_key, partition_key, ns_key, checkpoint_id)
) PARTITION BY RANGE (partition_key);

CREATE INDEX headers_by_run ON headers (run_key) WHERE run_key IS NOT NULL;

CREATE TABLE blobs (
    thread_key uuid NOT NULL,
    partition_key bigint NOT NULL,
    group_id bigint NOT NULL,
    chain integer NOT NULL,
    position integer NOT NULL,
    data bytea NOT NULL,
    PRIMARY KEY (thread_key, partition_key, group_id, chain, position)
) PARTITION BY RANGE (partition_key);

-- No foreign key: writes can arrive before their checkpoint.
CREATE TABLE writes (
    thread_key uuid NOT NULL,
    partition_key bigint NOT NULL,
    ns_key bigint NOT NULL,
    call_id bigint NOT NULL,
    seq bigint NOT NULL,
    task_key bigint NOT NULL,
    channel_mask bigint NOT NULL,
    slots integer NOT NULL,
    -- Bits: 1 output, 2 interrupt, 4 error, 8 sends.
    outcome smallint NOT NULL,
    run_key uuid,
    checkpoint_id text COLLATE "C" NOT NULL,
    data bytea NOT NULL,
    PRIMARY KEY (thread_key, partition_key, ns_key, checkpoint_id, call_id)
) PARTITION BY RANGE (partition_key);

CREATE INDEX writes_by_run ON writes (run_key) WHERE run_key IS NOT NULL;

-- The row at seq 0 stands for the transcript itself, and says where it forked.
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

-- The header of a state with dozens of channels has its JSON compressed, and stays in its page.
ALTER TABLE headers
    ALTER metadata SET STORAGE MAIN, ALTER manifest SET STORAGE MAIN, ALTER body SET STORAGE MAIN;

-- These bytes are compressed already.
ALTER TABLE blobs ALTER data SET STORAGE EXTERNAL;

ALTER TABLE writes ALTER data SET STORAGE EXTERNAL;

ALTER TABLE transcripts ALTER data SET STORAGE EXTERNAL;
