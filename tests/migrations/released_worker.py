"""Run by the released code: it uses a schema, waits for a line of input, and tries every call."""

import asyncio
import json
import sys
from datetime import timedelta

from langgraph_checkpoint_headers import AsyncHeaderSaver, HeaderSaverError
from tests.support.graphs import echo, thread, turns


async def outcomes(saver):
    graph, head = echo(saver), thread(checkpoint_ns="", checkpoint_id="1")
    checkpoint = {"v": 4, "id": "2", "ts": "", "channel_values": {}, "channel_versions": {}}
    calls = {
        "run": lambda: turns(graph, 1),
        "put": lambda: saver.aput(thread("new", checkpoint_ns=""), checkpoint, {}, {}),
        "put_writes": lambda: saver.aput_writes(head, [("x", 1)], "task"),
        "copy": lambda: saver.acopy_thread("t", "copy"),
        "prune": lambda: saver.aprune(["t"]),
        "prune to nothing": lambda: saver.aprune(["t"], strategy="delete"),
        "delete": lambda: saver.adelete_thread("t"),
        "delete runs": lambda: saver.adelete_for_runs(["run"]),
        "delete tenant": lambda: saver.adelete_tenant("acme"),
        "maintain": lambda: saver.amaintain(partition_width=timedelta(days=1)),
        "make partitions": saver.amaintain,
        "expire": lambda: saver.amaintain(ttl=timedelta(microseconds=1)),
        "expire a tenant": lambda: saver.for_tenant("acme").amaintain(
            ttl=timedelta(microseconds=1)
        ),
        "setup": saver.setup,
    }
    found = {}
    for name, call in calls.items():
        # As if this were its first call since the upgrade: an error makes it check the schema.
        saver._store.database._has_schema = True
        try:
            await call()
            found[name] = "succeeded"
        except HeaderSaverError as error:
            found[name] = f"{type(error).__name__}: {error}"
    return found


async def main(url, schema):
    async with AsyncHeaderSaver.from_conn_string(url, schema=schema) as saver:
        await saver.setup()
        for each in (saver, saver.for_tenant("acme")):
            await turns(echo(each), 2, thread(run_id="run"))
        print("ready", flush=True)
        await asyncio.to_thread(input)
        print(json.dumps(await outcomes(saver)))


asyncio.run(main(*sys.argv[1:]))
