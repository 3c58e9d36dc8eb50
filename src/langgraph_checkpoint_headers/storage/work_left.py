"""Whether a checkpoint has work left, told without its graph."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from langgraph.checkpoint.serde.types import TASKS

from ..conventions import NOT_NODES, TRIGGERS


def has_work_left(
    checkpoint: Mapping[str, Any], valued: Collection[str], value_of: Callable[[str], Any]
) -> bool:
    """Whether it holds a send, or a trigger that its node has not seen."""
    if checkpoint.get("pending_sends") or (TASKS in valued and value_of(TASKS)):
        return True
    versions = checkpoint.get("channel_versions") or {}
    seen = checkpoint.get("versions_seen") or {}

    is_old = checkpoint.get("v", 4) < 4
    triggers = (*TRIGGERS, "start:", "branch:") if is_old else TRIGGERS

    def is_due(channel: str, node: str) -> bool:
        if seen.get(node, {}).get(channel) == versions.get(channel):
            return False
        return not channel.startswith("join:") or _all_arrived(channel, value_of(channel))

    for channel in valued:
        # A StateGraph names its triggers after their node, which may not have run yet.
        if channel.startswith(triggers) and is_due(channel, channel.rpartition(":")[2]):
            return True
        # Or after the node that ran. Only the graph knows if any node follows, so this spares.
        if is_old and channel in seen and channel not in NOT_NODES and channel != "__start__":
            return True
    return any(
        channel in valued and is_due(channel, node)
        for node, channels in seen.items()
        if node not in NOT_NODES
        for channel in channels
    )


def has_one_task(values: Mapping[str, Any]) -> bool:
    """Whether it is certain that exactly one node of a `StateGraph` runs next."""
    triggers = [name for name in values if name.startswith(TRIGGERS)]
    sends = values.get(TASKS, [])
    return "__start__" not in triggers and type(sends) is list and len(triggers) + len(sends) == 1


def _all_arrived(channel: str, arrived: Any) -> bool:
    """A barrier is named "join:a+b:node", and holds the names that have arrived."""
    match arrived:
        case [names, bool()]:  # The barrier of a deferred node.
            arrived = names
    if not isinstance(arrived, set | frozenset | list):
        return False
    return len("+".join(map(str, arrived))) == len(channel.split(":")[1])
