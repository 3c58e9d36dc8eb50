-- Store a batch of one thread's puts and pending writes, whole or not at all. Returns the thread's
-- generation and epoch, and null or the reason why nothing was stored.
--
-- The usual batch follows the last one, and costs one UPDATE, which is the lock, and its INSERTs.
-- Any other is checked first. If a row is in the way all the same, a primary key fails the call,
-- and the saver sends it again with `is_doubtful`.
--
-- A function and not a CTE: each statement sees what was committed before the lock was taken.
CREATE OR REPLACE FUNCTION write(
    key uuid, of_tenant text, name text,
    -- The rows, or null for none. They name their bytes by `start` and `size` in `payload`.
    new_blobs jsonb, new_headers jsonb, new_entries jsonb, new_writes jsonb, payload bytea,
    -- What the saver takes to be so, or null where it does not matter.
    known_generation bigint, known_epoch bigint, known_tip text,
    needs_checks boolean, is_doubtful boolean,
    -- What the batch makes of the columns of `threads`.
    calls integer, last_writer bigint, are_copies boolean, first_at timestamptz, last_at timestamptz,
    head text, token bigint, has_work boolean, written text, halted text, new_metadata jsonb
)
RETURNS text
LANGUAGE plpgsql SET search_path FROM CURRENT SET enable_seqscan = off
AS $$
DECLARE
    thread threads;
    part bigint;
    last_seq bigint;
    tip text := head;
    -- An import brings its own times, and is no activity.
    moment timestamptz := least(last_at, now());
    minute bigint := floor(date_part('epoch', moment) / 60);
    refusal text;
BEGIN
    LOOP
        IF NOT needs_checks THEN
            UPDATE threads SET
                seq = seq + calls, writer = last_writer,
                is_copy = are_copies AND (is_copy OR seq = 0),
                created_at = least(created_at, first_at),
                updated_at = greatest(CASE WHEN seq > 0 THEN updated_at END, moment),
                active_minute = greatest(CASE WHEN seq > 0 THEN active_minute END, minute),
                head_id = coalesce(head, head_id), tip_id = coalesce(tip, tip_id),
                head_token = CASE WHEN head IS NULL THEN head_token ELSE token END,
                head_has_work = coalesce(has_work, head_has_work),
                written_id = greatest(written_id, written), halted_id = greatest(halted_id, halted),
                status = CASE WHEN greatest(halted_id, halted) >= coalesce(head, head_id) THEN status
                              WHEN coalesce(has_work, head_has_work) THEN 'pending' ELSE 'done' END,
                -- Left as it is if it can be, so that the update touches no index.
                metadata = CASE WHEN metadata || new_metadata <> metadata
                                THEN metadata || new_metadata
                                ELSE coalesce(metadata, new_metadata) END
            WHERE thread_key = key AND (
                part IS NOT NULL
                OR (generation = known_generation AND epoch = known_epoch AND tip_id = known_tip
                    AND head_id < head) IS NOT FALSE)
            RETURNING partition_key, seq - calls, generation, epoch, head_id, halted_id
            INTO part, last_seq, thread.generation, thread.epoch, thread.head_id, thread.halted_id;
            EXIT WHEN FOUND;
        END IF;

        thread := claim_thread(key, of_tenant, name);
        refusal := check_calls(thread, new_headers, new_writes);
        is_doubtful := is_doubtful OR (thread.tip_id <> known_tip) IS TRUE;
        IF thread.seq > 0 AND (refusal IS NOT NULL OR is_doubtful OR thread.head_id >= head) THEN
            CASE find_obstacle(key, thread.partition_key, new_blobs, new_headers, new_writes)
            WHEN 'itself' THEN
                -- A retry. Since the first attempt, it may have been moved to another group.
                RETURN json_build_array(thread.generation, NULL, NULL);
            WHEN 'part' THEN
                refusal := 'partly stored';
            WHEN 'blob' THEN
                refusal := coalesce(refusal, 'regroup');
            WHEN 'header' THEN
                IF refusal IS NULL THEN
                    new_headers := remove_replaced(key, thread.partition_key, new_headers);
                END IF;
            ELSE
            END CASE;
        END IF;
        IF refusal IS NOT NULL THEN
            DELETE FROM threads WHERE thread_key = key AND seq = 0;
            RETURN json_build_array(thread.generation, NULL, refusal);
        END IF;

        IF head < thread.head_id THEN
            IF last_at IS NOT NULL THEN
                tip := NULL;
                new_metadata := new_metadata || thread.metadata;
            END IF;
            head := NULL;
            has_work := NULL;
        END IF;
        part := thread.partition_key;
        needs_checks := false;
    END LOOP;

    IF new_blobs IS NOT NULL THEN
        INSERT INTO blobs (thread_key, partition_key, group_id, chain, position, data)
        SELECT key, part, (b->0)::bigint, (b->1)::integer, (b->2)::integer,
               substr(payload, (b->3)::integer, (b->4)::integer)
        FROM jsonb_array_elements(new_blobs) b;
    END IF;
    IF new_headers IS NOT NULL THEN
        INSERT INTO headers (thread_key, partition_key, ns_key, checkpoint_id, parent_id, namespace,
                             stamp, group_id, created_at, updated_at, run_key, has_work,
                             predates_v4, metadata, manifest, body)
        SELECT key, part, (h->'ns_key')::bigint, h->>'id', h->>'parent_id', h->>'namespace',
               (h->'stamp')::bigint, (h->'group_id')::bigint,
               least(coalesce(h->>'first_put', h->>'at')::timestamptz, now()),
               least((h->>'at')::timestamptz, now()), (h->>'run_key')::uuid, h ? 'has_work',
               h ? 'predates_v4', h->'metadata', (h->>'manifest')::json,
               substr(payload, (h->'start')::integer, (h->'size')::integer)
        FROM jsonb_array_elements(new_headers) h;
    END IF;
    IF new_entries IS NOT NULL THEN
        INSERT INTO transcripts (thread_key, partition_key, ns_key, transcript_id, seq, parent_id,
                                 fork_seq, message_id, data)
        SELECT key, part, (e->0)::bigint, e->>1, (e->2)::integer, e->>3, (e->>4)::integer, e->>5,
               substr(payload, (e->>6)::integer, (e->>7)::integer)
        FROM jsonb_array_elements(new_entries) e
        ON CONFLICT DO NOTHING;
    END IF;
    IF new_writes IS NOT NULL THEN
        INSERT INTO writes (thread_key, partition_key, ns_key, checkpoint_id, call_id, seq,
                            task_key, channel_mask, slots, outcome, run_key, data)
        SELECT key, part, (w->'ns_key')::bigint, w->>'id', (w->'call_id')::bigint,
               last_seq + (w->'place')::integer, (w->'task_key')::bigint,
               (w->'channel_mask')::bigint, (w->'slots')::integer, (w->'outcome')::smallint,
               (w->>'run_key')::uuid, substr(payload, (w->'start')::integer, (w->'size')::integer)
        FROM jsonb_array_elements(new_writes) w;
    END IF;

    -- A head with no token may have its sends in its parent's writes.
    IF thread.halted_id >= thread.head_id OR (head IS NOT NULL AND token IS NULL) THEN
        thread.status := head_status(key, part, thread.head_id);
        UPDATE threads SET status = thread.status WHERE thread_key = key;
    END IF;
    -- With no epoch, the saver stays doubtful: the other branch may have extended any chain.
    RETURN json_build_array(thread.generation, CASE WHEN NOT is_doubtful THEN thread.epoch END, NULL);
END
$$
