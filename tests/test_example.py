import asyncio
import json
import os
import socket
import subprocess
import sys
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from functools import partial

import httpx
import pytest

from examples import service
from tests.support.checkpoints import age, on, put, until
from tests.support.commands import ROOT


@pytest.fixture
def done(monkeypatch):
    """The jobs that the agent has done."""
    jobs = []

    async def do(job):
        jobs.append(job)

    monkeypatch.setattr(service, "do", do)
    return jobs


@pytest.fixture
def serve(url, schema, monkeypatch, done):
    monkeypatch.setenv("DATABASE_URL", url)
    monkeypatch.setenv("CHECKPOINT_HEADERS_SCHEMA", schema)
    return partial(service.lifespan, service.app)


def client(tenant="acme"):
    transport = httpx.ASGITransport(service.app)
    return httpx.AsyncClient(
        transport=transport, base_url="http://service", headers={"X-Tenant": tenant}
    )


def send(user, thread_id, text):
    return user.post(f"/threads/{thread_id}/messages", json={"text": text})


async def at_once(*requests):
    """Whichever gets the thread goes on only when the other has found it busy."""
    database, was_refused = service.app.state.saver.scope.database, asyncio.Event()
    fetch, claimed = database.fetch, service.claimed

    async def note_refusal(name, /, **arguments):
        rows = await fetch(name, **arguments)
        if name == "take_claim" and rows[0][0] is None:
            was_refused.set()
        return rows

    @asynccontextmanager
    async def hold(*arguments, **options):
        async with claimed(*arguments, **options) as claim:
            await was_refused.wait()
            yield claim

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(database, "fetch", note_refusal)
        patch.setattr(service, "claimed", hold)
        return await asyncio.gather(*requests)


async def questions(user):
    return (await user.get("/approvals")).json()["questions"]


def answer(user, question, approved=True):
    path = f"/threads/{question['thread']}/approvals/{question['id']}"
    return user.post(path, json={"approved": approved})


async def texts(user, thread_id):
    found, query = [], {}
    while None not in query.values():
        page = (await user.get(f"/threads/{thread_id}/messages", params=query)).json()
        found[:0], query = [each["text"] for each in page["messages"]], {"before": page["before"]}
    return found


async def test_sidebar_inbox_scrolling_and_progress_are_each_tenants_own(serve, monkeypatch):
    monkeypatch.setattr(service, "PAGE", 2)
    async with serve(), client() as acme, client("beta") as beta:
        for user, thread_id, text in ((acme, 1, "ship it"), (acme, 2, "old"), (beta, 1, "wait")):
            await send(user, thread_id, text)
        await acme.patch("/threads/1", json={"title": "Launch", "pinned": True})
        await acme.patch("/threads/2", json={"archived": True})
        [listed] = (await acme.get("/threads")).json()
        shown = [listed[key] for key in ("id", "title", "status", "pinned")]
        assert shown == ["1", "Launch", "interrupted", True]
        assert [each["title"] for each in (await beta.get("/threads")).json()] == ["wait"]
        inbox = (await acme.get("/approvals")).json()
        assert (inbox["threads"], inbox["questions"][1]["text"]) == (2, "Go ahead with: ship it?")

        stream = asyncio.create_task(acme.get("/threads/1/progress"))
        assert (await answer(beta, inbox["questions"][1])).status_code == 409
        await answer(acme, inbox["questions"][1])
        lines = (await stream).text.splitlines()
        events = [json.loads(line[6:]) for line in lines if line.startswith("data: ")]
        turn = ["ship it", "Planned: ship it", "Done."]
        assert [message["text"] for each in events for message in each["messages"]] == turn

        await send(acme, 1, "more")
        assert await texts(acme, 1) == [*turn, "more", "Planned: more"]
        assert (await acme.get("/threads")).json()[0]["title"] == "Launch"
        for path in ("/threads?after=nonsense", "/threads/1/messages?before=nonsense"):
            assert (await acme.get(path)).status_code == 400


