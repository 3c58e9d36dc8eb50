"""What this folder assumes about LangGraph's private names and habits. The tests check each.

langgraph is imported inside the functions: whoever has a graph has it, and the saver needs none.
"""

import gc
import inspect
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache, partial
from typing import Any
from uuid import UUID

from langchain_core import runnables  # To name `Runnable` here would load LangSmith's client.
from langgraph.checkpoint.base import BaseCheckpointSaver
from msgspec import Struct

from .. import old_formats
from ..keys import make_config
from ..storage.headers import Header

# The channel that holds a run's input until its first step.
START = "__start__"
# What a task writes if it has nothing to write, to show that it has finished.
NO_WRITES = "__no_writes__"
# The task of the writes that a `Command` brings.
NULL_TASK = "00000000-0000-0000-0000-000000000000"
# In `versions_seen`. Its keys are a node and a channel, joined by "|" or ":".
SNAPSHOT_BUMPS = "__snapshot_bumps__"
# The nodes that handle errors. The first is followed by the name of the node that it serves.
ERROR_HANDLER, DEFAULT_ERROR_HANDLER = "__error_handler__", "__default_error_handler__"

_BRANCH, _JOIN = "branch:to:", "join:"
_PULL, _PUSH = "__pregel_pull", "__pregel_push"
_NODE_PATH = re.compile(rf"(?:~{_PUSH}, )*~{_PULL}, (.*?)(?:, \d{{10}}|, node_error_handler)*")
_SEND_PATH = re.compile(rf"(?:~{_PUSH}, )+(\d{{10}}).*")
_CALL_PATH = re.compile(rf"~{_PUSH}, (~.*), (\d{{10}}), 0{{9}}1")


def is_key(channel: str) -> bool:
    """Whether it is a key of the state, and none of LangGraph's own channels."""
    return not channel.startswith(("__", "branch:", "start:", _JOIN))


def is_barrier(channel: str) -> bool:
    """A barrier makes a node wait for several others, and holds the names of those that came."""
    return channel.startswith(_JOIN)


def nodes_of_trigger(channel: str) -> list[str]:
    """The nodes in a channel's name, if it starts a node. That node comes last."""
    if channel.startswith((_BRANCH, *old_formats.TRIGGERS)):
        return [channel.rpartition(":")[2]]
    return re.split("[:+]", channel)[1:] if is_barrier(channel) else []


def renamed_trigger(channel: str, new_names: Mapping[str, str]) -> str:
    nodes = [new_names.get(name, name) for name in nodes_of_trigger(channel)]
    if nodes == nodes_of_trigger(channel):
        return channel
    return f"{_JOIN}{'+'.join(nodes[:-1])}:{nodes[-1]}" if nodes[1:] else _BRANCH + nodes[0]


def likely_triggers(node: str, channels: Iterable[str]) -> list[list[str]]:
    """What starts a node of a `StateGraph` that has these channels, or an entrypoint."""
    barriers = [each for each in channels if is_barrier(each) and each.endswith(f":{node}")]
    return [[_BRANCH + node, *barriers], [START]]


def parts_of(namespace: str) -> list[tuple[str, str]]:
    """Each enclosing task's name and id. The namespace of a subgraph with a memory has no ids."""
    return [part.partition(":")[::2] for part in namespace.split("|")] if namespace else []


def is_counter(name: str, task_id: str) -> bool:
    """Whether this part of a namespace only tells a task's later subgraph call from its first."""
    return name.isdigit() and not task_id


def node_of_path(path: str, sends: list[str]) -> str | None:
    """The node that a task runs, or that called it. `sends` are the nodes of the step's sends."""
    if found := _NODE_PATH.fullmatch(path):
        return found[1]
    found = _SEND_PATH.fullmatch(path)
    return sends[int(found[1])] if found and int(found[1]) < len(sends) else None


def caller_of_path(path: str) -> tuple[str, int] | None:
    """For a `@task`: the path of the task that called it, and which of its calls it was."""
    found = _CALL_PATH.fullmatch(path)
    return (found[1], int(found[2])) if found else None


class Task(Struct, frozen=True):
    name: str
    id: str
    path: str
    namespace: str
    """That of the subgraph which it calls."""

    def interrupt_id(self, answers: int) -> str:
        """Of the question that it asks when it has had so many answers."""
        from langgraph.types import _interrupt_id

        return _interrupt_id(self.namespace, answers)


