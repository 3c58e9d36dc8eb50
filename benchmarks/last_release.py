"""This release against the last one, which is taken from the repository's history."""

import importlib.util
import statistics
import sys
from pathlib import Path

from langgraph_checkpoint_headers import AsyncHeaderSaver
from tests.support import released
from tests.support.checkpoints import listed

from . import agents, flatness, runs
from . import workloads as w
from .harness import OURS, plain_serde, race, spread

_THEN = "last release"


def _released_saver():
    """Its imports are relative, so it can be loaded beside today's under another name."""
    source = Path(released.folder_of(released.LAST), "src/langgraph_checkpoint_headers/__init__.py")
    spec = importlib.util.spec_from_file_location("last_release", source)
    sys.modules[spec.name] = package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    return package.AsyncHeaderSaver


async def whole_runs(bench):
    bench.heading("Against the last release", "then", "now", "ratio")
    shapes = [(f"{n}, 5 turns", agents.conversation(s, 5), 11) for n, s in agents.SHAPES.items()]
    kind, options = _released_saver(), {"serde": plain_serde(), "min_size": 10}
    for title, work, repeats in [*runs.RUNS, *shapes]:
        # Only today's saver would be given the transcript.
        if not bench.wants(title) or "Transcript" in title:
            continue
        async with bench.database() as url:
            released.command(url, "last_release", "upgrade", revision=released.LAST)
            async with (
                kind.from_conn_string(url, schema="last_release", **options) as then,
                AsyncHeaderSaver.from_conn_string(url, **options) as now,
            ):
                savers = {_THEN: then, OURS: now}
                await race(savers, w.chat(2, threads=20), 1)
                times = await race(savers, work, repeats)
        _row(bench, title, times)
    if bench.wants(title := "An inbox of 500, over 90 partitions"):
        _row(bench, title, await _inbox_times(bench, kind))


async def _inbox_times(bench, kind):
    """The last release runs its own statement on today's schema, with the server's JIT off."""

    async def inbox(saver, _):
        found = await listed(saver.alist_threads(limit=500, with_interrupts=True))
        assert [len(each.interrupts) for each in found] == [1] * 500

    async with (
        bench.database() as url,
        flatness.scene_in(url) as scene,
        kind.from_conn_string(url, server_settings={"jit": "off"}) as then,
    ):
        await flatness.many_partitions(scene, 90)
        return await race({_THEN: then, OURS: scene.saver}, inbox, 31)


def _row(bench, title, times):
    ratio = statistics.median(times[_THEN]) / statistics.median(times[OURS])
    bench.row(title, spread(times[_THEN]), spread(times[OURS]), f"{ratio:.2f}x")
