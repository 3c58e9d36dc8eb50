"""The little that has to be read of each checkpoint, to choose those that go."""

from collections.abc import Collection, Iterable
from datetime import timedelta

from msgspec import Struct

from ..keys import CheckpointKey
from ..postgres.arguments import as_texts
from ..storage.headers import Header
from ..threads import rewrite
from ..threads.locking import Locked


class Outline(Struct, frozen=True, gc=False):
    """What it takes to decide a checkpoint's fate."""

    ns_key: int
    id: str
    stamp: int
    group_id: int
    is_removed: bool
    is_young: bool
    is_of_runs: bool
    may_replay: bool
    started_from: str | None
    """For a subgraph call, the root checkpoint that it started from."""


async def read(
    locked: Locked,
    younger_than: timedelta | None = None,
    run_keys: Collection[str] = (),
    ns_keys: Iterable[int] | None = None,
) -> list[Outline]:
    """The headers of these namespaces, or of all, greatest id first within each."""
    within = None if ns_keys is None else as_texts(ns_keys)
    return [
        Outline(*row)
        for row in await locked.fetch(
            "outline", younger_than=younger_than, run_keys=[*run_keys], ns_keys=within
        )
    ]


async def headers(locked: Locked, wanted: Iterable[Outline]) -> dict[CheckpointKey, Header]:
    stamps = {each.stamp: each.ns_key for each in wanted}
    return {(each.ns_key, each.id): each for each in await rewrite.headers_of(locked, stamps)}
