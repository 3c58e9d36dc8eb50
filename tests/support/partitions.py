import time

from langgraph_checkpoint_headers.maintenance import partitions
from langgraph_checkpoint_headers.postgres.arguments import as_texts


async def keys_of(sql):
    return [row[0] for row in await sql.fetch("SELECT partition_key FROM partitions ORDER BY 1")]


async def only_partition_began(saver, days_ago):
    """Make a partition of that age, move every thread into it, and drop the others."""
    database = saver.scope.database
    key = int(time.time()) - days_ago * 86_400
    others = [row[0] for row in await database.fetch("all_partitions")]
    await partitions.create(database, key)
    await database.fetch("close_partitions", partition_keys=as_texts(others))
    for other in others:
        is_gone = False
        while not is_gone:
            _, unmoved = await partitions.evacuate(saver.scope, other)
            assert not unmoved
            is_gone = await partitions.drop(database, other)
    return key
