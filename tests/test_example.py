import asyncio
import json

import httpx

from examples import service
from tests.support.checkpoints import age, on, put, values


async def test_service_lists_streams_approves_and_maintains(url, schema, saver, sql, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", url)
    monkeypatch.setenv("CHECKPOINT_HEADERS_SCHEMA", schema)
    await put(saver, on("forgotten"), {})
    await age(sql, ["forgotten"], 31)

    def client(tenant):
        transport = httpx.ASGITransport(service.app)
        return httpx.AsyncClient(
            transport=transport, base_url="http://service", headers={"X-Tenant": tenant}
        )

    async with service.lifespan(service.app), client("acme") as acme, client("beta") as beta:
        await acme.post("/threads/1", json={"goal": "ship it"})
        await beta.post("/threads/1", json={"goal": "wait"})
        [listed] = (await acme.get("/threads")).json()
        assert (listed["id"], listed["status"], listed["goal"]) == ("1", "interrupted", "ship it")
        question = {"id": "1", "question": "Go ahead with: ship it?"}
        assert (await acme.get("/approvals")).json() == [question]

        stream = asyncio.create_task(acme.get("/threads/1/progress"))
        await acme.post("/approvals/1", json={"approved": True})
        lines = (await stream).text.splitlines()
        events = [json.loads(line[6:]) for line in lines if line.startswith("data: ")]
        assert [item for each in events for item in each["items"]] == ["Planned: ship it", "Done."]
        assert (await acme.get("/approvals")).json() == []
        assert (await beta.post("/approvals/1", json={"approved": False})).json()[-1] == "Declined."
        assert (await acme.get("/threads?after=nonsense")).status_code == 400
        async with asyncio.timeout(30):
            while await values(saver, on("forgotten")) is not None:
                await asyncio.sleep(0.01)
