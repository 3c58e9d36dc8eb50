-- Store a batch of one thread's puts and pending writes, whole or not at all. Returns the thread's
-- generation, or null if nothing was stored, and then the rule of transcripts that was broken if any.
--
-- The saver has worked the batch out from the thread as it was at `known_token`. So all that has to
-- be checked here is that the token is still the same.
--
-- A function and not a CTE: each statement sees what was committed before the lock was taken.
CREATE OR REPLACE FUNCTION write(
    key uuid, of_tenant text, name text, saver text, of_schema text,
    -- A null token stands for a thread that holds nothing, and a null claim for no claim.
    known_token bigint, held_claim bigint,
    -- What the batch makes of the thread's row. An import brings its own times.
    new_token bigint, new_seq bigint, new_last_chain integer, new_recent text, head text,
    head_works boolean, written text, halted text, answers boolean, must_look_up_status boolean,
    new_metadata text, are_copies boolean,
    first_at timestamptz, last_at timestamptz,
    -- The rows as JSON, or null for none. They name their bytes by `start` and `size` in `payload`.
    new_blobs text, new_headers text, new_entries text, new_writes text, payload bytea,
    -- What `check_transcripts` checks, and the stamps of the headers that a second put replaces.
    appends text, replaced text,
    -- Not used. The savers of revision 0002 pass it.
    metadata_is_older boolean DEFAULT NULL
)
RETURNS text
LANGUAGE plpgsql SET search_path FROM CURRENT SET enable_seqscan = off SET jit = off
AS $$
DECLARE
    part bigint;
    born bigint;
    broken_rule text;
    new_status text;
    moment timestamptz := least(last_at, now());
    labels jsonb := new_metadata;
BEGIN
    {check_fit};
    IF known_token IS NULL OR appends IS NOT NULL THEN
        SELECT partition_key, coalesce(known_token, CASE WHEN seq = 0 THEN token END)
        INTO part, known_token FROM lock_or_create_thread(key, of_tenant, name);
        SELECT rule INTO broken_rule
        FROM jsonb_array_elements(appends::jsonb) put, check_transcripts(key, part, put) rule
        WHERE rule IS NOT NULL;
    END IF;

    UPDATE threads SET
        token = new_token, seq = new_seq, last_chain = new_last_chain, recent = new_recent,
        head_id = head, head_has_work = head_works, written_id = written, halted_id = halted,
        claim = CASE WHEN claim = held_claim THEN claim END,
        freed_claim = CASE WHEN freed_claim = held_claim THEN freed_claim END,
        is_answered = coalesce(answers, is_answered),
        status = CASE WHEN must_look_up_status THEN status ELSE status_of(false, false, head_works) END,
        is_copy = are_copies AND (is_copy OR seq = 0),
        created_at = least(created_at, first_at),
        updated_at = greatest(CASE WHEN seq > 0 THEN updated_at END, moment),
        active_minute = greatest(CASE WHEN seq > 0 THEN active_minute END,
                                 floor(date_part('epoch', moment) / 60)),
        -- A run only adds keys. With none to add, the update touches no index.
        metadata = CASE WHEN labels || metadata <> metadata THEN labels || metadata
                        ELSE coalesce(metadata, labels) END
    WHERE thread_key = key AND token = known_token AND broken_rule IS NULL
      -- A claim that has lapsed is still its holder's, until someone else claims or writes.
      AND (claim IS NOT DISTINCT FROM held_claim OR (held_claim IS NULL AND claimed_until <= now())
           OR (claim IS NULL AND freed_claim = held_claim))
    RETURNING partition_key, generation INTO part, born;
    IF NOT FOUND THEN
        -- If the token is the new one, an earlier attempt has stored the batch and lost its reply.
        SELECT generation INTO born FROM threads WHERE thread_key = key AND token = new_token;
        -- The row that was made above must not stay behind.
        DELETE FROM threads WHERE thread_key = key AND seq = 0 AND created_at = now();
        RETURN json_build_array(born, broken_rule);
    END IF;

    IF replaced IS NOT NULL THEN
        PERFORM remove_headers(key, part, replaced::jsonb);
    END IF;
    IF new_blobs IS NOT NULL THEN
        INSERT INTO blobs (thread_key, partition_key, group_id, chain, position, bases, data)
        SELECT key, part, group_id, chain, 0, bases, substr(payload, start, size)
        FROM json_to_recordset(new_blobs::json) AS {blob_row};
    END IF;
    IF new_headers IS NOT NULL THEN
        INSERT INTO headers (thread_key, partition_key, ns_key, checkpoint_id, parent_id, namespace,
                             stamp, group_id, created_at, updated_at, run_key, has_work,
                             predates_v4, metadata, manifest, body)
        SELECT key, part, ns_key, id, parent_id, namespace, stamp, group_id,
               least(coalesce(first_put, at), now()), least(at, now()), run_key, has_work,
               predates_v4, metadata, manifest::json, substr(payload, start, size)
        FROM jsonb_to_recordset(new_headers::jsonb) AS given (
            ns_key bigint, id text, parent_id text, namespace text, stamp bigint, group_id bigint,
            first_put timestamptz, at timestamptz, run_key uuid, has_work boolean,
            predates_v4 boolean, metadata jsonb, manifest text, start integer, size integer);
    END IF;
    IF new_entries IS NOT NULL THEN
        INSERT INTO transcripts (thread_key, partition_key, ns_key, transcript_id, seq, parent_id,
                                 fork_seq, message_id, data)
        SELECT key, part, ns_key, transcript_id, seq, parent_id, fork_seq, message_id,
               substr(payload, start, size)
        FROM json_to_recordset(new_entries::json) AS given (
            ns_key bigint, transcript_id text, seq integer, parent_id text, fork_seq integer,
            message_id text, start integer, size integer)
        ON CONFLICT DO NOTHING;
    END IF;
    IF new_writes IS NOT NULL THEN
        INSERT INTO writes (thread_key, partition_key, ns_key, checkpoint_id, call_id, seq, task_key,
                            channel_mask, slots, outcome, run_key, group_id, places, data)
        SELECT key, part, ns_key, id, call_id, seq, task_key, channel_mask, slots, outcome, run_key,
               group_id, places, substr(payload, start, size)
        FROM json_to_recordset(new_writes::json) AS given (
            ns_key bigint, id text, call_id bigint, seq bigint, task_key bigint, channel_mask bigint,
            slots integer, outcome smallint, run_key uuid, group_id bigint, places integer[],
            start integer, size integer);
    END IF;

    IF must_look_up_status THEN
        new_status := head_status(key, part, head);
        UPDATE threads SET status = new_status WHERE thread_key = key;
    END IF;
    RETURN json_build_array(born);
END
$$
