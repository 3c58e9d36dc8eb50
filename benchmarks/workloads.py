"""Graphs to run. Each workload runs on a saver and a thread, and checks its final state."""

import asyncio
import operator
import random
from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.graph import START, StateGraph, add_messages
from langgraph.types import Command, Send, interrupt
from pydantic import BaseModel

from langgraph_checkpoint_headers import AsyncHeaderSaver
from langgraph_checkpoint_headers.demo import agent, corpus


def on(thread_id):
    return {"configurable": {"thread_id": thread_id}, "recursion_limit": 100_000}


def extend(items, writes):
    return [*items, *(item for write in writes for item in write)]


class DeltaChat(TypedDict, total=False):
    messages: Annotated[list, DeltaChannel(extend)]
    status: str


class TranscriptChat(TypedDict, total=False):
    messages: Annotated[list, TranscriptChannel]
    status: str


def chat(turns, state=agent.Chat, threads=1, **options):
    builder = agent.build(state)

    async def converse(graph, thread_id):
        for turn in range(turns):
            final = await graph.ainvoke(agent.question(turn), on(thread_id), **options)
        assert len(final["messages"]) == 4 * turns

    async def run(saver, thread_id):
        graph = builder.compile(checkpointer=saver)
        names = [thread_id, *(f"{thread_id}-{n}" for n in range(1, threads))]
        await asyncio.gather(*(converse(graph, name) for name in names))

    return run


def transcript_chat(turns):
    """The other savers store no transcripts, so they run the plain chat."""
    ours, plain = chat(turns, TranscriptChat), chat(turns)
    return lambda saver, name: (ours if isinstance(saver, AsyncHeaderSaver) else plain)(saver, name)


def sync_chat(turns):
    builder = agent.build(is_async=False)

    async def run(saver, thread_id):
        graph = builder.compile(checkpointer=saver)
        for turn in range(turns):
            final = graph.invoke(agent.question(turn), on(thread_id))
        assert len(final["messages"]) == 4 * turns

    return run


def fan_out(width):
    class State(TypedDict):
        found: Annotated[list, operator.add]

    async def spread(_):
        return [Send("read", page) for page in range(width)]

    async def read(page):
        return {"found": [corpus.prose(page * 400, 400)]}

    builder = StateGraph(State).add_node("read", read).add_conditional_edges(START, spread)

    async def run(saver, thread_id):
        final = await builder.compile(checkpointer=saver).ainvoke({"found": []}, on(thread_id))
        assert len(final["found"]) == width

    return run


def _turns(state, step, turns, check, first=dict):
    """One node, invoked once a turn, so that each turn loads what the last one stored."""

    async def node(values):
        return step(values)

    builder = StateGraph(state).add_node("step", node).add_edge(START, "step")

    async def run(saver, thread_id):
        graph = builder.compile(checkpointer=saver)
        for turn in range(turns):
            final = await graph.ainvoke({"turn": turn} | ({} if turn else first()), on(thread_id))
        assert check(final)

    return run


def edited_files(turns=100, files=40):
    class State(TypedDict):
        turn: int
        files: Annotated[dict, operator.or_]

    def step(state):
        name = f"file{state['turn'] * 7 % files}.py"
        text, at = state["files"][name], state["turn"] * 131 % 7_000
        return {"files": {name: text[:at] + corpus.code(10**6 + at, 200) + text[at + 50 :]}}

    def first():
        return {"files": {f"file{n}.py": corpus.code(n * 8_000, 8_000) for n in range(files)}}

    def check(final):
        return sum(map(len, final["files"].values())) == files * 8_000 + turns * 150

    return _turns(State, step, turns, check, first)


def trimmed_window(turns=200, window=40):
    class State(TypedDict):
        turn: int
        messages: Annotated[list, add_messages]

    def step(state):
        at = state["turn"] * 2_000
        old = state["messages"][: max(len(state["messages"]) + 2 - window, 0)]
        new = [HumanMessage(corpus.prose(at, 400)), AIMessage(corpus.prose(at + 400, 1_600))]
        return {"messages": [*(RemoveMessage(message.id) for message in old), *new]}

    return _turns(State, step, turns, lambda final: len(final["messages"]) == window)


def growing_string(turns=200):
    class State(TypedDict):
        turn: int
        text: Annotated[str, operator.add]

    def step(state):
        return {"text": corpus.prose(state["turn"] * 1_500, 1_500)}

    return _turns(State, step, turns, lambda final: len(final["text"]) == turns * 1_500)


class Note(BaseModel):
    title: str
    body: str
    tags: list[str]


class Notebook(BaseModel):
    turn: int = 0
    notes: Annotated[list[Note], operator.add] = []


def pydantic_state(turns=100):
    def step(state):
        body = corpus.prose(state.turn * 2_000, 2_000)
        return {"notes": [Note(title=body[:40], body=body, tags=body.split()[:5])]}

    return _turns(Notebook, step, turns, lambda final: len(final["notes"]) == turns)


