"""Cuts a copy of a thread down to one branch: a checkpoint, its ancestors and their subgraphs."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial

from .. import conventions
from ..errors import CheckpointRemovedError, InputTypeError
from ..keys import DELETED_RUN, ROOT_KEY, check_checkpoint_id
from ..prune import candidates, remove
from ..storage import headers
from ..storage.headers import Header
from ..storage.metadata import searchable
from ..threads import rewrite
from ..threads.locking import Locked
from .whole import Cut, Labels


def cut(at: object) -> Cut:
    if isinstance(at, dict):
        raise InputTypeError('at must be an id, such as config["configurable"]["checkpoint_id"].')
    return partial(_keep_branch, check_checkpoint_id(at))


async def _keep_branch(at: str, locked: Locked, labels: Labels) -> Labels:
    everything = await rewrite.headers_of(locked)
    roots = {each.id: each for each in everything if each.ns_key == ROOT_KEY}
    if at not in roots or roots[at].serves is not None:
        raise CheckpointRemovedError(
            f"The thread has no checkpoint {at!r} outside its subgraphs, so nothing was copied. "
            "It may have been pruned."
        )
    branch: dict[str, Header] = {}
    checkpoint_id: str | None = at
    while checkpoint_id in roots and checkpoint_id not in branch:
        branch[checkpoint_id] = roots[checkpoint_id]
        checkpoint_id = roots[checkpoint_id].parent_id
    was_called = _was_called_on(branch, roots)
    staying = [*branch.values(), *(e for e in everything if e.ns_key != ROOT_KEY and was_called(e))]
    stamps = {each.stamp for each in staying}

    # A checkpoint's pending writes lead to its children. Where one of those goes, so do they,
    # as a deleted run's would: all but those that a `DeltaChannel` is rebuilt from.
    left = {(each.ns_key, each.parent_id) for each in everything if each.stamp not in stamps}
    keys = {(each.ns_key, each.id) for each in staying}
    await locked.fetch(
        "doom_other_writes", kept=rewrite.joined(keys - left), deleted_run=DELETED_RUN
    )
    # With only the later blobs gone, most branches need not be stored again.
    newest = max((link.chain for each in staying for link in each.manifest.values()), default=0)
    linking = keys - (left & {(ROOT_KEY, at)})
    await locked.fetch("delete_later_blobs", last_chain=newest, linking=rewrite.joined(linking))

    outlines = await candidates.read(locked)
    await remove.trim(
        locked, outlines, [e for e in outlines if e.stamp in stamps and not e.is_removed]
    )
    own = _labels_of(reversed(branch.values()))
    # What only a run of another branch, or a later one, has said of the thread goes too.
    of_others = {
        key
        for each in roots.values()
        if each.id not in branch
        for key, value in _labels_of([each]).items()
        if key in labels and labels[key] == value
    }
    return {
        key: own[key] if key in of_others else value
        for key, value in labels.items()
        if key not in of_others or key in own
    }


def _was_called_on(branch: dict[str, Header], roots: dict[str, Header]) -> Callable[[Header], bool]:
    """Tells whether a subgraph's checkpoint belongs to the branch."""
    at, in_order = next(iter(branch)), sorted(roots)
    children = Counter(each.parent_id for each in roots.values())

    def was_called(header: Header) -> bool:
        caller = (headers.decode_body(header.body)[1].get(conventions.PARENTS) or {}).get("")
        if caller in roots and (caller == at or caller not in branch or children[caller] == 1):
            return caller in branch and not (caller == at and children[at])
        # The thread forked there, or that checkpoint is not stored. Ids sort by time, so the
        # next one that was stored ended the step.
        following = in_order[bisect_right(in_order, header.id) :][:1]
        return following[0] in branch if following else not children[at] and at == in_order[-1]

    return was_called


def _labels_of(oldest_first: Iterable[Header]) -> Labels:
    """The first value of each key, as a thread keeps it."""
    merged: Labels = {}
    for header in oldest_first:
        merged = headers.decode_body(header.body)[1] | merged
    labels: Labels = searchable(merged)
    return labels
