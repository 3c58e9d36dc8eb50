"""Which nodes made a checkpoint, and what each wrote. That is stored with its parent."""

from collections.abc import AsyncIterator, Sequence

from langgraph.checkpoint.serde.types import TASKS
from msgspec import Struct
from msgspec.structs import replace

from ..conventions import (
    FROM_STEP,
    FROM_UPDATE,
    NODE_PATH,
    NOT_NODES,
    SEND_PATH,
    SOURCE,
    UPDATE_PATH,
)
from ..keys import Thread, make_config
from ..reading.read_reply import Reading, address_of
from ..scope import Scope
from ..storage import headers, pending_writes, plain
from ..storage.headers import Header
from ..storage.pending_writes import Slot
from . import listing
from .get import Loaded
from .listing import Query


class NodeOutput(Struct, frozen=True):
    node: str
    slots: list[Slot] | None
    """None if they were not stored, as with durability="exit"."""


async def outputs(
    scope: Scope, thread: Thread, made: Sequence[Header]
) -> AsyncIterator[tuple[Header, list[NodeOutput]]]:
    """For each of these checkpoints that a step or an update made, and whose parent is stored."""
    children = [each for each in made if await _follows_from_writes(scope, thread, each)]
    wanted = {(e.ns_key, e.parent_id): replace(e, id=e.parent_id) for e in children if e.parent_id}
    async for parent in listing.load_all(scope, scope.database, thread, [*wanted.values()]):
        for child in children:
            if (child.ns_key, child.parent_id) == (parent.header.ns_key, parent.header.id):
                yield child, _outputs(scope, parent, child)


def _source(header: Header) -> object:
    return headers.decode_body(header.body)[1].get(SOURCE)


async def _follows_from_writes(scope: Scope, thread: Thread, header: Header) -> bool:
    if _source(header) != FROM_UPDATE:
        return _source(header) == FROM_STEP
    # An update stores writes only on the latest checkpoint. Any on an older one are another's.
    itself = make_config(thread.id, header.namespace, header.id)
    query = Query(make_config(thread.id, header.namespace, None), before=itself, limit=1)
    before = [each.header.id async for page in listing.header_pages(scope, query) for each in page]
    return before == [header.parent_id]


def _outputs(scope: Scope, parent: Loaded, child: Header) -> list[NodeOutput]:
    address, is_step = address_of(parent.reply.thread, parent.header), _source(child) == FROM_STEP
    with Reading(address, "the sends"):
        sends = plain.load(scope.codec, parent.values[TASKS]) if TASKS in parent.values else []
    by_task: dict[str, NodeOutput] = {}
    for write in pending_writes.settle(parent.reply.task_writes(address)):
        path = write.task_path
        if write.slot.index >= 0 and not (is_step and path.startswith(UPDATE_PATH)):
            output = by_task.setdefault(write.task_id, NodeOutput(_name(path, sends), []))
            assert output.slots is not None
            output.slots.append(write.slot)
    found = [*by_task.values()]
    before, after = (
        headers.decode_body(each.body)[0].get("versions_seen") or {}
        for each in (parent.header, child)
    )
    ran = [name for name in after if is_step and after[name] and after[name] != before.get(name)]
    known = {*NOT_NODES, *(each.node for each in found)}
    return found + [NodeOutput(name, None) for name in ran if name not in known]


def _name(path: str, sends: list[object]) -> str:
    if node := NODE_PATH.fullmatch(path):
        return f"a task of {node[2].partition(', ')[0]}" if node[1] else node[2]
    if (sent := SEND_PATH.match(path)) and int(sent[1]) < len(sends):
        send = sends[int(sent[1])]
        return str(send[0] if isinstance(send, list) else getattr(send, "node", "Send"))
    return "update_state" if path.startswith(UPDATE_PATH) else "unknown"