def unchanging_value(turns=100, size=1_000_000):
    class State(TypedDict):
        turn: int
        library: list
        answer: str

    def first():
        return {"library": [corpus.code(at, 10_000) for at in range(0, size, 10_000)]}

    def step(state):
        return {"answer": corpus.prose(state["turn"] * 500, 500)}

    return _turns(State, step, turns, lambda final: len(final["library"]) == size // 10_000, first)


def incompressible_bytes(turns=50, size=200_000):
    class State(TypedDict):
        turn: int
        image: bytes

    def image(turn):
        return random.Random(turn).randbytes(size)

    def step(state):
        return {"image": image(state["turn"])}

    return _turns(State, step, turns, lambda final: final["image"] == image(turns - 1))


def counter(steps):
    """One run of many tiny steps."""

    class State(TypedDict):
        count: int

    async def add(state):
        return Command(update={"count": state["count"] + 1}, goto=_next(state, "add", steps))

    builder = StateGraph(State).add_node("add", add).add_edge(START, "add")

    async def run(saver, thread_id):
        final = await builder.compile(checkpointer=saver).ainvoke({"count": 0}, on(thread_id))
        assert final["count"] == steps

    return run


def subgraph_calls(calls):
    class State(TypedDict):
        count: int

    async def add(state):
        return {"count": state["count"] + 1}

    async def again(state):
        return "call" if state["count"] < calls else []

    inner = StateGraph(State).add_node("add", add).add_edge(START, "add").compile()
    builder = StateGraph(State).add_node("call", inner).add_edge(START, "call")
    builder.add_conditional_edges("call", again)

    async def run(saver, thread_id):
        final = await builder.compile(checkpointer=saver).ainvoke({"count": 0}, on(thread_id))
        assert final["count"] == calls

    return run


def parallel_subgraphs(width=20, turns=5):
    class State(TypedDict):
        found: Annotated[list, operator.add]

    class Research(TypedDict):
        topic: int
        notes: list
        found: list

    async def search(state):
        return {
            "notes": [corpus.prose(state["topic"] * 6_000 + n * 2_000, 2_000) for n in range(3)]
        }

    async def sum_up(state):
        return {"found": [state["notes"][0][:500]]}

    async def spread(state):
        return [Send("research", {"topic": len(state["found"]) + n}) for n in range(width)]

    inner = StateGraph(Research).add_sequence([search, sum_up]).add_edge(START, "search")
    builder = StateGraph(State).add_node("research", inner.compile())
    builder.add_conditional_edges(START, spread)

    async def run(saver, thread_id):
        graph = builder.compile(checkpointer=saver)
        for _ in range(turns):
            final = await graph.ainvoke({"found": []}, on(thread_id))
        assert len(final["found"]) == width * turns

    return run


def many_fields(turns=100, fields=60):
    state = TypedDict("State", {"turn": int} | {f"field{n}": dict for n in range(fields)})

    def field(number, turn):
        return {"turn": turn, "text": corpus.prose((number + turn * fields) * 97, 300)}

    def first():
        return {f"field{n}": field(n, 0) for n in range(fields)}

    def step(values):
        changed = [(values["turn"] * 7 + n) % fields for n in range(3)]
        return {f"field{n}": field(n, values["turn"]) for n in changed}

    def check(final):
        return sum(final[f"field{n}"]["turn"] == turns - 1 for n in range(fields)) == 3

    return _turns(state, step, turns, check, first)


def regenerated_answers(turns=30):
    """After each turn, its answer is made again from the checkpoint before it."""
    builder = agent.build()

    async def run(saver, thread_id):
        graph = builder.compile(checkpointer=saver)
        for turn in range(turns):
            await graph.ainvoke(agent.question(turn), on(thread_id))
            before = (await graph.aget_state(on(thread_id))).parent_config
            final = await graph.ainvoke(None, before)
        assert len(final["messages"]) == 4 * turns

    return run


def approvals(rounds=50):
    class State(TypedDict):
        drafts: Annotated[list, operator.add]

    async def review(state):
        draft = corpus.prose(len(state["drafts"]) * 2_000, 2_000)
        return {"drafts": [draft] if interrupt(draft) else []}

    builder = StateGraph(State).add_node("review", review).add_edge(START, "review")

    async def run(saver, thread_id):
        graph = builder.compile(checkpointer=saver)
        for _ in range(rounds):
            await graph.ainvoke({"drafts": []}, on(thread_id))
            final = await graph.ainvoke(Command(resume=True), on(thread_id))
        assert len(final["drafts"]) == rounds

    return run


def breakpoints(rounds=50):
    """Nothing tells a saver that such a run has stopped, so it cannot know to hurry."""

    class State(TypedDict):
        count: int

    async def add(state):
        return {"count": state["count"] + 1}

    builder = StateGraph(State).add_node(add).add_edge(START, "add")

    async def run(saver, thread_id):
        graph = builder.compile(checkpointer=saver, interrupt_before=["add"])
        for count in range(rounds):
            await graph.ainvoke({"count": count}, on(thread_id))
            final = await graph.ainvoke(None, on(thread_id))
        assert final["count"] == rounds

    return run


def _next(state, node, steps):
    return node if state["count"] + 1 < steps else []
