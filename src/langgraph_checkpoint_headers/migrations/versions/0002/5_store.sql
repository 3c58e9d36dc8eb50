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
