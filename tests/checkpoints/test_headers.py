from datetime import UTC, datetime, timedelta

from tests.support import graphs
from tests.support.checkpoints import listed
from tests.support.graphs import play, thread


async def test_headers_are_what_alist_lists(saver):
    await play(graphs.nested_subgraphs, saver)
    for options in ({}, {"filter": {"source": "input"}, "limit": 3}):
        headers = await listed(saver.alist_headers(thread(), **options))
        assert [(each.config, each.parent_config, each.metadata) for each in headers] == [
            (each.config, each.parent_config, each.metadata)
            async for each in saver.alist(thread(), **options)
        ]
    assert abs(datetime.now(UTC) - headers[0].created_at) < timedelta(minutes=5)
