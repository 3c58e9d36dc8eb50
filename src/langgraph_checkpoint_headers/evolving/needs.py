"""Whether a thread holds an old name, told without its lock."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress

from .. import conventions
from ..checkpoints import listing
from ..checkpoints.listing import Query
from ..errors import CheckpointRemovedError, DamagedDataError
from ..keys import Thread
from ..scope import Scope
from . import assumptions, objects
from .assumptions import Step
from .changes import Level
from .checking import values_in
from .tips import Tip, Tips


async def needs_change(scope: Scope, root: Level, classes: Mapping[str, str], tips: Tips) -> bool:
    """For nodes and keys, the tips of all its branches are enough to tell."""
    opened = tips.opened()
    ids = {its_id for tip in opened for _, its_id in assumptions.parts_of(tip.header.namespace)}
    if any(_has_old_name(root, tip, ids) for tip in opened):
        return True
    with suppress(CheckpointRemovedError, DamagedDataError):
        return bool(classes) and await _has_old_class(scope, tips.thread, classes)
    return True  # A prune may have come between two reads. Under the lock, none can.


def _has_old_name(root: Level, tip: Tip, calling_tasks: set[str]) -> bool:
    level, fields = root.at(tip.header.namespace), tip.fields
    # A node that waits for a renamed one may have a task, although the other has never run.
    for name in filter(level.changes_ids_of, tip.due):
        old = Step.of(tip.header, tip.metadata).of_node(name, level.old_triggers(name))
        if old.id in tip.task_ids or old.id in calling_tasks:
            return True
    nodes = [*tip.due, *(fields.get("versions_seen") or ())]
    channels = [*tip.written, *tip.header.manifest, *(fields.get("channel_versions") or ())]
    channels += conventions.counted_channels(tip.metadata)
    return (
        any(name in level.nodes for name in nodes)
        or any(level.channel(name) != name for name in channels)
        or any(key in level.keys for key in tip.input_keys)
        or any(key in level.of_send(send.node).keys for send in tip.sends for key in send.keys)
    )


async def _has_old_class(scope: Scope, thread: Thread, classes: Mapping[str, str]) -> bool:
    """Any checkpoint may be the only one that does."""
    query = Query({"configurable": {"thread_id": thread.id}})
    read_up_to: dict[tuple[int, str], int] = {}
    async for page in listing.header_pages(scope, query, with_removed=True):
        wanted = [each.header for each in page]
        async for loaded in listing.load_all(scope, scope.database, thread, wanted):
            values = await values_in(scope, loaded, read_up_to)
            if any(objects.move_classes(value, classes) != value for value in values):
                return True
            await asyncio.sleep(0)
    return False
