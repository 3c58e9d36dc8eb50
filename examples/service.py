"""A chat service with a sidebar, an inbox, scrolling and a stop button, and no table of its own.

    pip install ".[demo]" fastapi uvicorn
    export DATABASE_URL=postgresql://...
    checkpoint-headers upgrade
    uvicorn examples.service:app

It trusts the X-Tenant header. A real service takes the tenant from the caller's login.
"""

import asyncio
import json
import logging
import os
import re
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager, suppress
from datetime import timedelta
from typing import Annotated, Any

from fastapi import Body, Depends, FastAPI, Header, HTTPException, Request
from fastapi.responses import JSONResponse, StreamingResponse
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage
from langchain_core.runnables import RunnableConfig
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command, StreamWriter, interrupt

from langgraph_checkpoint_headers import (
    AsyncHeaderSaver,
    CheckpointRemovedError,
    Claim,
    InvalidInputError,
    RunStoppedError,
    ThreadBusyError,
    ThreadConflictError,
    ThreadSummary,
)

TTL = timedelta(days=30)
MAINTENANCE_SECONDS, RECOVERY_SECONDS, POLL_SECONDS, WORD_SECONDS = 3_600, 10, 0.2, 0.02
MOST_ATTEMPTS = 3
PAGE = 30
ARCHIVED = {"archived": True}


async def do(job: str) -> None:
    """Stands for what must not happen twice, such as a payment."""
    logging.info("Doing %r.", job)


async def plan(chat: MessagesState, writer: StreamWriter) -> dict[str, Any]:
    """Stands for a model, which answers a word at a time."""
    answer = f"Planned: {chat['messages'][-1].text}"
    for word in re.findall(r"\S+\s*", answer):
        writer(word)
        await asyncio.sleep(WORD_SECONDS)
    return {"messages": [AIMessage(answer)]}


async def act(chat: MessagesState) -> dict[str, Any]:
    job = chat["messages"][-2].text
    if not interrupt(f"Go ahead with: {job}?"):
        return {"messages": [AIMessage("Declined.")]}
    await do(job)
    return {"messages": [AIMessage("Done.")]}


GRAPH = StateGraph(MessagesState).add_sequence([plan, act]).add_edge(START, "plan").compile()


def on(thread_id: str) -> RunnableConfig:
    return {"configurable": {"thread_id": thread_id}}


def graph_on(saver: AsyncHeaderSaver) -> CompiledStateGraph:
    return GRAPH.copy({"checkpointer": saver})  # A shallow copy: nothing is compiled again.


@asynccontextmanager
async def claimed(saver: AsyncHeaderSaver, thread_id: str, **options: Any) -> AsyncGenerator[Claim]:
    """Makes the thread this caller's. If its last holder died, that run is finished first."""
    async with saver.aclaim(thread_id, **options) as claim:
        if claim.attempt > MOST_ATTEMPTS:
            logging.error("Gave up on thread %r, whose run kills its workers.", thread_id)
        elif claim.attempt > 1 and await saver.aget_thread(thread_id):
            await graph_on(saver).ainvoke(None, claim.config, durability="sync")
        yield claim


async def recover(root: AsyncHeaderSaver) -> None:
    """Every worker runs this, and the claim lets one of them resume each abandoned run."""
    async for tenant in root.alist_tenants():
        saver = root.for_tenant(tenant)
        async for each in saver.alist_threads(status="abandoned"):
            try:
                async with claimed(saver, each.thread_id):
                    pass
            except ThreadBusyError:
                pass  # Another worker came first.
            except Exception:
                logging.exception("The run on thread %r failed.", each.thread_id)


async def every(seconds: float, job: Callable[[], Awaitable[object]]) -> None:
    while True:
        try:
            await job()
        except Exception:
            logging.exception("A background job failed, and will be tried again.")
        await asyncio.sleep(seconds)


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncGenerator[None]:
    schema = os.environ.get("CHECKPOINT_HEADERS_SCHEMA", "checkpoint_headers")
    async with (
        AsyncHeaderSaver.from_conn_string(os.environ["DATABASE_URL"], schema=schema) as saver,
        asyncio.TaskGroup() as background,
    ):
        app.state.saver = saver
        jobs = [
            background.create_task(every(MAINTENANCE_SECONDS, lambda: saver.amaintain(ttl=TTL))),
            background.create_task(every(RECOVERY_SECONDS, lambda: recover(saver))),
        ]
        yield
        for job in jobs:
            job.cancel()


app = FastAPI(lifespan=lifespan)


@app.exception_handler(ThreadConflictError)
@app.exception_handler(CheckpointRemovedError)
@app.exception_handler(InvalidInputError)
def refuse(request: Request, error: Exception) -> JSONResponse:
    status = 400 if isinstance(error, InvalidInputError) else 409
    return JSONResponse({"detail": str(error)}, status)


async def tenant_saver(request: Request, x_tenant: Annotated[str, Header()]) -> AsyncHeaderSaver:
    return request.app.state.saver.for_tenant(x_tenant)


Saver = Annotated[AsyncHeaderSaver, Depends(tenant_saver)]


def shown(messages: list[AnyMessage]) -> list[dict[str, Any]]:
    return [{"id": each.id, "from": each.type, "text": each.text} for each in messages]


def entry(thread: ThreadSummary) -> dict[str, Any]:
    return {
        "id": thread.thread_id,
        "title": thread.metadata.get("title"),
        "status": thread.status,
        "pinned": thread.pinned,
        "cursor": thread.cursor,
    }


