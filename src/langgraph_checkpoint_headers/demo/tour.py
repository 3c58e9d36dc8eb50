"""A long conversation, an approval that is clicked twice, a trip back in time and a prune."""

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
from ..savers.async_saver import AsyncHeaderSaver
from . import agent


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

    graph = agent.build().compile(checkpointer=second)
    inbox = [each.thread_id async for each in second.alist_threads(status="interrupted")]
    say(f"Another worker finds the threads that wait for approval: {inbox}")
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
        "payments": payments,
        "text_bytes": text,
        "stored_bytes": stored,
        "freed_bytes": removed.bytes,
    }


async def _approve(saver: AsyncHeaderSaver, interrupt_id: str, say: Callable[[str], None]) -> int:
    """One click. Return how often it ran the tool."""
    graph = agent.build().compile(checkpointer=saver)
    approval: Command[Any] = Command(resume={interrupt_id: True})
    try:
        async with saver.aclaim("demo") as claim:
            steps = [each async for each in graph.astream(approval, claim.config)]
    except ThreadBusyError:
        say("  One click found the thread claimed, and ran nothing.")
        return 0
    say("  One click claimed the thread, and answered the interrupt.")
    return sum("tools" in step for step in steps)
