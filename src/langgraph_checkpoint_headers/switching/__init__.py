"""Moving threads and memories between this saver and langgraph-checkpoint-postgres.

That package's saver is the *official* or *old* one, and what it holds is *theirs*. This saver is
the *new* one, and what it holds is *ours*. A thread of ours is a *copy* while all of it came from
the official saver, and an *orphan* if it is a copy whose original is gone.

There are two ways in. `transfer` and `memories` are the import and the export. `shadow` writes to
both savers, and has `repair` bring a thread into step before it is read. For one thread, both take
an `inventory` of the two sides, ask `records` whether it was deleted, and then use `importing` or
`exporting`.
"""