async def turn(
    thread_id: str, text: Annotated[str, Body(embed=True)], saver: Saver
) -> AsyncIterator[tuple[dict[str, Any], RunnableConfig]]:
    """The input and the config of a turn, for as long as its thread is claimed.

    A dependency begins before the response, so a busy thread gets a 409. It ends after the
    response, however that ends, and so frees the claim.
    """
    async with claimed(saver, thread_id) as claim:
        thread = await saver.aget_thread(thread_id, with_interrupts=True)
        if thread and thread.interrupts:
            raise HTTPException(409, "A question is waiting. Answer it first.")
        # A run only adds keys, so a thread keeps the title that it has.
        yield {"messages": [HumanMessage(text)]}, claim.config | {"metadata": {"title": text[:60]}}


Turn = Annotated[tuple[dict[str, Any], RunnableConfig], Depends(turn)]


@app.post("/threads/{thread_id}/messages")
async def send(turn: Turn, saver: Saver) -> str:
    """A second send is refused while the first one runs, or waits for approval."""
    final = await graph_on(saver).ainvoke(*turn, durability="sync")
    return final["messages"][-1].text


@app.post("/threads/{thread_id}/stream")
async def stream(turn: Turn, saver: Saver) -> StreamingResponse:
    """As `send`, a word at a time. If it is stopped, the words so far are its answer."""

    async def words() -> AsyncIterator[str]:
        graph, said = graph_on(saver), ""
        try:
            async with aclosing(
                graph.astream(*turn, stream_mode="custom", durability="sync")
            ) as run:
                async for word in run:
                    said += word
                    yield word
        except RunStoppedError:
            with suppress(RunStoppedError):  # If the claim was lost, the thread is another's now.
                answer = {"messages": [AIMessage(said)] if said else []}
                await graph.aupdate_state(turn[1], answer, as_node="act")

    return StreamingResponse(words(), media_type="text/plain")


@app.post("/threads/{thread_id}/stop")
async def stop(thread_id: str, saver: Saver) -> bool:
    """The stop button. The run may be in any process."""
    return await saver.astop(thread_id)


@app.post("/threads")
async def begin(title: Annotated[str, Body(embed=True)], saver: Saver) -> dict[str, Any]:
    return entry(
        await saver.aupdate_thread(str(uuid.uuid4()), metadata={"title": title}, create=True)
    )


@app.get("/threads")
async def sidebar(saver: Saver, after: str | None = None) -> list[dict[str, Any]]:
    return [entry(e) async for e in saver.alist_threads(exclude=ARCHIVED, limit=PAGE, after=after)]


@app.patch("/threads/{thread_id}")
async def change(
    thread_id: str,
    saver: Saver,
    title: Annotated[str | None, Body()] = None,
    archived: Annotated[bool | None, Body()] = None,
    pinned: Annotated[bool | None, Body()] = None,
) -> dict[str, Any]:
    labels = {k: v for k, v in {"title": title, "archived": archived}.items() if v is not None}
    return entry(await saver.aupdate_thread(thread_id, metadata=labels, pinned=pinned))


@app.get("/threads/{thread_id}/messages")
async def scroll(thread_id: str, saver: Saver, before: str | None = None) -> dict[str, Any]:
    """The user still sees what an agent has summarized or trimmed away."""
    page = await saver.aget_items(
        on(thread_id), "messages", limit=PAGE, before=before, include_removed=True
    )
    return {"messages": shown(page.items), "before": page.cursor}


@app.get("/threads/{thread_id}/progress")
async def progress(
    thread_id: str, saver: Saver, last_event_id: Annotated[str | None, Header()] = None
) -> StreamingResponse:
    """Server-sent events. A browser that reconnects sends the last id, and misses nothing."""
    if not await saver.aget_thread(thread_id):
        raise HTTPException(404)

    async def events(cursor: str | None) -> AsyncIterator[str]:
        while True:
            thread = await saver.aget_thread(thread_id)
            gained = await saver.aget_progress(on(thread_id), "messages", after=cursor)
            cursor = gained.cursor
            if gained.items or gained.reset:
                data = json.dumps({"messages": shown(gained.items), "reset": gained.reset})
                yield f"id: {cursor}\ndata: {data}\n\n"
            if thread is None or thread.status in ("done", "error"):
                return
            await asyncio.sleep(POLL_SECONDS)

    return StreamingResponse(events(last_event_id), media_type="text/event-stream")


@app.get("/approvals")
async def inbox(saver: Saver) -> dict[str, Any]:
    waiting = saver.alist_threads(status="interrupted", limit=PAGE, with_interrupts=True)
    return {
        "threads": await saver.acount_threads(status="interrupted"),
        "questions": [
            {"thread": each.thread_id, "id": question.id, "text": question.value}
            async for each in waiting
            for question in each.interrupts or ()
        ],
    }


@app.post("/threads/{thread_id}/approvals/{question_id}")
async def decide(
    thread_id: str, question_id: str, approved: Annotated[bool, Body(embed=True)], saver: Saver
) -> str:
    """A second click waits for the first, and then finds that its question has been answered."""
    async with claimed(saver, thread_id, if_busy="wait", timeout=10) as claim:
        thread = await saver.aget_thread(thread_id, with_interrupts=True)
        if not thread or all(each.id != question_id for each in thread.interrupts or ()):
            raise HTTPException(409, "That question is not waiting for an answer.")
        answer = Command(resume={question_id: approved})
        final = await graph_on(saver).ainvoke(answer, claim.config, durability="sync")
    return final["messages"][-1].text
