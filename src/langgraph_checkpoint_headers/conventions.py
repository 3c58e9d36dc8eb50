"""What the saver assumes about LangGraph's private names and habits. The tests check each."""

import re
from collections.abc import Mapping
from typing import Any
from uuid import UUID

from langgraph.checkpoint.base.id import uuid6

# In `configurable`, for a run of a graph and not for `get_state` or `update_state`.
RUNTIME = "__pregel_runtime"
# In `configurable`, for whatever a node calls.
TASK_ID = "__pregel_task_id"
# How the path of a functional `@task` begins. The node that called it repeats its question.
CALLED_TASK = "~__pregel_push, ~"
# In metadata: the `DeltaChannel`s that a checkpoint has no value for.
COUNTERS = "counters_since_delta_snapshot"
# The keys of metadata that LangGraph sets anew at every step. They are no labels of a thread.
STEP_KEYS = frozenset({"source", "step", "parents", COUNTERS})
# LangGraph.js marks a thread with `DeltaChannel`s so, and may not say which they are.
JS_DELTA_MARK = "delta_writes_versioned"
# A pending write that only says which node an error came from.
ERROR_SOURCE = "__error_source_node__"
# In `versions_seen`, beside the nodes.
NOT_NODES = ("__interrupt__", "__input__", "__snapshot_bumps__")
# The channels that start a node. Each but the last ends in the name of that node.
TRIGGERS = ("branch:to:", "join:", "__start__")
# The first step of a run with durability="exit" hangs its writes on an empty checkpoint of this
# step.
STUB_STEP = -2
# How the serializer writes the error of a task that its caller cancelled.
CANCELLED = b"CancelledError("
# A task's id has the shape of a UUID. `trimming.sql` has this pattern too.
CALL_PATTERN = ":[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"

_TICKS_PER_SECOND = 10_000_000


def run_marker(configurable: Mapping[str, Any]) -> Any:
    """An object that lives as long as one run, and that each of its calls carries. Or None.

    The runtime itself cannot be weakly referenced. Its stream writer is made anew for each run, and
    for some subgraphs. Only a runtime that a run has made has a `control`.
    """
    runtime: Any = configurable.get(RUNTIME)
    return runtime.stream_writer if getattr(runtime, "control", None) is not None else None


def run_control(configurable: Mapping[str, Any]) -> object:
    """Shared by a run and all its subgraphs, and by other runs if the application says so."""
    return configurable[RUNTIME].control


def update_marker(config: Mapping[str, Any]) -> object | None:
    """As `run_marker`, for `update_state`. Its load looks just like that of `get_state`."""
    return config.get("metadata") if "recursion_limit" in config else None


def remembers(namespace: str, configurable: Mapping[str, Any]) -> bool:
    """Whether it is of a subgraph whose next call goes on from it.

    That is one with `checkpointer=True`, or one whose namespace a node has chosen. Any other is a
    single call, and holds the id of the task that calls it. Outside a task, only its shape tells.
    """
    if not namespace:
        return False
    task_id = configurable.get(TASK_ID)
    return task_id not in namespace if task_id else not looks_like_call(namespace)


def looks_like_call(namespace: str) -> bool:
    return re.search(CALL_PATTERN, namespace) is not None


def started_from(configurable: Mapping[str, Any]) -> Mapping[str, str]:
    """For a subgraph: the id of the checkpoint at which each graph around it stands."""
    return configurable.get("checkpoint_map") or {}


def enclosing(namespace: str) -> list[str]:
    """The namespace, and then those of the graphs around it."""
    found = [namespace]
    while namespace:
        namespace = namespace.rpartition("|")[0]
        found.append(namespace)
    return found


def seconds_ahead(checkpoint_id: str) -> float:
    """How far an id that LangGraph made lies ahead of the ids that this process now makes."""
    if len(checkpoint_id) != 36 or checkpoint_id[14] != "6":
        return 0
    now = uuid6(0, 0).int
    try:
        return max(_ticks(UUID(checkpoint_id).int) - _ticks(now), 0) / _TICKS_PER_SECOND
    except ValueError:
        return 0


def _ticks(uuid: int) -> int:
    return (uuid >> 80 << 12) | (uuid >> 64 & 0xFFF)
