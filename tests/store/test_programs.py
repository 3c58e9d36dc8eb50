"""The store in graphs, agents and sync programs."""

import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from langgraph_checkpoint_headers import HeaderSaver, UsageError
from tests.support.memories import INDEX, embed, keys

HERE = ("notes",)
AGENT = """
import asyncio, sys

sys.modules["psycopg"] = sys.modules["psycopg_pool"] = None  # To import them now fails.

from deepagents import create_deep_agent
from deepagents.backends import StoreBackend
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage

from langgraph_checkpoint_headers import AsyncHeaderSaver, HeaderSaver

url, schema = sys.argv[1:]


class Model(GenericFakeChatModel):
    def bind_tools(self, *_, **__):
        return self


def agent(saver, *calls):
    replies = [
        AIMessage("", tool_calls=[{"name": name, "args": args, "id": name}]) for name, args in calls
    ]
    return create_deep_agent(
        Model(messages=iter([*replies, AIMessage("done")])),
        backend=StoreBackend(namespace=lambda _: ("files",)),
        checkpointer=saver,
        store=saver.store(),
    )


async def remember():
    async with AsyncHeaderSaver.from_conn_string(url, schema=schema) as saver:
        path = {"file_path": "/likes.md"}
        await agent(
            saver,
            ("write_file", path | {"content": "likes coffee"}),
            ("edit_file", path | {"old_string": "coffee", "new_string": "tea"}),
            ("ls", {"path": "/"}),
        ).ainvoke({"messages": "hi"}, {"configurable": {"thread_id": "one"}})


asyncio.run(remember())
with HeaderSaver.from_conn_string(url, schema=schema) as saver:
    reader = agent(saver, ("ls", {"path": "/"}), ("read_file", {"file_path": "/likes.md"}))
    state = reader.invoke({"messages": "hi"}, {"configurable": {"thread_id": "two"}})
print([message.content for message in state["messages"] if message.type == "tool"])
"""


async def test_a_deep_agent_remembers_across_threads_without_psycopg(url, schema, store):
    done = subprocess.run(
        [sys.executable, "-c", AGENT, url, schema], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "/likes.md" in done.stdout
    assert "likes tea" in done.stdout
    assert "likes tea" in str((await store.aget(("files",), "/likes.md")).value)


def test_a_sync_store_serves_any_thread_and_loop(url, schema, pgvector):
    embedded_on = set()

    def watched(texts):
        embedded_on.add(threading.current_thread())
        return embed(texts)

    with HeaderSaver.from_conn_string(url, schema=schema) as saver:
        store = saver.store(index=INDEX | {"embed": watched})
        store.setup()
        store.put(HERE, "sync", {"text": "sync"})
        assert embedded_on == {threading.current_thread()}
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(lambda n: store.put(HERE, n, {"text": str(n)}), range(32)))
        asyncio.run(store.aput(HERE, "async", {"text": "async"}))
        assert keys(asyncio.run(store.asearch(HERE, query="7", limit=1))) == ["7"]
        assert len(store.search(HERE, limit=100)) == 34


async def test_a_sync_call_works_in_a_thread_and_not_on_the_loop(store):
    await asyncio.to_thread(store.put, HERE, "k", {"n": 1})
    assert (await store.aget(HERE, "k")).value == {"n": 1}
    with pytest.raises(UsageError, match="aget"):
        store.get(HERE, "k")
