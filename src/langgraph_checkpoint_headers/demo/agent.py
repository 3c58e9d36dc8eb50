"""A tool-calling agent whose model follows a script: four messages and about 5 KB a turn."""

from typing import Annotated, Any, TypedDict

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage
from langgraph.graph import END, START, StateGraph, add_messages
from langgraph.types import interrupt

from . import corpus

_QUESTION, _FILE, _ANSWER = 300, 3_200, 1_400
NEEDS_APPROVAL = "needs approval"


class Chat(TypedDict, total=False):
    messages: Annotated[list[AnyMessage], add_messages]
    status: str


def question(turn: int, *, needs_approval: bool = False) -> dict[str, Any]:
    text = corpus.prose(turn * (_QUESTION + _ANSWER), _QUESTION)
    message = HumanMessage(text, additional_kwargs={"turn": turn})
    return {"messages": [message], "status": NEEDS_APPROVAL if needs_approval else "working"}


def model(state: Any) -> dict[str, Any]:
    last = state["messages"][-1]
    if isinstance(last, HumanMessage):
        turn = last.additional_kwargs["turn"]
        call = {"name": "read_file", "args": {"page": turn}, "id": f"call-{turn}"}
        return {"messages": [AIMessage("", tool_calls=[call])]}
    turn = int(last.tool_call_id.removeprefix("call-"))
    answer = corpus.prose(turn * (_QUESTION + _ANSWER) + _QUESTION, _ANSWER)
    return {"messages": [AIMessage(answer)], "status": "answered"}


def tools(state: Any) -> dict[str, Any]:
    [call] = state["messages"][-1].tool_calls
    is_allowed = state["status"] != NEEDS_APPROVAL or interrupt(f"Run {call['name']}?")
    text = corpus.code(call["args"]["page"] * _FILE, _FILE) if is_allowed else "Not allowed."
    return {"messages": [ToolMessage(text, tool_call_id=call["id"])]}


def route(state: Any) -> str:
    return "tools" if state["messages"][-1].tool_calls else END


def build(
    state_schema: Any = Chat, *, is_async: bool = True, tool_node: str = "tools"
) -> StateGraph[Any]:
    """Async nodes keep an async run off the thread pool. A sync run needs sync ones."""

    def adapt(function: Any) -> Any:
        async def node(state: Any) -> Any:
            return function(state)

        return node if is_async else function

    builder = StateGraph(state_schema)
    builder.add_node("model", adapt(model))
    builder.add_node(tool_node, adapt(tools))
    builder.add_edge(START, "model")
    builder.add_conditional_edges("model", adapt(route), {"tools": tool_node, END: END})
    builder.add_edge(tool_node, "model")
    return builder
