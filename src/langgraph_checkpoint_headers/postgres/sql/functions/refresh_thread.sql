-- Bring a locked thread's row up to date, after its rows were changed by other means than
-- `write`. With `is_rewound`, runs under way lose their place. `trimmed` is null, or if history
-- was removed the DeltaChannels that were seen in it.
CREATE OR REPLACE FUNCTION refresh_thread(key uuid, part bigint, is_rewound boolean, trimmed text[])
RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT SET plan_cache_mode = force_custom_plan
AS $$
DECLARE
    head text;
    has_work boolean;
    predates_v4 boolean;
    written text;
    halted text;
    new_status text;
BEGIN
    SELECT h.checkpoint_id, h.has_work, h.predates_v4 INTO head, has_work, predates_v4 FROM headers h
    WHERE thread_key = key AND partition_key = part AND ns_key = 0 AND serves IS NULL
    ORDER BY checkpoint_id DESC LIMIT 1;
    SELECT max(checkpoint_id), max(checkpoint_id) FILTER (WHERE outcome & 6 <> 0)
    INTO written, halted FROM writes
    WHERE thread_key = key AND partition_key = part AND ns_key = 0;
    new_status := CASE WHEN halted >= head OR predates_v4 THEN head_status(key, part, head)
                       WHEN has_work THEN 'pending' ELSE 'done' END;
    UPDATE threads SET
        head_id = head, head_has_work = coalesce(has_work, false), head_token = NULL,
        written_id = written, halted_id = halted, status = new_status, epoch = epoch + 1,
        tip_id = CASE WHEN is_rewound THEN head ELSE tip_id END,
        writer = CASE WHEN NOT is_rewound THEN writer END,
        seq = seq + is_rewound::integer,
        trimmed_channels = CASE WHEN trimmed IS NULL THEN trimmed_channels
                                ELSE ARRAY(SELECT DISTINCT unnest(trimmed_channels || trimmed)) END
    WHERE thread_key = key;
END
$$
