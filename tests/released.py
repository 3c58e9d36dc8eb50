"""The fixtures of each release: its SQL, a dump of what it stored, and what reading that gives.

`python -m tests.released` writes them for the current revision. Once that revision is
released, its files are never written again.
"""

import asyncio
import gzip
import json
import re
import subprocess
import uuid
from contextlib import suppress
from pathlib import Path

from langchain_core.messages import BaseMessage
from langgraph.checkpoint.serde.types import TASKS
from langgraph.types import Interrupt, Send

from langgraph_checkpoint_headers import AsyncHeaderSaver
from langgraph_checkpoint_headers.demo.embedded import throwaway_postgres
from langgraph_checkpoint_headers.migrations.scripts import History
from langgraph_checkpoint_headers.postgres import schema
from langgraph_checkpoint_headers.storage.metadata import searchable
from tests.support import graphs
from tests.support.checkpoints import encrypting, on, put
from tests.support.graphs import play, thread

FIXTURES = Path(__file__).with_name("fixtures")
SCHEMA = "released"
OLDEST_POSTGRES = 15
# Those of the first release, which its fixture holds.
SUMMARY_FIELDS = "thread_id", "status", "metadata", "created_at", "updated_at", "cursor"
RELEASED = sorted(path.name[8:12] for path in FIXTURES.glob("release_*.sql.gz"))


def unpacked(revision, suffix):
    return gzip.decompress((FIXTURES / f"release_{revision}.{suffix}.gz").read_bytes()).decode()


def statements_of(revision):
    history = History()
    functions = history.functions_of(revision)
    found = {
        "upgrade": history.emitted(revision, "upgrade"),
        "functions": [*functions.shared.values(), *functions.per_partition.values()],
    }
    for name, discard in (("downgrade", False), ("discard", True)):
        with history.without_alembic(discard=discard):
            found[name] = history.emitted(revision, "downgrade")
    return found


async def store_every_kind(saver, encrypted):
    for script in (
        graphs.two_interrupts,
        graphs.sends_and_join,
        graphs.nested_subgraphs,
        graphs.deltas,
        graphs.transcript,
    ):
        await play(script, saver, thread(script.__name__))
    await saver.acopy_thread("deltas", "hidden ancestors")
    await saver.aprune(["hidden ancestors"])
    await graphs.turns(graphs.asking(saver), 1, thread("waiting", run_id="run", user_id="u1"))
    with suppress(RuntimeError):
        await graphs.turns(graphs.failing(saver), 1, thread("failed"))
    await play(graphs.transcript, encrypted, thread("transcript"))

    for each in (saver, encrypted):
        config, lines = on("edits"), [f"line {n * n}" for n in range(4_000)]
        for step in range(3):
            config = await put(each, config, {"large": lines[step:], "small": lines[: 50 + step]})
        kinds = {"none": None, "empty": b"", "bytes": b"\0", "array": bytearray(b"a"), "set": {1}}
        odd = {"large": 2**70, "id": uuid.UUID(int=1)}
        parent = await put(each, on("kinds"), kinds, odd, v=3, pending_sends=["a"], unknown=1)
        await each.aput_writes(parent, [(TASKS, "send")], "task")
        await put(each, parent, {"float": -0.0}, v=3)

        # Edits of the next level, edits with several bases, and pending writes that are links.
        config, log = on("levels"), []
        for step in range(27):
            log = [*log, " ".join(lines[step * 120 :][: 120 if step % 9 == 0 else 9])]
            if step:
                await each.aput_writes(config, [("log", log[-1:])], "task")
            config = await put(each, config, {"log": log})
        nested = graphs.echo(each, node=graphs.echo(None))
        await nested.ainvoke({"log": lines[:200]}, thread("subgraph"))
        await each.aupdate_thread("subgraph", metadata={"title": "A title"}, pinned=True)
        await each.store().aput(("users", "u1"), "likes", {"food": "soup", "times": [1, 2]})


async def read_everything(*savers):
    found = []
    for saver in savers:
        found += [[e.namespace, e.key, e.value] for e in await saver.store().asearch(())]
        async for summary in saver.alist_threads():
            found.append({name: getattr(summary, name) for name in SUMMARY_FIELDS})
            async for saved in saver.alist(thread(summary.thread_id)):
                values = saved.checkpoint["channel_values"]
                found += [saved, {name: type(value).__name__ for name, value in values.items()}]
                if "transcript" in summary.thread_id:
                    found.append(await saver.aget_channels(saved.config, ["messages"]))
                history = saver.aget_delta_channel_history(config=saved.config, channels=["log"])
                found.append(await history)
    return _as_json(found)


def _as_json(value):
    """Free of the order of sets, and of fields that a later langchain-core may add."""
    if isinstance(value, BaseMessage):
        return [value.type, value.content, value.id]
    if isinstance(value, dict):
        return {key: _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set):
        return list(map(_as_json, sorted(value) if isinstance(value, set) else value))
    if isinstance(value, Interrupt | Send):
        return _as_json(value.value if isinstance(value, Interrupt) else [value.node, value.arg])
    return searchable(value)


async def main(url):
    async with (
        AsyncHeaderSaver.from_conn_string(url, schema=SCHEMA) as saver,
        AsyncHeaderSaver.from_conn_string(url, schema=SCHEMA, serde=encrypting()) as encrypted,
    ):
        await saver.setup()
        await store_every_kind(saver, encrypted.for_tenant("encrypted"))
        return await read_everything(saver, encrypted.for_tenant("encrypted"))


if __name__ == "__main__":
    with throwaway_postgres(OLDEST_POSTGRES) as server:
        expected = json.dumps(asyncio.run(main(server.url)))
        options = [f"--schema={SCHEMA}", "--rows-per-insert=100", "--no-owner"]
        dump = subprocess.check_output(
            [server.binaries / "pg_dump", *options, server.url], text=True
        )
    dump = re.sub(r"^\\(un)?restrict .*\n", "", dump, flags=re.MULTILINE)  # Only psql knows these.
    statements = json.dumps(statements_of(schema.REVISION))
    for suffix, text in (("sql", dump), ("json", expected), ("statements.json", statements)):
        (FIXTURES / f"release_{schema.REVISION}.{suffix}.gz").write_bytes(
            gzip.compress(text.encode())
        )
