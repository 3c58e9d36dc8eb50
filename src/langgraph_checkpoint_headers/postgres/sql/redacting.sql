-- name: metadata_of_headers
SELECT stamp, metadata::text FROM {schema}.headers WHERE {of_thread}

-- name: set_metadata_of_headers
-- $3 maps stamps to metadata.
UPDATE {schema}.headers SET metadata = $3::text::jsonb->stamp::text
WHERE {of_thread} AND $3::text::jsonb ? stamp::text
