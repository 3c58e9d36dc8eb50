-- Store a batch of one thread's puts and pending writes. `batch` describes them, and names
-- their bytes by offset in `payload`. Returns the thread's generation and epoch, and for
-- each call null or the reason why nothing of it was stored.
--
-- A function and not a CTE: each statement sees what was committed before the lock was taken.
CREATE FUNCTION write(key uuid, batch jsonb, payload bytea)
RETURNS text
LANGUAGE plpgsql SET search_path FROM CURRENT SET enable_seqscan = off
AS $$
DECLARE
    thread threads;
    first_seq bigint;
    known_epoch bigint;
    parent text;
    first_put timestamptz;
    call jsonb;
    item jsonb;
    part bigint;
    ns bigint;
    id text COLLATE "C";
    base integer;
    moment timestamptz;
    grp bigint;
    is_reborn boolean;
    refusal text;
    refusals text[] := '{}';
    needs_status boolean := false;
BEGIN
    SELECT * INTO thread FROM threads WHERE thread_key = key FOR UPDATE;
    IF NOT FOUND THEN
        thread := claim_thread(key, batch->>'tenant', batch->>'thread_id');
    END IF;
    part := thread.partition_key;
    first_seq := thread.seq;
    known_epoch := thread.epoch;

    FOR i IN 0 .. jsonb_array_length(batch->'calls') - 1 LOOP
        call := batch->'calls'->i;
        ns := call->'ns_key';
        id := call->>'id';
        base := call->'offset';
        -- An import brings its own times, and is no activity.
        moment := least((call->>'at')::timestamptz, now());
        is_reborn := (call->'generation')::bigint <> thread.generation;
        refusal := CASE
            WHEN call ? 'run' AND (is_reborn OR (
                thread.writer IS DISTINCT FROM (call->'run')::bigint
                AND thread.seq <> (call->'seen_seq')::bigint)) THEN 'conflict'
            WHEN NOT call->'tips' ? coalesce(thread.tip_id, '') THEN 'conflict'
            -- The delete may have taken writes that a DeltaChannel is rebuilt from.
            WHEN is_reborn AND call ? 'counted' THEN 'parent_removed'
        END;

        IF call->>'type' = 'writes' THEN
            IF refusal IS NULL THEN
                INSERT INTO writes (thread_key, partition_key, ns_key, checkpoint_id, call_id, seq,
                                    task_key, channel_mask, slots, outcome, run_key, data)
                VALUES (key, part, ns, id, (call->'call_id')::bigint, thread.seq + 1,
                        (call->'task_key')::bigint, (call->'channel_mask')::bigint,
                        (call->'slots')::integer, (call->'outcome')::smallint,
                        (call->>'run_key')::uuid, substr(payload, base, (call->'size')::integer))
                ON CONFLICT DO NOTHING;
                IF ns = 0 THEN
                    thread.written_id := greatest(thread.written_id, id);
                    IF (call->'outcome')::integer & 6 <> 0 THEN
                        thread.halted_id := greatest(thread.halted_id, id);
                    END IF;
                END IF;
            END IF;
        ELSE
            grp := call->'group_id';
            IF refusal IS NULL AND (call->'parent_epoch')::bigint IS DISTINCT FROM thread.epoch
                AND (call ? 'parent_was_missing'
                     OR call ? 'parent_id' AND call ?| ARRAY['parent_stamp', 'unvalued'])
            THEN
                refusal := check_parent(key, part, ns, call, thread.trimmed_channels);
            END IF;
            IF refusal IS NULL AND call ? 'transcripts' THEN
                refusal := check_transcripts(key, part, ns, call);
                IF refusal = 'replay' THEN
                    refusal := NULL;
                    call := call - 'entries';
                END IF;
            END IF;

            FOR b IN 0 .. jsonb_array_length(call->'blobs') - 1 LOOP
                EXIT WHEN refusal IS NOT NULL;
                item := call->'blobs'->b;
                INSERT INTO blobs (thread_key, partition_key, group_id, chain, position, data)
                VALUES (key, part, grp, (item->0)::integer, (item->1)::integer,
                        substr(payload, base + (item->2)::integer, (item->3)::integer))
                ON CONFLICT DO NOTHING;
                CONTINUE WHEN FOUND;
                -- A fork or a race took this position. Take back the blobs before it.
                refusal := 'regroup';
                FOR inserted IN 0 .. b - 1 LOOP
                    item := call->'blobs'->inserted;
                    EXECUTE 'DELETE FROM blobs WHERE thread_key = $1 AND partition_key = $2'
                            ' AND group_id = $3 AND chain = $4 AND position = $5'
                    USING key, part, grp, (item->0)::integer, (item->1)::integer;
                END LOOP;
            END LOOP;

            IF refusal IS NOT NULL THEN
                -- A retry that finds its own header has succeeded.
                IF (find_header(key, part, ns, id)).stamp = (call->'stamp')::bigint THEN
                    refusals := refusals || NULL::text;
                    known_epoch := NULL;  -- It may have been moved to another group since.
                    CONTINUE;
                END IF;
            ELSE
                parent := call->>'parent_id';
                LOOP
                    INSERT INTO headers (thread_key, partition_key, ns_key, checkpoint_id,
                                         parent_id, namespace, stamp, group_id, created_at,
                                         updated_at, run_key, has_work, predates_v4, metadata,
                                         manifest, body)
                    VALUES (key, part, ns, id, parent, call->>'namespace', (call->'stamp')::bigint,
                            grp, coalesce(first_put, moment), moment, (call->>'run_key')::uuid,
                            call ? 'has_work', call ? 'predates_v4', call->'metadata',
                            (call->>'manifest')::json,
                            substr(payload, base, (call->'size')::integer))
                    ON CONFLICT DO NOTHING;
                    EXIT WHEN FOUND;
                    -- A second put replaces the first. Under its own config, it keeps its parent.
                    EXECUTE 'DELETE FROM headers WHERE thread_key = $1 AND partition_key = $2'
                            ' AND ns_key = $3 AND checkpoint_id = $4'
                            ' RETURNING CASE WHEN $5 = $4 THEN parent_id ELSE $5 END, created_at'
                    INTO parent, first_put USING key, part, ns, id, parent;
                END LOOP;
                first_put := NULL;

                FOR e IN 0 .. coalesce(jsonb_array_length(call->'entries'), 0) - 1 LOOP
                    item := call->'entries'->e;
                    INSERT INTO transcripts (thread_key, partition_key, ns_key, transcript_id, seq,
                                             parent_id, fork_seq, message_id, data)
                    VALUES (key, part, ns, item->>0, (item->1)::integer, item->>2,
                            (item->>3)::integer, item->>4,
                            substr(payload, base + (item->>5)::integer, (item->>6)::integer))
                    ON CONFLICT DO NOTHING;
                END LOOP;

                thread.metadata := coalesce(thread.metadata, '{}');
                IF ns = 0 THEN
                    IF id >= coalesce(thread.head_id, '') THEN
                        thread.head_id := id;
                        thread.head_has_work := call ? 'has_work';
                        thread.head_token := CASE
                            WHEN NOT call ? 'predates_v4' AND id IS DISTINCT FROM call->>'parent_id'
                            THEN (call->'stamp')::bigint # grp END;
                    END IF;
                    -- Without the keys that change at every step, the indexed value seldom does.
                    item := (call->'metadata')
                        - ARRAY['source', 'step', 'parents', 'counters_since_delta_snapshot'];
                    IF id = thread.head_id OR NOT call ? 'at' THEN
                        thread.tip_id := id;
                        IF thread.metadata || item <> thread.metadata THEN
                            thread.metadata := thread.metadata || item;
                        END IF;
                    ELSE
                        thread.metadata := item || thread.metadata;
                    END IF;
                    needs_status := needs_status OR call ? 'predates_v4';
                END IF;
            END IF;
        END IF;

        refusals := refusals || refusal;
        IF refusal IS NULL THEN
            IF thread.seq = 0 THEN
                thread.updated_at := moment;
                thread.is_copy := true;
            END IF;
            thread.is_copy := thread.is_copy AND call ? 'is_copy';
            thread.seq := thread.seq + 1;
            thread.writer := call->'run';
            thread.created_at := least(thread.created_at, moment);
            thread.updated_at := greatest(thread.updated_at, moment);
        END IF;
    END LOOP;

    IF thread.seq = 0 THEN
        DELETE FROM threads WHERE thread_key = key;
    ELSIF thread.seq > first_seq THEN
        IF needs_status OR thread.halted_id >= thread.head_id THEN
            thread.status := head_status(key, part, thread.head_id);
        ELSE
            thread.status := CASE WHEN thread.head_has_work THEN 'pending' ELSE 'done' END;
        END IF;
        thread.active_minute := floor(extract(epoch FROM thread.updated_at) / 60);
        UPDATE threads SET
            seq = thread.seq, writer = thread.writer,
            created_at = thread.created_at, updated_at = thread.updated_at,
            active_minute = thread.active_minute, head_id = thread.head_id,
            head_token = thread.head_token, head_has_work = thread.head_has_work,
            tip_id = thread.tip_id, written_id = thread.written_id, halted_id = thread.halted_id,
            status = thread.status, is_copy = thread.is_copy, metadata = thread.metadata
        WHERE thread_key = key;
    END IF;
    RETURN json_build_array(thread.generation, known_epoch, refusals);
END
$$
