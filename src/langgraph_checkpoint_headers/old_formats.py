"""How checkpoints from before format 4 differ. Old versions of LangGraph made them.

- Their sends are not in the checkpoint, but among its parent's pending writes. `Header.sender_id`
  names that parent, so that it is read with the checkpoint and outlives a prune. SQL knows this
  from the column `headers.predates_v4`.
- Their metadata may hold the output of nodes, under "writes".
- Before format 3, each node that has run leaves a channel of its own name, which starts the nodes
  that follow it. There are also more kinds of trigger.
"""

from collections.abc import Callable, Mapping
from typing import Any

from langgraph.checkpoint.serde.types import TASKS

# `metadata["writes"]` is stored as this channel, and so is encrypted and pruned like the state.
METADATA_WRITES = "__metadata_writes__"
# The key of a checkpoint under which its sends were handed to the saver.
PENDING_SENDS = "pending_sends"
# The rest of such a channel's name is that of nodes, and ends in the one that it starts.
TRIGGERS = ("start:", "branch:")


def predates_v4(fields: Mapping[str, Any]) -> bool:
    return bool(fields.get("v", 4) < 4)


def has_node_channels(fields: Mapping[str, Any]) -> bool:
    """Whether each node that has run has left a channel of its own name."""
    return bool(fields.get("v", 4) < 3)


def renamed_trigger(channel: str, rename_node: Callable[[str], str]) -> str | None:
    """None unless the channel is a trigger of a kind that format 3 no longer has."""
    kind, *nodes = channel.split(":")
    if f"{kind}:" not in TRIGGERS or nodes[:1] == ["to"]:
        return None
    return ":".join([kind, *map(rename_node, nodes)])


def add_sends(checkpoint: Mapping[str, Any], sends: list[Any], first_version: object) -> None:
    """Put the parent's sends where today's LangGraph looks for them."""
    checkpoint["channel_values"][TASKS] = sends
    versions = checkpoint["channel_versions"]
    versions[TASKS] = max(versions.values(), default=first_version)
