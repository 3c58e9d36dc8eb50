"""Real graphs, and scripts that drive them. A script yields between the calls that it makes."""

import asyncio
import contextvars
import operator
from contextlib import suppress
from typing import Annotated, TypedDict

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, RemoveMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.channels.delta import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph, add_messages
from langgraph.types import Command, Send, interrupt

from langgraph_checkpoint_headers.demo import agent
from tests.support.races import step_is_stored

DURABILITIES = ["sync", "async", "exit"]


def thread(thread_id="t", **more):
    return {"configurable": {"thread_id": thread_id, **more}}


def extend(items, writes):
    return [*items, *(item for write in writes for item in write)]


class Log(TypedDict, total=False):
    log: Annotated[list, operator.add]
    goal: str


class DeltaLog(TypedDict, total=False):
    log: Annotated[list, DeltaChannel(extend, snapshot_frequency=7)]
    goal: str


class TwoDeltas(TypedDict, total=False):
    log: Annotated[list, DeltaChannel(extend, snapshot_frequency=5)]
    rare: Annotated[list, DeltaChannel(extend)]
    goal: str


class Messages(TypedDict):
    messages: Annotated[list, add_messages]


class Transcript(TypedDict):
    messages: Annotated[list, TranscriptChannel]


def echo(saver, state=Log, node=None, **options):
    def reply(values):
        return {"log": [f"reply {len(values['log'])}"]}

    builder = StateGraph(state).add_node("reply", node or reply, input_schema=state)
    return builder.add_edge(START, "reply").compile(checkpointer=saver, **options)


def disturbed(saver, disturb, state=Log):
    """A graph in whose node something else happens, in a context of its own."""

    async def reply(values):
        await step_is_stored(saver)
        await asyncio.create_task(disturb(), context=contextvars.Context())
        return {"log": [f"reply {len(values['log'])}"]}

    return echo(saver, state, reply)


def asking(saver, state=Log):
    return echo(saver, state, lambda _: {"log": [interrupt("first?"), interrupt("second?")]})


def failing(saver):
    def fail(_):
        raise RuntimeError("the tool broke")

    return echo(saver, node=fail)


def talking(saver, state=Messages):
    def reply(values):
        count = len(values["messages"])
        return {"messages": [AIMessage(f"reply {count}", id=f"ai-{count}")]}

    return echo(saver, state, reply)


def said(text):
    return {"messages": [HumanMessage(text, id=text)]}


async def turns(graph, count, config=None, start=0, **options):
    for turn in range(start, start + count):
        final = await graph.ainvoke({"log": [f"turn {turn}"]}, config or thread(), **options)
    return final


def log_of(count):
    return [line for turn in range(count) for line in (f"turn {turn}", f"reply {2 * turn + 1}")]


class WritingModel(BaseChatModel):
    """Writes each request to a file, and then says so."""

    _llm_type = property(lambda self: "scripted")

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        count, last = len(messages), messages[-1]
        message = AIMessage(f"done at {count}")
        if isinstance(last, HumanMessage):
            arguments = {"file_path": f"/note{count}.txt", "content": last.text}
            call = {"name": "write_file", "args": arguments, "id": f"call-{count}"}
            message = AIMessage("", tool_calls=[call])
        return ChatResult(generations=[ChatGeneration(message=message)])


def deep_agent(saver):
    from deepagents import create_deep_agent  # Slow, and most programs of the tests do without.

    return create_deep_agent(model=WritingModel(), checkpointer=saver)


def plain(value):
    """Without what differs between two runs: random ids and times."""
    if isinstance(value, BaseMessage):
        return value.type, value.content
    if isinstance(value, dict):
        return {k: plain(v) for k, v in value.items() if not k.endswith("_at")}
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    return getattr(value, "value", value)


async def state_of(graph, config=None):
    return summary(await graph.aget_state(config or thread(), subgraphs=True))


def summary(state):
    tasks = [
        (each.name, plain(each.interrupts), bool(each.error), _inner(each.state))
        for each in state.tasks
    ]
    return plain(state.values), state.next, tasks


def _inner(state):
    return summary(state) if hasattr(state, "next") else None


# Scripts.


async def chat(saver, config, **run):
    graph = agent.build().compile(checkpointer=saver)
    for turn in range(4):
        yield (
            graph,
            await graph.ainvoke(agent.question(turn, needs_approval=turn == 2), config, **run),
        )
        if turn == 2:
            yield graph, await graph.ainvoke(Command(resume=True), config, **run)


async def two_interrupts(saver, config, state=Log, **run):
    graph = asking(saver, state)
    for given in ({"log": ["a"]}, Command(resume="b"), Command(resume="c")) * 2:
        yield graph, await graph.ainvoke(given, config, **run)


def delta_interrupts(saver, config, **run):
    return two_interrupts(saver, config, DeltaLog, **run)


