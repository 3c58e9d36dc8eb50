"""What a chat product asks of its threads: a sidebar, an inbox, scrolling, sharing and erasing."""

import asyncio
import time
from contextlib import AsyncExitStack
from typing import Annotated, TypedDict

import asyncpg
from langchain_core.messages import RemoveMessage
from langgraph.channels.transcript import TranscriptChannel
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

from langgraph_checkpoint_headers import AsyncHeaderSaver, HeaderSaver
from langgraph_checkpoint_headers.demo import agent, corpus
from tests.support.checkpoints import listed

from . import seeding
from . import workloads as w
from .commands import command
from .harness import OURS, SINGLE, contenders, new_id, race, seconds, spread

_PAGE = 30
_SECRET = "sk-live-0123456789"


class TranscriptChat(TypedDict, total=False):
    messages: Annotated[list, TranscriptChannel]
    status: str


async def product(bench):
    for part in (_inbox, _sidebar, _scrolling, _whole_threads):
        if bench.wants(part.__name__):
            await part(bench)


async def _time(work, repeats=9, calls=1):
    """`work` may be sync or async."""

    async def call(*_):
        if asyncio.iscoroutine(result := work()):
            await result

    for _ in range(2 * calls):  # PostgreSQL plans a statement anew the first few times.
        await call()
    return (await race({"": None}, call, repeats, calls=calls))[""]


async def _open(stack, bench):
    """A database, and an async and a sync saver that remember nothing, as a new process."""
    url = await stack.enter_async_context(bench.database())
    saver = await stack.enter_async_context(AsyncHeaderSaver.from_conn_string(url, cache_bytes=0))
    return url, saver, stack.enter_context(HeaderSaver.from_conn_string(url, cache_bytes=0))


