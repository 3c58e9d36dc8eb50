-- Put or delete a tenant's memories. `changes` is a JSON array of `Change`s, from store/rows.py.
--
-- This is a function and not one statement, because a statement that waited for an item's lock
-- would not see the vectors that the lock's holder wrote. Callers sort the changes, so that two
-- calls cannot wait for each other.
CREATE OR REPLACE FUNCTION write_memories(of_tenant text, changes text, saver text, of_schema text)
RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT SET enable_seqscan = off SET jit = off
    SET plan_cache_mode = auto
AS $$
DECLARE
    -- A variable takes its collation to each comparison, and only "C" can use the indexes.
    owner text COLLATE "C" := of_tenant;
    moment timestamptz := now();
    change record;
    may_have_vectors boolean;
BEGIN
    PERFORM check_fit(saver, of_schema);
    FOR change IN
        SELECT namespace COLLATE "C", key COLLATE "C", decode(value, 'base64') AS value, terms,
               ttl * interval '1 second' AS ttl, fields, vectors,
               coalesce(created_at, moment) AS created_at,
               coalesce(updated_at, moment) AS updated_at,
               coalesce(expires_at, moment + ttl * interval '1 second') AS expires_at,
               -- A copy from the official store brings its own time, and yields to a later change.
               coalesce(updated_at, 'infinity') AS replaces_until
        FROM json_to_recordset(changes::json) AS given(
            namespace text, key text, value text, terms jsonb, ttl float8, fields text[],
            vectors text[], created_at timestamptz, updated_at timestamptz, expires_at timestamptz)
    LOOP
        IF change.value IS NULL THEN
            DELETE FROM memories
            WHERE tenant = owner AND namespace = change.namespace AND key = change.key
              AND updated_at <= change.replaces_until;
            CONTINUE;
        END IF;
        INSERT INTO memories AS stored
            (created_at, updated_at, expires_at, ttl, was_embedded, tenant, namespace, key, terms, value)
        VALUES (change.created_at, change.updated_at, change.expires_at, change.ttl,
                change.fields IS NOT NULL, owner, change.namespace, change.key, change.terms,
                change.value)
        ON CONFLICT (tenant, namespace, key) DO UPDATE
        SET created_at = CASE WHEN stored.expires_at <= excluded.updated_at
                              THEN excluded.created_at ELSE stored.created_at END,
            updated_at = excluded.updated_at, expires_at = excluded.expires_at,
            ttl = excluded.ttl, terms = excluded.terms, value = excluded.value,
            was_embedded = stored.was_embedded OR excluded.was_embedded
        WHERE stored.updated_at <= change.replaces_until
        RETURNING was_embedded INTO may_have_vectors;
        CONTINUE WHEN may_have_vectors IS NOT TRUE;
        DELETE FROM memory_vectors
        WHERE tenant = owner AND namespace = change.namespace AND key = change.key;
        FOR place IN 1..coalesce(cardinality(change.fields), 0) LOOP
            DECLARE
                field_name text := change.fields[place];
                numbers real[] := translate(change.vectors[place], '[]', '{}')::real[];
            BEGIN
                INSERT INTO memory_vectors
                VALUES (owner, change.namespace, change.key, place, field_name, numbers);
            END;
        END LOOP;
    END LOOP;
END
$$
