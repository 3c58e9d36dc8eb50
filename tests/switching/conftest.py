import asyncio
from contextlib import AsyncExitStack

import pytest

from langgraph_checkpoint_headers import ShadowSaver
from langgraph_checkpoint_headers.switching import transfer
from langgraph_checkpoint_headers.switching.official import Official
from tests.support.checkpoints import listed
from tests.support.commands import command
from tests.support.official import official_url, open_official
from tests.support.proxy import proxy_to


def by_thread(outcomes):
    """For each thread: its error, how much was copied, or else what became of it."""
    return {
        each.thread.id: each.error or (each.copied if each.result == "in both" else each.result)
        for each in outcomes
    }


@pytest.fixture
def bring_in(saver, old_url):
    async def bring_in(into=saver, source=old_url, **given):
        options = transfer.ImportOptions(**given)
        async with Official.connect(source) as official:
            return by_thread(await listed(transfer.import_threads(into.scope, official, options)))

    return bring_in


@pytest.fixture
def send_out(saver, old_url):
    async def send_out(source=saver, target=old_url, **options):
        async with Official.connect(target) as official:
            deleted = await listed(transfer.export_deletes(source.scope, official))
            copied = await listed(transfer.export_threads(source.scope, official, **options))
        return by_thread(deleted + copied)

    return send_out


@pytest.fixture
def run(url, schema):
    """Runs a command, with `--json`."""
    return lambda *arguments: asyncio.to_thread(command, url, schema, *arguments, "--json")


@pytest.fixture
async def breakable(url, schema, old_url, open_saver):
    """Makes a shadow saver whose unread side is behind a proxy."""
    async with AsyncExitStack() as stack, proxy_to(url) as proxy:

        async def make(read_from, tenant=None, **options):
            routed = old_url.replace(url, proxy.url) if read_from == "new" else old_url
            old = await stack.enter_async_context(open_official(routed))
            opening = open_saver(proxy.url if read_from == "old" else url, retry_deadline=0.3)
            new = await stack.enter_async_context(opening)
            new = new.for_tenant(tenant) if tenant else new
            return ShadowSaver(old, new, read_from, timeout=0.5, **options)

        make.proxy = proxy
        yield make


@pytest.fixture
async def second_old(url, sql, schema):
    """The URL of another official saver's tables, and that saver."""
    await sql.execute(f"CREATE SCHEMA {schema}_second")
    second_url = official_url(url, f"{schema}_second")
    async with open_official(second_url) as opened:
        yield second_url, opened
    await sql.execute(f"DROP SCHEMA {schema}_second CASCADE")
