REVOKE ALL ON FUNCTION attach_partition, drop_partition, specialize_functions FROM PUBLIC;

INSERT INTO partitions (partition_key, is_open)
SELECT (floor(extract(epoch FROM now()) / partition_seconds) + ahead) * partition_seconds, true
FROM settings, generate_series(0, 2) ahead;

SELECT attach_partition(parent, partition_key)
FROM partitions, unnest(ARRAY['blobs', 'headers', 'transcripts', 'writes']) parent;

SELECT specialize_functions(partition_key) FROM partitions;