def _messages(count):
    """As the demo's agent writes them, without the time that its runs would take."""
    state = {"messages": []}
    for turn in range(count // 4):
        state["messages"] += agent.question(turn)["messages"]
        for node in (agent.model, agent.tools, agent.model):
            state["messages"] += node(state | {"status": ""})["messages"]
    return state["messages"]


def _one_node(saver, state, node):
    builder = StateGraph(state).add_node("node", node).add_edge(START, "node")
    return builder.compile(checkpointer=saver)


async def _inbox(bench):
    bench.heading("An inbox of 30", "listing", "with questions", "sync", "by `aget_state`")
    for count, size in ((4, 40), (400, 40), (400, 4_000)):
        async with AsyncExitStack() as stack:
            _, saver, sync = await _open(stack, bench)
            question = corpus.prose(0, size)
            graph = _one_node(saver, agent.Chat, lambda _, asked=question: interrupt(asked))
            await graph.ainvoke({"messages": _messages(count)}, w.on(0))
            for number in range(1, _PAGE):
                await saver.acopy_thread(0, number)
            await _inbox_row(bench, f"{count} messages, a question of {size} bytes", graph, sync)


async def _inbox_row(bench, title, graph, sync):
    saver, options = graph.checkpointer, {"status": "interrupted", "limit": _PAGE}

    async def with_questions():
        found = await listed(saver.alist_threads(**options, with_interrupts=True))
        assert [len(each.interrupts) for each in found] == [1] * _PAGE

    async def by_state():
        async for each in saver.alist_threads(**options):
            assert (await graph.aget_state(w.on(each.thread_id))).interrupts

    times = [
        await _time(lambda: listed(saver.alist_threads(**options)), calls=10),
        await _time(with_questions, calls=10),
        await _time(lambda: [*sync.list_threads(**options, with_interrupts=True)], calls=10),
        await _time(by_state, 3),
    ]
    bench.row(title, *map(spread, times))


async def _sidebar(bench):
    bench.heading("A sidebar, among 100,000 threads", "async", "sync")
    async with AsyncExitStack() as stack:
        url, saver, sync = await _open(stack, bench)
        await w.counter(1)(saver, "seed")
        connection = await asyncpg.connect(url)
        labels = "jsonb_build_object('user_id', number % 1000, 'archived', number % 7 = 0)"
        names = list(map(str, range(100_000)))
        await seeding.copy_ours(connection, "seed", names, ["threads"], metadata=labels)
        await connection.execute("VACUUM ANALYZE")
        await connection.close()
        theirs = {"filter": {"user_id": 7}, "exclude": {"archived": True}}
        cases = {
            "One user's latest 30, not archived": (
                lambda: listed(saver.alist_threads(**theirs, limit=_PAGE)),
                lambda: [*sync.list_threads(**theirs, limit=_PAGE)],
            ),
            "Count them": (
                lambda: saver.acount_threads(**theirs),
                lambda: sync.count_threads(**theirs),
            ),
            "Count all": (saver.acount_threads, sync.count_threads),
            "Get one": (lambda: saver.aget_thread("7"), lambda: sync.get_thread("7")),
            "Rename one": (
                lambda: saver.aupdate_thread("7", metadata={"title": new_id()}),
                lambda: sync.update_thread("7", metadata={"title": new_id()}),
            ),
        }
        for title, both in cases.items():
            bench.row(title, *[spread(await _time(each, calls=5)) for each in both])


async def _scrolling(bench):
    bench.heading("The last 30 messages, never seen", "official, sliced", "ours", "ratio", "sync")
    kinds = {"plain": agent.Chat, "`DeltaChannel`": w.DeltaChat, "transcript": TranscriptChat}
    async with AsyncExitStack() as stack:
        url, saver, sync = await _open(stack, bench)
        savers = await stack.enter_async_context(contenders(url, floor=False))
        for kind, state in kinds.items():
            for count in (40, 2_000):
                # The official saver cannot store a transcript.
                theirs = agent.Chat if state is TranscriptChat else state
                graphs = {
                    OURS: agent.build(state).compile(checkpointer=savers[OURS]),
                    SINGLE: agent.build(theirs).compile(checkpointer=savers[SINGLE]),
                }
                await _scrolling_row(bench, f"{count:,}, {kind}", graphs, count, saver, sync)


async def _scrolling_row(bench, title, graphs, count, saver, sync):
    config, channels = w.on(new_id()), graphs[OURS].channels
    for graph in graphs.values():
        await graph.aupdate_state(config, {"messages": _messages(count - 40)}, as_node="tools")
        for turn in range(10):
            await graph.ainvoke(agent.question(turn), config)
    official = graphs[SINGLE]

    async def sliced():
        values = (await official.checkpointer.aget_tuple(config)).checkpoint["channel_values"]
        assert len(values["messages"][-_PAGE:]) == _PAGE

    async def replayed():
        assert len((await official.aget_state(config)).values["messages"][-_PAGE:]) == _PAGE

    async def ours():
        assert len((await saver.aget_items(config, "messages", channels=channels)).items) == _PAGE

    theirs = await _time(replayed if "Delta" in title else sliced, calls=5)
    times = await _time(ours, calls=5)
    by_sync = await _time(lambda: sync.get_items(config, "messages", channels=channels), calls=5)
    ratio = sorted(theirs)[len(theirs) // 2] / sorted(times)[len(times) // 2]
    bench.row(title, spread(theirs), spread(times), f"{ratio:.1f}x", spread(by_sync))


async def _whole_threads(bench):
    cases = {"5 turns": (5, None), "200 turns": (200, None), "200, trimmed to 40": (200, 40)}
    bench.heading("With all its history", *cases)
    columns = [await _time_whole_thread(bench, *case) for case in cases.values()]
    for title in columns[0]:
        bench.row(title, *(seconds(column[title]) for column in columns))


async def _time_whole_thread(bench, turns, window):
    async with AsyncExitStack() as stack:
        url, saver, sync = await _open(stack, bench)
        writer = await stack.enter_async_context(AsyncHeaderSaver.from_conn_string(url))
        graph, config, messages = agent.build().compile(checkpointer=writer), w.on("chat"), []
        for turn in range(turns):
            given = agent.question(turn)
            given["messages"][0].content += _SECRET * (turn == 1)
            given["messages"][:0] = [
                RemoveMessage(e.id) for e in messages[: -window if window else 0]
            ]
            messages = (await graph.ainvoke(given, config))["messages"]
        at = (await listed(saver.alist_headers(config, limit=6)))[-1].config["configurable"]
        options = {"config": config, "name": "messages", "include_removed": True}
        deep = (await saver.aget_items(**options, limit=4 * turns - 10)).cursor

        async def redact_a_copy(redact):
            await saver.acopy_thread("chat", name := new_id())
            started = time.perf_counter()
            assert await redact(name)
            return time.perf_counter() - started

        calls = {
            "The last page, with removed messages": lambda: saver.aget_items(**options),
            "The same, sync": lambda: sync.get_items(**options),
            "The first page, with removed messages": lambda: saver.aget_items(
                **options, before=deep
            ),
            "Copy it whole": lambda: saver.acopy_thread("chat", new_id()),
            "Copy all but the last turn": lambda: saver.acopy_thread(
                "chat", new_id(), at=at["checkpoint_id"]
            ),
        }
        times = {}
        for line in ("dump", "show chat", "show chat --step 3"):
            started = time.perf_counter()
            await command(url, *line.split())
            times[f"`{line}`, with start-up"] = time.perf_counter() - started
        times = {k: sorted(await _time(work, 3))[1] for k, work in calls.items()} | times
        return times | {
            "Redact": await redact_a_copy(lambda name: saver.aredact(name, [_SECRET])),
            "`redact`, with start-up": await redact_a_copy(
                lambda name: command(url, "redact", name, given=_SECRET.encode())
            ),
        }
