"""A small agent service: one compiled graph for all tenants.

    pip install ".[demo]" fastapi uvicorn
    export DATABASE_URL=postgresql://...
    checkpoint-headers upgrade
    uvicorn examples.service:app

It trusts the X-Tenant header. A real service takes the tenant from the caller's login.
"""

import asyncio
import json
import logging
import operator
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta
from typing import Annotated, Any, TypedDict

from fastapi import Body, Depends, FastAPI, Header, HTTPException, Request
from fastapi.responses import JSONResponse, StreamingResponse
from langchain_core.runnables import RunnableConfig
from langgraph.graph import START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command, interrupt

from langgraph_checkpoint_headers import (
    AsyncHeaderSaver,
    HeaderSaverError,
    InvalidInputError,
    ThreadConflictError,
)

TTL = timedelta(days=30)
MAINTENANCE_SECONDS = 3_600
POLL_SECONDS = 0.2


class Job(TypedDict):
    goal: str
    log: Annotated[list[str], operator.add]
    is_finished: bool


def plan(job: Job) -> dict[str, Any]:
    return {"log": [f"Planned: {job['goal']}"], "is_finished": False}


def act(job: Job) -> dict[str, Any]:
    is_approved = interrupt(f"Go ahead with: {job['goal']}?")
    return {"log": ["Done." if is_approved else "Declined."], "is_finished": True}


GRAPH = StateGraph(Job).add_sequence([plan, act]).add_edge(START, "plan").compile()


async def maintain(saver: AsyncHeaderSaver) -> None:
    while True:
        try:
            await saver.amaintain(ttl=TTL)
        except HeaderSaverError:
            logging.exception("Maintenance failed, and will be tried again.")
        await asyncio.sleep(MAINTENANCE_SECONDS)


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with AsyncHeaderSaver.from_conn_string(
        os.environ["DATABASE_URL"],
        schema=os.environ.get("CHECKPOINT_HEADERS_SCHEMA", "checkpoint_headers"),
        on_conflict="raise",
    ) as saver:
        app.state.saver = saver
        maintenance = asyncio.create_task(maintain(saver))
        yield
        maintenance.cancel()


app = FastAPI(lifespan=lifespan)


@app.exception_handler(ThreadConflictError)
@app.exception_handler(InvalidInputError)
def refuse(request: Request, error: Exception) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, 409 if type(error) is ThreadConflictError else 400)


async def tenant_saver(request: Request, x_tenant: Annotated[str, Header()]) -> AsyncHeaderSaver:
    return request.app.state.saver.for_tenant(x_tenant)


Saver = Annotated[AsyncHeaderSaver, Depends(tenant_saver)]


async def tenant_graph(saver: Saver) -> CompiledStateGraph:
    return GRAPH.copy({"checkpointer": saver})  # A shallow copy: nothing is compiled again.


Graph = Annotated[CompiledStateGraph, Depends(tenant_graph)]


def on(thread_id: str) -> RunnableConfig:
    return {"configurable": {"thread_id": thread_id}}


@app.post("/threads/{thread_id}")
async def start(thread_id: str, goal: Annotated[str, Body(embed=True)], graph: Graph) -> list[str]:
    return (await graph.ainvoke({"goal": goal}, on(thread_id)))["log"]


@app.get("/threads")
async def threads(saver: Saver, after: str | None = None) -> list[dict[str, Any]]:
    return [
        {"id": each.thread_id, "status": each.status, "cursor": each.cursor}
        | await saver.aget_channels(on(each.thread_id), ["goal"])
        async for each in saver.alist_threads(limit=50, after=after)
    ]


@app.get("/threads/{thread_id}/progress")
async def progress(
    thread_id: str, saver: Saver, last_event_id: Annotated[str | None, Header()] = None
) -> StreamingResponse:
    """Server-sent events. A browser that reconnects sends the last id, and misses nothing."""
    if not await saver.aget_channels(on(thread_id), ["goal"]):
        raise HTTPException(404)

    async def events(cursor: str | None) -> AsyncIterator[str]:
        while True:
            state = await saver.aget_channels(on(thread_id), ["goal", "is_finished"])
            gained = await saver.aget_progress(on(thread_id), "log", after=cursor)
            cursor = gained.cursor
            if gained.items or gained.reset:
                data = json.dumps({"items": gained.items, "reset": gained.reset})
                yield f"id: {cursor}\ndata: {data}\n\n"
            if not state or state.get("is_finished"):
                return
            await asyncio.sleep(POLL_SECONDS)

    return StreamingResponse(events(last_event_id), media_type="text/event-stream")


@app.get("/approvals")
async def inbox(saver: Saver, graph: Graph) -> list[dict[str, Any]]:
    return [
        {"id": each.thread_id, "question": waiting.value}
        async for each in saver.alist_threads(status="interrupted", limit=50)
        for waiting in (await graph.aget_state(on(each.thread_id))).interrupts
    ]


@app.post("/approvals/{thread_id}")
async def decide(
    thread_id: str, approved: Annotated[bool, Body(embed=True)], graph: Graph
) -> list[str]:
    waiting = (await graph.aget_state(on(thread_id))).interrupts
    if not waiting:
        raise HTTPException(404, "Nothing is waiting for approval.")
    return (await graph.ainvoke(Command(resume={waiting[0].id: approved}), on(thread_id)))["log"]
