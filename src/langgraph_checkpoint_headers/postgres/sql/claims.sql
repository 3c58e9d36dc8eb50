-- name: take_claim
SELECT {schema}.take_claim($thread_key, $tenant, $thread_id, $claim, $lease, $takes_over, {saver})

-- name: free_claim
SELECT {schema}.free_claim($thread_key, $claim, {saver}, $expects_calls)

-- name: renew_claims
-- $claims holds each claim's thread key, id and lease.
SELECT (held->>1)::bigint,
       {schema}.renew_claim((held->>0)::uuid, (held->>1)::bigint, (held->>2)::double precision)
FROM {schema}.check_fit({saver}), jsonb_array_elements($claims::text::jsonb) held

-- name: claim_to_stop
SELECT claim, {is_running} FROM {schema}.threads WHERE thread_key = $thread_key AND claim IS NOT NULL

-- name: stop_claim
-- An attempt of 0 marks a claim as stopped. So the next holder's is 1, as after a claim that was freed.
UPDATE {schema}.threads SET claim_attempt = 0 WHERE thread_key = $thread_key AND claim = $claim

-- name: look_at_claims
SELECT claim, claim_attempt = 0 AS is_stopped FROM {schema}.threads
WHERE thread_key = ANY ($thread_keys::text[]::uuid[]) AND claim IS NOT NULL