async def test_double_send_runs_once(serve):
    async with serve(), client() as user:
        replies = await at_once(send(user, 1, "pay"), send(user, 1, "pay"))
        replies.append(await send(user, 1, "pay"))
        assert sorted(each.status_code for each in replies) == [200, 409, 409]
        assert await texts(user, 1) == ["pay", "Planned: pay"]


@pytest.mark.parametrize("second", [True, False])
async def test_double_approval_pays_once_and_answers_no_later_question(serve, done, second):
    async with serve(), client() as user:
        await send(user, 1, "pay")
        [question] = await questions(user)
        replies = await at_once(answer(user, question), answer(user, question, second))
        [reply] = [each.json() for each in replies if each.status_code == 200]
        assert await texts(user, 1) == ["pay", "Planned: pay", reply]
        await send(user, 1, "pay more")
        assert (await answer(user, question)).status_code == 409
        assert [each["text"] for each in await questions(user)] == ["Go ahead with: pay more?"]
        assert done == ["pay"] * (reply == "Done.")


async def test_service_resumes_abandoned_runs_once_and_expires_idle_threads(serve, saver, sql):
    acme = saver.for_tenant("acme")
    graph = service.GRAPH.copy({"checkpointer": acme})
    # The rows that workers leave when they die before the first node.
    for name, attempts in {"crashed": 1, "deadly": service.MOST_ATTEMPTS}.items():
        await graph.ainvoke({"messages": ["pay"]}, on(name), interrupt_before=["plan"])
        lapse = "UPDATE threads SET claim = 1, claimed_until = $1, claim_attempt = $2"
        await sql.execute(f"{lapse} WHERE thread_id = $3", datetime.now(UTC), attempts, name)
    await put(acme, on("forgotten"), {})
    await age(sql, ["forgotten"], 31)

    async def is_settled():
        statuses = {each.thread_id: each.status async for each in acme.alist_threads()}
        return statuses == {"crashed": "interrupted", "deadly": "pending"}

    async with serve(), client() as user:
        await service.recover(saver)  # As a second worker would.
        await until(is_settled)
        assert await texts(user, "crashed") == ["pay", "Planned: pay"]
        assert await texts(user, "deadly") == ["pay"]


@asynccontextmanager
async def server_process(url, schema):
    """A client of a real server. The socket listens at once, so a request waits for the start."""
    environment = os.environ | {"DATABASE_URL": url, "CHECKPOINT_HEADERS_SCHEMA": schema}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-m", "uvicorn", "examples.service:app"]
        options = {"cwd": ROOT, "env": environment, "pass_fds": [listener.fileno()]}
        with subprocess.Popen([*command, "--fd", str(listener.fileno())], **options) as process:
            address, headers = f"http://127.0.0.1:{listener.getsockname()[1]}", {"X-Tenant": "acme"}
            try:
                async with httpx.AsyncClient(
                    base_url=address, headers=headers, timeout=60, trust_env=False
                ) as user:
                    yield user
            finally:
                process.kill()


async def test_stop_on_one_server_ends_the_others_stream_and_keeps_the_partial_answer(url, schema):
    endless = {"text": "word " * 50_000}
    async with server_process(url, schema) as one, server_process(url, schema) as another:
        name = (await another.post("/threads", json={"title": "Story"})).json()["id"]
        async with one.stream("POST", f"/threads/{name}/stream", json=endless) as response:
            words = response.aiter_text()
            said = await anext(words)
            assert (await another.post(f"/threads/{name}/stream", json=endless)).status_code == 409
            assert (await another.post(f"/threads/{name}/stop")).json() is True
            said += "".join([each async for each in words])
        assert await texts(another, name) == [endless["text"], said] and len(said) < 50_000
        [listed] = (await another.get("/threads")).json()
        assert (listed["title"], listed["status"]) == ("Story", "done")

        async with one.stream("POST", f"/threads/{name}/stream", json=endless) as response:
            await anext(response.aiter_text())  # Now the client goes away.

        async def is_free():
            return (await another.get("/threads")).json()[0]["status"] == "pending"

        await until(is_free)
