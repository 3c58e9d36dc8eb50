import json
import logging
import re
import subprocess
import sys
from datetime import timedelta

import pytest

from tests.support.checkpoints import age, grow, on
from tests.support.commands import ROOT
from tests.support.graphs import echo, thread, turns
from tests.support.partitions import only_partition_began

# An SDK can be set up only once in a process, and the other tests should run without one.
PROGRAM = """
import asyncio, contextlib, json, sys
import asyncpg
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from langgraph_checkpoint_headers import AsyncHeaderSaver, HeaderSaver, ThreadConflictError
from tests.support.checkpoints import grow, listed, on, until
from tests.support.graphs import echo, thread, turns

STORED = "SELECT FROM threads WHERE thread_id = 'secret run'"
WAITERS = "SELECT FROM pg_locks WHERE NOT granted AND relation = 'settings'::regclass"
url, schema = sys.argv[1:]
spans, reader, provider = InMemorySpanExporter(), InMemoryMetricReader(), TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(spans))
trace.set_tracer_provider(provider)
metrics.set_meter_provider(MeterProvider([reader]))

async def main():
    options = {"schema": schema, "max_size": 1, "server_settings": {"application_name": schema}}
    async with AsyncHeaderSaver.from_conn_string(url, **options) as saver:
        await grow(saver, 20, on("secret"))
        await asyncio.gather(*(saver.aget_tuple(on("secret")) for _ in range(3)))
        await listed(saver.alist(on("secret")))
        await listed(saver.acheck_graph(echo(saver)))
        store = saver.store()
        await store.aput(("secret",), "secret", {"secret": "secret"})
        await store.aget(("secret",), "secret")
        await store.asearch(("secret",), filter={"secret": "secret"})
        await store.alist_namespaces()
        await store.adelete(("secret",), "secret")
        await store.abatch([])

        connection = await asyncpg.connect(url, server_settings={"search_path": schema})

        async def deleting(state):
            await until(lambda: connection.fetch(STORED))
            await saver.adelete_thread("secret run")
            return {"log": ["secret"]}

        with contextlib.suppress(ThreadConflictError):
            await turns(echo(saver, node=deleting), 1, thread("secret run"))
        async with connection.transaction():
            await connection.execute("LOCK settings")
            reading = asyncio.create_task(saver.aget_tuple(on("nothing")))
            await until(lambda: connection.fetch(WAITERS))
            await connection.execute(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
                "WHERE application_name = $1",
                schema,
            )
        await reading

asyncio.run(main())
with trace.get_tracer("app").start_as_current_span("request"):
    HeaderSaver(url, schema=schema).get_tuple(on("secret"))
    HeaderSaver(url, schema=schema).store().get(("secret",), "secret")
found = [json.loads(span.to_json()) for span in spans.get_finished_spans()]
print(json.dumps([found, json.loads(reader.get_metrics_data().to_json())]))
"""


@pytest.mark.single_server
def test_spans_and_metrics_tell_what_happened_and_hold_no_state(url, schema):
    pytest.importorskip("opentelemetry.sdk.trace")
    output = subprocess.check_output([sys.executable, "-c", PROGRAM, url, schema], cwd=ROOT)
    assert b"secret" not in output
    spans, data = json.loads(output)
    *ours, sync_call, sync_get, request = spans
    assert sync_get["name"] == "checkpoint_headers.store.get"
    assert sync_call["parent_id"] == sync_get["parent_id"] == request["context"]["span_id"]
    calls = {each["name"].removeprefix("checkpoint_headers.") for each in ours}
    of_store = {
        f"store.{name}" for name in ("put", "get", "search", "list_namespaces", "delete", "batch")
    }
    assert (
        calls
        == {"put", "put_writes", "get_tuple", "list", "check_graph", "delete_thread"} | of_store
    )
    failed = [each for each in ours if each["status"]["status_code"] == "ERROR"]
    assert {each["attributes"]["error.type"] for each in failed} == {"ThreadConflictError"}

    [[scope]] = [each["scope_metrics"] for each in data["resource_metrics"]]
    points = {each["name"]: each["data"]["data_points"] for each in scope["metrics"]}
    page = (ROOT / "docs/monitoring.md").read_text()
    assert {*points} == {*re.findall(r"^\| `(checkpoint_headers\.[\w.]+)`", page, re.MULTILINE)}

    def total(name, **attributes):
        found = points[f"checkpoint_headers.{name}"]
        wanted = (each for each in found if attributes.items() <= each["attributes"].items())
        return sum(each.get("value") or each["count"] for each in wanted)

    assert total("bytes.given") > 200_000 > 8 * total("bytes.stored") > 0
    assert (total("cache.loads", result="hit"), total("cache.loads", result="miss")) == (3, 1)
    assert total("call.duration", call="list") == total("retries") == 1
    assert total("connection.wait") >= 2 and total("conflicts") >= 1


async def test_each_removal_is_logged_once_and_a_dry_run_never(saver, sql, caplog):
    await only_partition_began(saver, days_ago=90)
    for name in ("pruned", "deleted\n", "expired"):
        await grow(saver, 3, on(name))
    await grow(saver.for_tenant("acme"), 1)
    await turns(echo(saver), 1, thread("run", run_id="r"))
    await age(sql, ["expired"], 40)
    caplog.set_level(logging.INFO, "langgraph_checkpoint_headers")
    for dry_run in (True, False, False):
        await saver.aprune(["pruned"], dry_run=dry_run)
        await saver.aprune(["deleted\n"], strategy="delete", dry_run=dry_run)
        await saver.amaintain(ttl=timedelta(days=30), dry_run=dry_run)
    for _ in range(2):
        await saver.adelete_for_runs(["r"])
        await saver.adelete_tenant("acme")
        await saver.adelete_thread("pruned")
    assert [re.sub(r" \d{4}-.*", "", each) for each in caplog.messages] == [
        "Pruned thread 'pruned'; checkpoints removed: 2",
        "Deleted thread 'deleted\\n'; checkpoints removed: 3",
        "Expired thread 'expired'",
        "Dropped the partition of",
        "Deleted runs from thread 'run'; checkpoints removed: 3",
        "Deleted thread 't' of tenant 'acme'; checkpoints removed: 1",
        "Deleted thread 'pruned'; checkpoints removed: 1",
    ]