class Step(Struct, frozen=True):
    """Names the tasks that run from a checkpoint, as LangGraph does.

    A new id is used only if the same rule gives the stored id from the old names. So if LangGraph
    changes a rule, a thread is refused, and never given an id that LangGraph would not find.
    """

    namespace: str
    checkpoint_id: str
    number: int

    @classmethod
    def of(cls, header: Header, metadata: Mapping[str, Any]) -> Step:
        return cls(header.namespace, header.id, metadata.get("step", -1) + 1)

    def of_node(self, name: str, triggers: Iterable[str]) -> Task:
        return self._task(self.namespace, name, f"~{_PULL}, {name}", _PULL, *sorted(triggers))

    def of_send(self, name: str, index: int) -> Task:
        path = f"~{_PUSH}, {index:010}, {0:010}"
        return self._task(self.namespace, name, path, _PUSH, str(index))

    def of_call(self, name: str, caller: Task, index: int) -> Task:
        path = f"~{_PUSH}, {caller.path}, {index:010}, {1:010}"
        return self._task(caller.namespace, name, path, _PUSH, caller.path, str(index))

    def of_error_handler(self, name: str, failed: Task) -> Task:
        path = f"{failed.path}, node_error_handler, {0:010}"
        return self._task(failed.namespace, name, path, _PUSH, "node_error_handler", failed.id)

    def _task(self, around: str, name: str, path: str, *parts: str) -> Task:
        from langgraph.pregel._algo import _xxhash_str

        place = f"{around}|{name}" if around else name
        task_id = _xxhash_str(UUID(self.checkpoint_id).bytes, place, str(self.number), name, *parts)
        return Task(name, task_id, path, f"{place}:{task_id}")


def is_graph(candidate: object) -> bool:
    from langgraph.pregel import Pregel

    return isinstance(candidate, Pregel)


def subgraph_of(node: Any) -> Any:
    """The graph that a node runs. None unless it is known to be one and always the same."""
    if not node.subgraphs or not is_graph(found := node.subgraphs[0]):
        return None
    others = (each for each in _reached_by(node.bound) if is_graph(each) and each is not found)
    return None if any(each.checkpointer is not False for each in others) else found


def task_names() -> set[str]:
    """The names of all the `@task`s that this process has defined. Nothing stored tells them."""
    from langgraph.func import _TaskFunction

    found = (each for each in gc.get_referrers(_TaskFunction) if type(each) is _TaskFunction)
    return {getattr(each.func, "__name__", "") for each in found}


def _reached_by(runnable: object) -> Iterator[Any]:
    """What a node's code refers to, also through tools and its own package's functions."""
    packages: set[str] = set()
    reached: list[Any] = [runnable]
    seen = {id(runnable)}
    for each in reached:
        yield each
        further: Iterable[Any] = ()
        if inspect.isfunction(each) or inspect.ismethod(each):
            package = (each.__module__ or "").partition(".")[0]
            packages = packages or {package}
            further = _named_in(each) if package in packages else ()
        elif type(each) in (dict, list, tuple):
            items = each.values() if type(each) is dict else each
            further = [
                item for item in items if callable(item) or isinstance(item, runnables.Runnable)
            ]
        elif isinstance(each, runnables.Runnable | partial):
            further = [getattr(each, name, None) for name in ("func", "afunc", "coroutine")]
        for item in further:
            if id(item) not in seen:
                seen.add(id(item))
                reached.append(item)


@lru_cache(maxsize=256)
def _named_in(function: Any) -> list[Any]:
    from langgraph.pregel._utils import get_function_nonlocals

    return get_function_nonlocals(function)


def has_reducer(channel: object) -> bool:
    """Whether a write to it may have another shape than its value."""
    from langgraph.channels import AnyValue, EphemeralValue, LastValue, UntrackedValue

    return not isinstance(channel, AnyValue | EphemeralValue | LastValue | UntrackedValue)


def overwritten_with(write: object) -> list[Any]:
    """The whole value that a write sets in spite of a reducer, in a list. Or an empty list."""
    from langgraph.channels.binop import _get_overwrite

    is_overwrite, value = _get_overwrite(write)
    return [value] if is_overwrite else []


def overwrite(value: object) -> object:
    from langgraph.types import Overwrite

    return Overwrite(value)


def as_graph_uses(saver: Any, graph: Any) -> Any:
    """With LANGGRAPH_STRICT_MSGPACK, a graph lets its saver load the classes of its state."""
    return graph._apply_checkpointer_allowlist(saver)


async def state_of(
    graph: Any, saver: BaseCheckpointSaver[Any], thread_id: str, namespace: str
) -> Any:
    """The latest `StateSnapshot` of a namespace, as this graph would load it from that saver."""
    config = make_config(thread_id, namespace, None)
    config["configurable"]["__pregel_checkpointer"] = saver
    return await graph.aget_state(config)
