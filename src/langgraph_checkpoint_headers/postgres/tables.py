"""The schema's tables. Grants, Citus, `status` and `restore` all go by these lists."""

PARTITIONED = ("blobs", "headers", "transcripts", "writes")
# What savers write, and the column by which Citus spreads each table. Tables that have the same
# column are colocated.
DATA = dict.fromkeys(("threads", *PARTITIONED, "shared_threads"), "thread_key")
# What savers only read, and maintenance writes. On Citus, every node has all of their rows.
SETTINGS = ("partitions", "settings")
