"""The fixture that an application's own tests use."""

import subprocess
import sys

TESTS = """
import asyncio
import pytest
from langgraph.graph import START, MessagesState, StateGraph

CONFIG = {"configurable": {"thread_id": "t"}}

@pytest.fixture
def graph(header_saver):
    builder = StateGraph(MessagesState).add_node("reply", lambda _: {"messages": "Hello"})
    return builder.add_edge(START, "reply").compile(checkpointer=header_saver)

def test_sync(graph, header_saver):
    graph.invoke({"messages": "Hi"}, CONFIG)
    assert len(graph.invoke({"messages": "Hi"}, CONFIG)["messages"]) == 4
    header_saver.close()

@pytest.mark.asyncio
async def test_async_starts_empty(graph):
    assert len((await graph.ainvoke({"messages": "Hi"}, CONFIG))["messages"]) == 2
"""


def test_each_test_gets_an_empty_saver_on_the_embedded_server(tmp_path):
    plugins = 'pytest_plugins = ["langgraph_checkpoint_headers.testing"]'
    (tmp_path / "conftest.py").write_text(plugins)
    (tmp_path / "test_app.py").write_text(TESTS)
    done = subprocess.run(
        [sys.executable, "-m", "pytest"], cwd=tmp_path, capture_output=True, text=True
    )
    assert "2 passed" in done.stdout and done.returncode == 0, done.stdout
