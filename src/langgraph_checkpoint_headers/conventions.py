"""What the saver assumes about LangGraph's private names and habits.

`tests/test_conventions.py` checks each against the installed LangGraph. Where an assumption that
a guarantee rests on fails at run time, the run is refused before any node starts.
"""

import re
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cache
from importlib import metadata
from types import ModuleType
from typing import Any, NoReturn
from uuid import UUID

from langchain_core.runnables.config import var_child_runnable_config
from langgraph.checkpoint.base.id import uuid6
from langgraph.checkpoint.serde.types import RESUME, TASKS

from . import old_formats
from .errors import UsageError

# The versions.

OLDEST_LANGGRAPH, FIRST_UNKNOWN_LANGGRAPH = (1, 2, 20), (2,)


def _installed_version() -> str | None:
    try:
        return metadata.version("langgraph")
    except metadata.PackageNotFoundError:  # The saver itself does not need it.
        return None


# At import: `langgraph dev` raises if a file is read on its event loop.
_VERSION = _installed_version()


def check_langgraph() -> None:
    """For a load that LangGraph makes. Raises if its runs could not be told apart."""
    if "langgraph.pregel" in sys.modules:
        _check(_VERSION, sys.modules.get("langgraph._internal._constants"))


@cache
def _check(version: str | None, constants: ModuleType | None) -> None:
    number = tuple(map(int, re.findall(r"\d+", version)[:3])) if version else OLDEST_LANGGRAPH
    if not OLDEST_LANGGRAPH <= number < FIRST_UNKNOWN_LANGGRAPH:
        _refuse("is not supported")
    for name, key in _CONFIG_KEYS.items():
        if getattr(constants, name, None) != key:
            _refuse(f"does not put {key} in a run's config")


def _refuse(reason: str) -> NoReturn:
    oldest = ".".join(map(str, OLDEST_LANGGRAPH))
    raise UsageError(
        f"langgraph {_VERSION} {reason}, so the saver could not tell its runs apart, and might "
        f'lose a turn. Install "langgraph>={oldest},<{FIRST_UNKNOWN_LANGGRAPH[0]}" in a version '
        "that this release of langgraph-checkpoint-headers was tested with, or upgrade the saver."
    )


# The config of a call.

# In `configurable`, for a run of a graph and not for `get_state` or `update_state`.
RUNTIME = "__pregel_runtime"
# In `configurable`, for whatever a node calls.
TASK_ID = "__pregel_task_id"
# In `configurable`, if the run's caller has chosen one.
_DURABILITY = "__pregel_durability"
# In a node's `configurable`: the method that adds to its task's list of writes.
_SEND = "__pregel_send"
_CONFIG_KEYS = {
    "CONFIG_KEY_RUNTIME": RUNTIME,
    "CONFIG_KEY_TASK_ID": TASK_ID,
    "CONFIG_KEY_DURABILITY": _DURABILITY,
}
# LangGraph copies no key of `configurable` that begins so to metadata, or to a streamed config.
PRIVATE = "__pregel_"


def run_marker(configurable: Mapping[str, Any]) -> Any:
    """An object that lives as long as one run, and that each of its calls carries. Or None.

    The runtime itself cannot be weakly referenced. Its stream writer is made anew for each run, and
    for some subgraphs. Only a runtime that a run has made has a `control`.
    """
    runtime: Any = configurable.get(RUNTIME)
    return runtime.stream_writer if getattr(runtime, "control", None) is not None else None


def check_marker(marker: object) -> None:
    """A function that is not defined inside another could be the marker of many runs."""
    if "<locals>" not in getattr(marker, "__qualname__", ""):
        _refuse("does not give each run a stream writer of its own")


def run_control(configurable: Mapping[str, Any]) -> object:
    """Shared by a run and all its subgraphs, and by other runs if the application says so."""
    return configurable[RUNTIME].control


def update_marker(config: Mapping[str, Any]) -> object | None:
    """As `run_marker`, for `update_state`. Its load looks just like that of `get_state`."""
    return config.get("metadata") if "recursion_limit" in config else None


