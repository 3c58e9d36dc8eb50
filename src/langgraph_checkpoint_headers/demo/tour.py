"""A long conversation, an approval that survives a deploy and two clicks, time travel, a prune."""

import asyncio
import secrets
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.types import Command
from rich.filesize import decimal as size

from ..errors import ThreadBusyError
from ..evolving.changes import Changes
from ..savers.async_saver import AsyncHeaderSaver
from . import agent

_RENAMED = "run_tools"


async def run(url: str, turns: int, say: Callable[[str], None]) -> dict[str, int]:
    """It works in a schema of its own, and drops it at the end."""
    schema = f"checkpoint_headers_demo_{secrets.token_hex(4)}"
    open_saver = partial(AsyncHeaderSaver.from_conn_string, url, schema=schema)
    async with open_saver() as first, open_saver() as second:
        await first.setup()
        say("Migrated.")
        try:
            return await _converse(first, second, turns, say)
        finally:
            await second.scope.database.fetch("drop_schema")


async def _converse(
    first: AsyncHeaderSaver, second: AsyncHeaderSaver, turns: int, say: Callable[[str], None]
) -> dict[str, int]:
    config: RunnableConfig = {"configurable": {"thread_id": "demo"}}
    graph = agent.build().compile(checkpointer=first)
    questions = [agent.question(turn, needs_approval=turn == turns - 1) for turn in range(turns)]
    started = time.perf_counter()
    for question in questions:
        async with first.aclaim("demo"):
            state = await graph.ainvoke(question, config)
    say(f"A tool-calling agent ran {turns} turns in {time.perf_counter() - started:.1f} s.")
    [asked] = state["__interrupt__"]
    say(f"It stopped at an interrupt: {asked.value}")

    graph = agent.build(tool_node=_RENAMED).compile(checkpointer=second)
    misfits = await _deploy(second, graph, say)
    inbox = [e async for e in second.alist_threads(status="interrupted", with_interrupts=True)]
    say(f"A new worker finds the threads that wait for approval: {[e.thread_id for e in inbox]}")
    [asked] = inbox[0].interrupts or ()
    say("Approve is clicked twice, and each click reaches a worker of its own.")
    payments = sum(await asyncio.gather(*(_approve(e, asked.id, say) for e in (first, second))))
    messages = (await graph.aget_state(config)).values["messages"]
    say(f"Runs of the paid tool: {payments}. The thread now has {len(messages)} messages.")

    history = [each async for each in second.alist_headers(config)]
    past = await graph.aget_state(history[len(history) // 2].config)
    say(f"Back in time: step {(past.metadata or {})['step']} had {len(past.values['messages'])}.")

    text = sum(len(message.text.encode()) for message in messages)
    stored = (await second.aprune(["demo"], strategy="delete", dry_run=True)).bytes
    say(f"The text is {size(text)}. All {len(history)} checkpoints of it take {size(stored)}.")

    removed = await second.aprune(["demo"])
    left = len((await graph.aget_state(config)).values["messages"])
    say(
        f"A prune removed {removed.checkpoints} checkpoints and freed {size(removed.bytes)}. "
        f"The thread still has its {left} messages."
    )
    return {
        "messages": left,
        "misfits": misfits,
        "payments": payments,
        "text_bytes": text,
        "stored_bytes": stored,
        "freed_bytes": removed.bytes,
    }


async def _deploy(saver: AsyncHeaderSaver, graph: Any, say: Callable[[str], None]) -> int:
    """Return how many misfits the check found at first."""
    say(f"The next release renames the node 'tools' to {_RENAMED!r}.")
    misfits = [each async for each in saver.acheck_graph(graph)]
    for each in misfits:
        say(
            f"  The check stops the deploy: {each.thread_id!r} needs the {each.kind} {each.name!r}."
        )
    report = await saver.aevolve(graph, Changes(nodes={"tools": _RENAMED}))
    left = [each async for each in saver.acheck_graph(graph)]
    say(f"  Evolved {report.changed} with all its history. Misfits left: {len(left)}.")
    return len(misfits)


async def _approve(saver: AsyncHeaderSaver, interrupt_id: str, say: Callable[[str], None]) -> int:
    """One click. Return how often it ran the tool."""
    graph = agent.build(tool_node=_RENAMED).compile(checkpointer=saver)
    approval: Command[Any] = Command(resume={interrupt_id: True})
    try:
        async with saver.aclaim("demo") as claim:
            steps = [each async for each in graph.astream(approval, claim.config)]
    except ThreadBusyError:
        say("  One click found the thread claimed, and ran nothing.")
        return 0
    say("  One click claimed the thread, and answered the interrupt.")
    return sum(_RENAMED in step for step in steps)
