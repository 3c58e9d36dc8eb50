"""The shapes that real agents take, with a scripted model.

A shape is given a saver, and returns its graph and a function that plays one turn on a config. A
turn is a question, a tool call, its result and an answer: about 5 KB of prose and code.
"""

import asyncio
import base64
import json
import operator
import random
import time
from typing import Annotated, TypedDict

from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    ModelCallLimitMiddleware,
    ToolCallLimitMiddleware,
)
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import StructuredTool, tool
from langgraph.graph import END, START, MessagesState, StateGraph, add_messages
from langgraph.prebuilt import InjectedState
from langgraph.types import Command, Send

from langgraph_checkpoint_headers.demo import corpus


def question(turn):
    return HumanMessage(f"{turn} {corpus.prose(turn * 1_700, 300)}")


def turn_of(messages):
    return int(next(each for each in reversed(messages) if each.type == "human").text.split()[0])


def answer(turn):
    return corpus.prose(turn * 1_700 + 300, 1_400)


def page_of(turn):
    return corpus.code(turn * 3_200, 3_200)


class ScriptedModel(BaseChatModel):
    """Calls one tool for each question, and then answers."""

    tool: str = "read_page"
    seconds: float = 0
    _llm_type = property(lambda self: "scripted")

    def bind_tools(self, tools, **options):
        return self

    def _reply(self, messages):
        turn = turn_of(messages)
        message = AIMessage(answer(turn))
        if messages[-1].type == "human":
            arguments = {"page": turn}
            if self.tool == "write_file":
                arguments = {"file_path": f"/page{turn}.py", "content": page_of(turn)}
            call = {"name": self.tool, "args": arguments, "id": f"call-{turn}"}
            message = AIMessage("", tool_calls=[call])
        return ChatResult(generations=[ChatGeneration(message=message)])

    def _generate(self, messages, stop=None, run_manager=None, **options):
        time.sleep(self.seconds)
        return self._reply(messages)

    async def _agenerate(self, messages, stop=None, run_manager=None, **options):
        if self.seconds:
            await asyncio.sleep(self.seconds)
        return self._reply(messages)


def _and_async(function):
    """The function and an async twin, without which an async graph would call it in a thread."""

    async def twin(*arguments, **named):
        return function(*arguments, **named)

    return function, twin


def _read_page(page: int) -> str:
    """Read one page of the source."""
    return page_of(page)


read_page = StructuredTool.from_function(*_and_async(_read_page), name="read_page")


def _chat(graph, ask=question):
    async def play(turn, config):
        return await graph.ainvoke({"messages": [ask(turn)]}, config)

    return graph, play


def _agent(saver=None, model_seconds=0, **options):
    model = ScriptedModel(seconds=model_seconds)
    return create_agent(model, [read_page], checkpointer=saver, **options)


def one_agent(saver, model_seconds=0):
    return _chat(_agent(saver, model_seconds))


def middlewares(saver, model_seconds=0):
    middleware = [
        ModelCallLimitMiddleware(run_limit=9),
        ToolCallLimitMiddleware(run_limit=9),
        HumanInTheLoopMiddleware({"another_tool": True}),
    ]
    return _chat(_agent(saver, model_seconds, middleware=middleware))


def deep(saver, model_seconds=0):
    model = ScriptedModel(tool="write_file", seconds=model_seconds)
    return _chat(create_deep_agent(model=model, checkpointer=saver))


def supervisor(saver, model_seconds=0):
    def choose(state):
        return Command(goto=("first", "second")[turn_of(state["messages"]) % 2])

    builder = StateGraph(MessagesState).add_edge(START, "choose")
    builder.add_node(
        "choose", RunnableLambda(*_and_async(choose)), destinations=("first", "second")
    )
    for name in ("first", "second"):
        builder.add_node(name, _agent(None, model_seconds))
    return _chat(builder.compile(checkpointer=saver))


def hand_off(saver):
    @tool
    async def transfer(page: int, state: Annotated[dict, InjectedState]) -> Command:
        """Hand the conversation to the other agent."""
        result = ToolMessage(page_of(page), tool_call_id=f"call-{page}")
        update = {"messages": [*state["messages"], result]}
        return Command(goto="second", update=update, graph=Command.PARENT)

    first = create_agent(ScriptedModel(tool="transfer"), [transfer])
    builder = StateGraph(MessagesState).add_node("first", first, destinations=("second",))
    builder.add_node("second", _agent()).add_edge(START, "first")
    return _chat(builder.compile(checkpointer=saver))