def durability(configurable: Mapping[str, Any]) -> str:
    return str(configurable.get(_DURABILITY, "async"))


def pace(config: Mapping[str, Any]) -> str | None:
    """For a call of a graph's run: its durability, unless a call that waits could hold up a node.

    That is so with `max_concurrency`, whose slots the saver's calls take too.
    """
    return None if config.get("max_concurrency") else durability(config["configurable"])


def calling_node() -> Mapping[str, Any]:
    """The `configurable` of the node whose code is running, or that started this task. Or empty."""
    return (var_child_runnable_config.get() or {}).get("configurable") or {}


def task_writes(node: Mapping[str, Any]) -> Iterable[tuple[str, Any]] | None:
    """The list to which a node's task adds its writes."""
    return getattr(node.get(_SEND), "__self__", None)


def is_unfinished(writes: Iterable[tuple[str, Any]]) -> bool:
    """A task has writes once it has ended. Before that, it has only the answers that it took."""
    return all(channel == RESUME for channel, _ in [*writes])


# Namespaces.

# A task's id has the shape of a UUID. `trimming.sql` has this pattern too.
SUBGRAPH_CALL_PATTERN = ":[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"


def remembers(namespace: str, configurable: Mapping[str, Any]) -> bool:
    """Whether it is of a subgraph whose next call goes on from it.

    That is one with `checkpointer=True`, or one whose namespace a node has chosen. Any other is a
    single call, and holds the id of the task that calls it. Outside a task, only its shape tells.
    """
    if not namespace:
        return False
    task_id = configurable.get(TASK_ID)
    return task_id not in namespace if task_id else not looks_like_subgraph_call(namespace)


def looks_like_subgraph_call(namespace: str) -> bool:
    return re.search(SUBGRAPH_CALL_PATTERN, namespace) is not None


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


# Metadata.

# What made a checkpoint: a run's input, a step, `update_state`, or a fork.
SOURCE, FROM_STEP, FROM_UPDATE = "source", "loop", "update"
# For a subgraph's checkpoint, what `started_from` gives.
PARENTS = "parents"
# For each `DeltaChannel`, how far a checkpoint is from its last snapshot.
COUNTERS = "counters_since_delta_snapshot"
# The keys that LangGraph sets anew at every step. They are no labels of a thread.
STEP_KEYS = frozenset({SOURCE, "step", PARENTS, COUNTERS})
# LangGraph.js marks a thread with `DeltaChannel`s so, and may not say which they are.
JS_DELTA_MARK = "delta_writes_versioned"


def is_stub(metadata: Mapping[str, Any]) -> bool:
    """Whether it is the empty checkpoint on which a first run with durability="exit" hangs its
    `DeltaChannel`s' writes."""
    return metadata.get("step") == -2


def counted_channels(metadata: Mapping[str, Any]) -> Collection[str]:
    """The `DeltaChannel`s that the metadata names."""
    counters = metadata.get(COUNTERS)
    return counters if isinstance(counters, dict) else ()


# Pending writes.

# How the path of a functional `@task` begins. The node that called it repeats its question.
CALLED_TASK = "~__pregel_push, ~"
# The paths of the tasks of a node, of a `Send`, and of `update_state`.
NODE_PATH = re.compile(r"(?:~~\d+)?(~__pregel_push, )*~__pregel_pull, (.*)", re.DOTALL)
SEND_PATH = re.compile(r"(?:~~\d+)?~__pregel_push, (\d+)")
UPDATE_PATH = "~__interrupt__"
# A pending write that only says which node an error came from.
ERROR_SOURCE = "__error_source_node__"
# The error of a task that its caller cancelled: its `repr`, as a string of msgpack or of JSON.
CANCELLED = re.compile(rb'(?:[\xa0-\xbf"]|\xd9.|\xda..|\xdb....)CancelledError\(', re.DOTALL)


# Work that is left.

# In `versions_seen`, beside the nodes.
NOT_NODES = ("__interrupt__", "__input__", "__snapshot_bumps__")
START, TO_NODE, _JOIN = "__start__", "branch:to:", "join:"
# The channels that start a node. Each but the first ends in the name of that node.
TRIGGERS = (START, TO_NODE, _JOIN)
OLD_TRIGGERS = (*TRIGGERS, *old_formats.TRIGGERS)


