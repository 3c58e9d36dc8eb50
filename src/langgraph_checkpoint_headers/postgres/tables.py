"""The tables that `tables.sql` describes. Grants, Citus, `status` and `restore` go by these."""

PARTITIONED = ("blobs", "headers", "transcripts", "writes")
OF_THREADS = ("threads", *PARTITIONED, "shared_threads")
OF_MEMORIES = {"memories": "tenant", "memory_vectors": "tenant", "shared_memories": "name_hash"}
# What savers write, and the column by which Citus spreads each table. Tables that have the same
# column are colocated.
DATA = dict.fromkeys(OF_THREADS, "thread_key") | OF_MEMORIES
# What savers only read, and maintenance writes. On Citus, every node has all of their rows.
SETTINGS = ("settings", "partitions")
