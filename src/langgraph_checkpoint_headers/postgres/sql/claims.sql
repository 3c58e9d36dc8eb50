-- name: take_claim
SELECT {schema}.take_claim($1, $2, $3, $4, $5, $6, {saver})

-- name: free_claim
SELECT {schema}.free_claim($1, $2, {saver}, $3)

-- name: renew_claims
-- $1 holds each claim's thread key, token and lease.
SELECT (held->>1)::bigint,
       {schema}.renew_claim((held->>0)::uuid, (held->>1)::bigint, (held->>2)::double precision)
FROM {schema}.check_fit({saver}), jsonb_array_elements($1::text::jsonb) held