def has_work_left(
    checkpoint: Mapping[str, Any], valued: Collection[str], value_of: Callable[[str], Any]
) -> bool:
    """Whether it holds a send, or a trigger that its node has not seen. In doubt, it does."""
    if checkpoint.get(old_formats.PENDING_SENDS) or (TASKS in valued and value_of(TASKS)):
        return True
    versions = checkpoint.get("channel_versions") or {}
    seen = checkpoint.get("versions_seen") or {}

    is_old = old_formats.predates_v4(checkpoint)
    triggers = OLD_TRIGGERS if is_old else TRIGGERS

    def is_due(channel: str, node: str) -> bool:
        if seen.get(node, {}).get(channel) == versions.get(channel):
            return False
        return not channel.startswith(_JOIN) or _all_arrived(channel, value_of(channel))

    for channel in valued:
        # A StateGraph names its triggers after their node, which may not have run yet.
        if channel.startswith(triggers) and is_due(channel, channel.rpartition(":")[2]):
            return True
        # Or after the node that ran. Only the graph knows if any node follows.
        if is_old and channel in seen and channel not in NOT_NODES and channel != START:
            return True
    if START not in versions and not any(name.startswith(triggers) for name in versions):
        # It was built with `Pregel` itself, where any channel may start a node.
        return bool(valued and (seen or checkpoint.get("updated_channels")))
    return any(
        channel in valued and is_due(channel, node)
        for node, channels in seen.items()
        if node not in NOT_NODES
        for channel in channels
    )


def has_one_task(values: Mapping[str, Any]) -> bool:
    """Whether it is certain that exactly one node runs next."""
    triggers = [name for name in values if name.startswith(TRIGGERS)]
    sends = values.get(TASKS, [])
    return type(sends) is list and len(triggers) + len(sends) == 1


def _all_arrived(channel: str, arrived: Any) -> bool:
    """A barrier is named "join:a+b:node", and holds the names that have arrived."""
    match arrived:
        case [names, bool()]:  # The barrier of a deferred node.
            arrived = names
    if not isinstance(arrived, set | frozenset | list):
        return False
    # A name may stand twice, and may hold a plus itself.
    parts = {part for name in arrived for part in str(name).split("+")}
    return parts.issuperset(channel.split(":")[1].split("+"))


# Errors.


@cache
def passing_through(kind: type[Exception]) -> type[Exception]:
    """A subclass that ends a run from inside a node. LangGraph does not retry it, hands it to no
    error handler and stores it as no error, so the node stays to be run."""
    from langgraph.errors import GraphBubbleUp

    return type(kind.__name__, (kind, GraphBubbleUp), {"__module__": kind.__module__})


# Checkpoint ids.

_TICKS_PER_SECOND = 10_000_000


def new_id() -> str:
    """One that sorts after those of all the checkpoints that this process has made."""
    return str(uuid6())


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


# Channels. Whoever has a graph's channels has langgraph, which the saver itself does not need.


async def rebuild_channels(
    specs: Mapping[str, Any], checkpoint: Any, saver: Any, config: Any
) -> dict[str, Any]:
    """The values that a graph would see, with those of its `DeltaChannel`s replayed."""
    from langgraph.pregel._checkpoint import achannels_from_checkpoint

    rebuilt, _ = await achannels_from_checkpoint(specs, checkpoint, saver=saver, config=config)
    return {name: each.get() for name, each in rebuilt.items() if each.is_available()}


def is_replayed(spec: Any) -> bool:
    """Whether a channel of this kind is rebuilt from writes where it has no value."""
    from langgraph.pregel._checkpoint import _delta_channels_to_replay

    written: Any = {"channel_versions": {"": 1}, "channel_values": {}}
    return bool(_delta_channels_to_replay({"": spec}, written))


def replay(spec: Any, seed: object, writes: list[Any]) -> object:
    from langgraph.pregel._checkpoint import _replay

    return _replay(spec, {"seed": seed, "writes": writes}).get()
