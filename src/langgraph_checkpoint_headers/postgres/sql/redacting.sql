-- name: metadata_of_headers
SELECT stamp, metadata::text FROM {schema}.headers WHERE {of_thread}

-- name: set_metadata_of_headers
-- $changes maps stamps to metadata.
UPDATE {schema}.headers SET metadata = $changes::text::jsonb->stamp::text
WHERE {of_thread} AND $changes::text::jsonb ? stamp::text