async def breakpoints(saver, config, **run):
    graph = echo(saver, interrupt_before=["reply"])
    for given in ({"log": ["a"]}, None, {"log": ["b"]}, None):
        yield graph, await graph.ainvoke(given, config, **run)


async def sends_and_join(saver, config, **run):
    builder = StateGraph(Log).add_node("work", lambda n: {"log": [n]})
    builder.add_node("left", lambda _: {"log": ["left"]})
    builder.add_node("ask", lambda _: {"log": [interrupt("go?")]})
    builder.add_node("both", lambda _: {"log": ["both"]})
    builder.add_conditional_edges(START, lambda _: ["left", *(Send("work", n) for n in range(12))])
    builder.add_edge("work", "ask").add_edge(["left", "ask"], "both")
    graph = builder.compile(checkpointer=saver)
    for given in ({"log": []}, Command(resume="yes")) * 2:
        yield graph, await graph.ainvoke(given, config, **run)


async def failed_parallel_step(saver, config, state=Log, **run):
    calls, steady_has_ended = [], asyncio.Event()

    def steady(_):
        calls.append("steady")
        return {"log": ["steady"]}

    async def flaky(_):
        await steady_has_ended.wait()
        calls.append("flaky")
        if calls.count("flaky") == 1:
            raise RuntimeError("once")
        return {"log": ["flaky"]}

    builder = StateGraph(state).add_node(steady).add_node(flaky)
    graph = builder.add_edge(START, "steady").add_edge(START, "flaky").compile(checkpointer=saver)
    with suppress(RuntimeError):
        async for _ in graph.astream({"log": ["a"]}, config, stream_mode="updates", **run):
            steady_has_ended.set()
    yield graph, None
    yield graph, (await graph.ainvoke(None, config, **run), sorted(calls))


def delta_failed_parallel_step(saver, config, **run):
    return failed_parallel_step(saver, config, DeltaLog, **run)


async def nested_subgraphs(saver, config, **run):
    graph = echo(saver, node=echo(None, node=asking(None)))
    for given in ({"log": ["a"]}, Command(resume="b"), Command(resume="c")) * 2:
        yield graph, await graph.ainvoke(given, config, **run)


async def remembering_subgraph(saver, config, state=Log, **run):
    inner = echo(True, state)

    async def call(_):
        return {"goal": " ".join((await inner.ainvoke({"log": ["called"]}))["log"])}

    graph = echo(saver, node=call)
    for _ in range(5):
        yield graph, await graph.ainvoke({"log": ["a"]}, config, **run)


def delta_remembering_subgraph(saver, config, **run):
    return remembering_subgraph(saver, config, DeltaLog, **run)


async def functional(saver, config, **run):
    @task
    async def double(number):
        return 2 * number

    @entrypoint(checkpointer=saver)
    async def total(number, previous=None):
        return (previous or 0) + await double(number) + await double(interrupt("and?"))

    for given in (1, Command(resume=2), 3, Command(resume=4)):
        yield total, await total.ainvoke(given, config, **run)


async def deltas(saver, config, **run):
    graph = echo(saver, TwoDeltas)
    yield graph, await graph.ainvoke({"log": ["a"], "rare": ["once"]}, config, **run)
    for turn in range(7):
        yield graph, await graph.ainvoke({"log": [f"turn {turn}"]}, config, **run)


async def updates(saver, config, state=Log, **run):
    graph = echo(saver, state)
    for turn in range(3):
        yield graph, await graph.ainvoke({"log": [f"turn {turn}"]}, config, **run)
        await graph.aupdate_state(config, {"log": ["edited"]})
        yield graph, None
        await graph.aupdate_state(config, {"goal": f"goal {turn}"})
        yield graph, None
        await graph.aupdate_state(config, None, as_node="__copy__")
        yield graph, None


def delta_updates(saver, config, **run):
    return updates(saver, config, DeltaLog, **run)


async def transcript(saver, config, **run):
    graph = talking(saver, Transcript)
    edits = [HumanMessage("changed", id="b")], [RemoveMessage("a")]
    for given in (said("a"), said("b"), *({"messages": each} for each in edits), said("c")):
        yield graph, await graph.ainvoke(given, config, **run)


async def deep(saver, config, **run):
    graph = deep_agent(saver)
    for text in ("one", "two", "three"):
        yield graph, await graph.ainvoke(said(text), config, **run)


SCRIPTS = [
    chat,
    two_interrupts,
    delta_interrupts,
    breakpoints,
    sends_and_join,
    failed_parallel_step,
    delta_failed_parallel_step,
    nested_subgraphs,
    remembering_subgraph,
    delta_remembering_subgraph,
    functional,
    deltas,
    updates,
    delta_updates,
    transcript,
    deep,
]


async def play(script, saver, config=None, between=None, **run):
    """What each call returned, and the state after it."""
    seen = []
    config = config or thread()
    async for graph, result in script(saver, config, **run):
        if between:
            await between(graph)
        seen.append((plain(result), await state_of(graph, config)))
    return seen
