-- Which rule of LangGraph's _TranscriptWrite a put breaks, or null. The saver has checked the rules
-- that need no stored row.
CREATE OR REPLACE FUNCTION check_transcripts(key uuid, part bigint, put jsonb)
RETURNS text
LANGUAGE plpgsql SET search_path FROM CURRENT SET plan_cache_mode = force_custom_plan
AS $$
DECLARE
    ns bigint := put->'ns_key';
    stored headers := find_header(key, part, ns, put->>'id');
    parent headers := find_header(key, part, ns, put->>'parent_id');
    given record;
    root transcripts;
    last_seq integer;
    parent_head integer;
    message_ids jsonb;
BEGIN
    FOR given IN
        SELECT * FROM jsonb_to_recordset(put->'transcripts') AS t (
            channel text, id text, base integer, head integer, parent_id text, fork_seq integer,
            is_carried boolean, message_ids jsonb)
    LOOP
        IF stored.stamp IS NOT NULL THEN
            PERFORM FROM (SELECT stored.manifest) header, LATERAL (
    SELECT channel, (link->>0)::integer AS chain, (link->>1)::integer AS length,
           link->>2 AS checksum, (link->>3)::bigint AS size, link->>5 = 'true' AS is_snapshot,
           link->6->>0 AS transcript_id, (link->6->>1)::integer AS transcript_head
    FROM json_each(manifest) AS listed (channel, link)
) links
            WHERE (channel, transcript_id, transcript_head) = (given.channel, given.id, given.head);
            IF NOT FOUND THEN
                RETURN 'is given another pointer by a repeated put';
            END IF;
            SELECT coalesce(jsonb_agg(message_id ORDER BY seq), '[]') INTO message_ids
            FROM transcripts
            WHERE thread_key = key AND partition_key = part AND ns_key = ns
              AND transcript_id = given.id AND seq > given.base AND seq <= given.head;
            IF message_ids <> given.message_ids THEN
                RETURN 'has other entries';
            END IF;
            CONTINUE;
        END IF;

        SELECT * INTO root FROM transcripts
        WHERE thread_key = key AND partition_key = part AND ns_key = ns
          AND transcript_id = given.id AND seq = 0;
        SELECT max(transcript_head) INTO parent_head FROM (SELECT parent.manifest) header, LATERAL (
    SELECT channel, (link->>0)::integer AS chain, (link->>1)::integer AS length,
           link->>2 AS checksum, (link->>3)::bigint AS size, link->>5 = 'true' AS is_snapshot,
           link->6->>0 AS transcript_id, (link->6->>1)::integer AS transcript_head
    FROM json_each(manifest) AS listed (channel, link)
) links
        WHERE transcript_id = CASE WHEN root.seq IS NULL THEN given.parent_id ELSE given.id END;

        IF root.seq IS NULL THEN
            IF given.is_carried THEN
                RETURN 'that it carries is not stored';
            ELSIF given.fork_seq > coalesce(parent_head, -1) THEN
                RETURN 'forks one that the parent checkpoint does not point at';
            ELSIF given.base <> coalesce(given.fork_seq, 0) THEN
                RETURN 'that is new must start at its fork_seq, or at 0';
            END IF;
            CONTINUE;
        END IF;

        SELECT greatest(max(seq), root.fork_seq) INTO last_seq FROM transcripts
        WHERE thread_key = key AND partition_key = part AND ns_key = ns
          AND transcript_id = given.id;
        IF given.parent_id IS NOT NULL AND (given.parent_id, given.fork_seq)
            IS DISTINCT FROM (root.parent_id, root.fork_seq) THEN
            RETURN 'has another fork point than the stored one';
        ELSIF given.is_carried THEN
            IF given.head > last_seq THEN
                RETURN 'that it carries has fewer entries than its pointer says';
            END IF;
        ELSIF given.base IS DISTINCT FROM parent_head THEN
            RETURN 'has a base that the parent checkpoint does not point at';
        ELSIF given.head > given.base AND last_seq > given.base THEN
            RETURN 'has other entries';
        END IF;
    END LOOP;
    RETURN NULL;
END
$$