def filtered_subagent(saver):
    """The subagent sees no tool's result from earlier turns, so no root checkpoint has its list."""
    agent = _agent()

    async def delegate(state):
        shown = [each for each in state["messages"] if each.type != "tool" and each.text]
        return {"messages": (await agent.ainvoke({"messages": shown}))["messages"][len(shown) :]}

    builder = StateGraph(MessagesState).add_node(delegate).add_edge(START, "delegate")
    return _chat(builder.compile(checkpointer=saver))


class _WithPrompt(MessagesState):
    prompt: str


def passing_prompt(saver):
    """One step renders all messages as a prompt, and the next clears it."""

    async def render(state):
        return {"prompt": json.dumps([each.text for each in state["messages"]])}

    async def reply(state):
        turn = turn_of(state["messages"])
        return {"prompt": "", "messages": [AIMessage(page_of(turn)), AIMessage(answer(turn))]}

    builder = StateGraph(_WithPrompt).add_sequence([render, reply]).add_edge(START, "render")
    return _chat(builder.compile(checkpointer=saver))


def whole_state(saver):
    async def look_up(state):
        page = page_of(turn_of(state["messages"]))
        return {**state, "messages": [*state["messages"], AIMessage(page)]}

    async def reply(state):
        text = answer(turn_of(state["messages"]))
        return {**state, "messages": [*state["messages"], AIMessage(text)]}

    builder = StateGraph(MessagesState).add_sequence([look_up, reply]).add_edge(START, "look_up")
    return _chat(builder.compile(checkpointer=saver))


def regenerated(saver):
    graph = _agent(saver)

    async def play(turn, config):
        before = (await graph.aget_state(config)).config
        await graph.ainvoke({"messages": [question(2 * turn)]}, config)
        return await graph.ainvoke({"messages": [question(2 * turn + 1)]}, config | before)

    return graph, play


def sent_state(saver):
    """A turn is 50 KB."""

    async def spread(state):
        return [Send("tool", state | {"part": part}) for part in range(2)]

    async def read(given):
        start = turn_of(given["messages"]) * 50_000 + given["part"] * 25_000
        return {"messages": [AIMessage(corpus.code(start, 25_000))]}

    builder = StateGraph(MessagesState).add_node("tool", read)
    return _chat(builder.add_conditional_edges(START, spread).compile(checkpointer=saver))


def images(saver):
    def ask(turn):
        picture = base64.b64encode(random.Random(turn).randbytes(225_000)).decode()
        blocks = [{"type": "image", "base64": picture, "mime_type": "image/png"}] * (turn % 5 == 0)
        return HumanMessage([{"type": "text", "text": question(turn).text}, *blocks])

    return _chat(_agent(saver), ask)


class _WithDocument(TypedDict, total=False):
    document: str
    messages: Annotated[list, add_messages]
    steps: Annotated[int, operator.add]


def _document(seed, size):
    return base64.b64encode(random.Random(seed).randbytes(size * 3 // 4)).decode()


def forks_beside_a_document(saver, firsts={}):  # noqa: B006 - workers share where the forks start
    """Every turn but the first forks the checkpoint that the first one left."""

    async def reply(state):
        return {"messages": [AIMessage(answer(turn_of(state["messages"])))]}

    graph = StateGraph(_WithDocument).add_node(reply).add_edge(START, "reply").compile(saver)

    async def play(turn, config):
        thread_id = config["configurable"]["thread_id"]
        if turn:
            return await graph.ainvoke({"messages": [question(turn)]}, config | firsts[thread_id])
        final = await graph.ainvoke(
            {"document": _document(0, 2_000_000), "messages": [question(0)]}, config
        )
        firsts[thread_id] = (await graph.aget_state(config)).config
        return final

    return graph, play


def steps_beside_a_document(saver):
    """A turn is six steps beside 1 MB that never changes."""

    async def step(_):
        return {"steps": 1}

    async def route(state):
        return "step" if state["steps"] % 6 else END

    builder = StateGraph(_WithDocument).add_node(step).add_edge(START, "step")
    graph = builder.add_conditional_edges("step", route).compile(saver)

    async def play(turn, config):
        document = _document(config["configurable"]["thread_id"], 1_000_000)
        return await graph.ainvoke({"steps": 0} | ({} if turn else {"document": document}), config)

    return graph, play
