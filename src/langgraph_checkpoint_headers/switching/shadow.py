"""A saver that writes to the official saver and to ours, and reads from one of them."""

import asyncio
import copy
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Awaitable,
    Callable,
    Collection,
    Generator,
    Mapping,
    Sequence,
)
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from typing import Any, Literal, Self, TypeVar

from cachetools import LRUCache
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
)
from langgraph.checkpoint.serde.types import _Transcript, _TranscriptRef

from .. import conventions
from ..checkpoints import get
from ..errors import InputTypeError, InvalidInputError, ThreadConflictError, TransferError
from ..keys import NO_TENANT, Thread, checkpoint_id_of, make_config
from ..limits import check_names
from ..prune import policy
from ..runs.claims import IfBusy
from ..runs.run import Run
from ..savers.base import BaseHeaderSaver
from ..savers.claiming import DEFAULT_LEASE, DEFAULT_STOP_TIMEOUT, Claim
from ..savers.sync_bridge import blocking, blocking_iterator, other_loop, wait
from ..scope import Scope
from ..storage.values import Codec
from . import comparing, guarding, records, tenancy
from .checking import ReadingNew, ReadingOld
from .mirroring import Saving, SavingCheckpoint, SavingWrites
from .repair import Standing
from .sides import NewSide, OldSide, Side
from .tenancy import TenantFrom, UnknownTenantError

T = TypeVar("T")

_CHECKERS = {"old": ReadingOld, "new": ReadingNew}
# A write is mirrored only onto a side that has all that came before it.
_MIRRORED = (Standing.IN_STEP, Standing.ABSENT)


class ShadowSaver(BaseCheckpointSaver[str]):
    """Writes to the official saver and to ours, and reads from one of them.

    Each load first checks that both hold the same thread, and copies whatever either lacks.
    """

    def __init__(
        self,
        old: BaseCheckpointSaver[Any],
        new: BaseHeaderSaver,
        read_from: Literal["old", "new"] = "old",
        compare: bool = False,
        *,
        timeout: float = 5,
        tenant_from: TenantFrom | None = None,
        keep_metadata: Collection[str] = (),
    ) -> None:
        """Pair two savers that have the same serializer.

        Args:
            old: A `PostgresSaver` or an `AsyncPostgresSaver`.
            new: A `HeaderSaver` or an `AsyncHeaderSaver`, or one tenant's view of it.
            read_from: The side that answers reads. A call fails if that side does.
            compare: Also read from the other side, and count what differs in `differences`.
            timeout: How long a run waits, in seconds, for the side that is not being read.
            tenant_from: Needed if `new` is a tenant's. It tells whose a thread of `old` is: the
                metadata key that names the tenant, or a function from a thread's id to that name.
            keep_metadata: Names to copy from `old` although they look like credentials.
        """
        _check_pair(old, new, tenant_from)
        if read_from not in ("old", "new"):
            raise InvalidInputError(f'read_from must be "old" or "new", not {read_from!r}.')
        super().__init__()
        self.read_from, self.compare = read_from, compare
        self._tenant_from = tenant_from
        self._use(old, new)
        kept = frozenset(map(str, check_names("keep_metadata", keep_metadata)))
        self._checker = _CHECKERS[read_from](self._old_side, timeout, tenant_from, kept)
        self._standby = self._checker.standby
        self._standings: LRUCache[str, Standing] = LRUCache(100_000)
        self._saving: dict[asyncio.Future[Any], str] = {}
        """The calls that are on their way to both sides, with the keys of their threads."""

    def _use(self, old: BaseCheckpointSaver[Any], new: BaseHeaderSaver) -> None:
        self.old, self.new = old, new
        self._old_side, self._new_side = OldSide(old), NewSide(new)
        sides: list[Side] = [self._old_side, self._new_side]
        self._read_side, self._other_side = sides if self.read_from == "old" else sides[::-1]
        self.serde = self._read_side.saver.serde

    @property
    def failures(self) -> int:
        """How often the side that is not being read has failed, or could not hold a thread."""
        return self._standby.failures

    @property
    def differences(self) -> int:
        """How many reads the two sides have answered differently, with `compare=True`."""
        return self._standby.differences

    @property
    def scope(self) -> Scope:
        return self.new.scope

    def with_allowlist(self, extra_allowlist: Collection[tuple[str, ...]]) -> Self:
        clone = copy.copy(self)
        new: Any = self.new.with_allowlist(extra_allowlist)
        clone._use(self.old.with_allowlist(extra_allowlist), new)
        return clone

    def get_next_version(self, current: str | None, channel: None = None) -> str:
        return self.new.get_next_version(current, channel)

    @asynccontextmanager
    async def aclaim(
        self,
        thread_id: object,
        *,
        if_busy: IfBusy = "raise",
        timeout: float | None = None,
        lease: float = DEFAULT_LEASE,
    ) -> AsyncGenerator[Claim, None]:
        """As the new saver's `aclaim`. That saver keeps the claim, and so must be reachable."""
        await self._check(self.scope.thread(thread_id))  # A delete that it finishes ends a claim.
        async with self.new.aclaim(
            thread_id, if_busy=if_busy, timeout=timeout, lease=lease
        ) as held:
            yield held

    @contextmanager
    def claim(
        self,
        thread_id: object,
        *,
        if_busy: IfBusy = "raise",
        timeout: float | None = None,
        lease: float = DEFAULT_LEASE,
    ) -> Generator[Claim, None, None]:
        """As `aclaim`, for a `with` block."""
        wait(other_loop(self.scope.database, "aclaim"), self._check(self.scope.thread(thread_id)))
        with self.new.claim(thread_id, if_busy=if_busy, timeout=timeout, lease=lease) as held:
            yield held

    async def astop(self, thread_id: object, timeout: float | None = DEFAULT_STOP_TIMEOUT) -> bool:
        """As the new saver's `astop`."""
        return await self.new.astop(thread_id, timeout)

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        scope, config = self.scope, _as_text(config)
        address, runs = scope.address(config), scope.shared.runs
        thread, standing = address.thread, self._standings.get(address.thread.key)
        if standing is None or conventions.TASK_ID not in config["configurable"]:
            standing = await self._check_when_saved(thread, address.checkpoint_id)
        run = runs.begin(config, address) if self._side_for(standing) is self._old_side else None
        if run is not None:
            # Ours comes first, so that the run has seen at least what our side takes it to have.
            await self._on_standby(thread, run, partial(get.load_for_run, scope, config))
            if standing not in _MIRRORED:
                guarding.stop_guarding(run)
        # A comparison must not pass for the run's own load.
        configs = {
            self._other_side: make_config(thread.id, address.namespace, address.checkpoint_id)
        }
        configs[self._side_for(standing)] = config
        saved = await self._read(
            thread, standing, lambda side: side.saver.aget_tuple(configs[side]), comparing.in_tuples
        )
        if saved and saved.parent_config and run and not run.is_graph_run:
            runs.link(saved.parent_config, thread, run)
        return saved

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        config = _as_text(config)
        thread = self.scope.address(config).thread
        return await self._read(
            thread,
            self._standings.get(thread.key) or await self._check(thread, checkpoint_id_of(config)),
            lambda side: side.saver.aget_delta_channel_history(config=config, channels=channels),
            comparing.in_histories,
        )

    async def aget_transcript(self, *, config: RunnableConfig, ref: _TranscriptRef) -> _Transcript:
        return await self.new.aget_transcript(config=config, ref=ref)

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        given = (config or {}).get("configurable") or {}
        query: dict[str, Any] = {"filter": filter, "before": before}
        if "thread_id" in given:
            standing = await self._check(self.scope.thread(given["thread_id"]))
            listed = self._side_for(standing).list(_as_text(config), limit=limit, **query)
        else:
            listed = self._list_all(partial(self._read_side.list, config, **query), limit)
        async for each in listed:
            yield each

    async def _list_all(
        self, list_side: Callable[..., AsyncIterator[CheckpointTuple]], limit: int | None
    ) -> AsyncIterator[CheckpointTuple]:
        """List the side being read, less the threads that it holds and does not serve."""
        served: dict[str, bool] = {}

        async def is_served(thread: Thread) -> bool:
            if thread.id not in served:
                served[thread.id] = await self._is_served_by_read_side(thread)
            return served[thread.id]

        async for thread in self._checker.doubtful_threads(self.scope):
            await is_served(thread)
        given: set[tuple[str, ...]] = set()
        asked = limit
        while True:
            found = 0
            async for each in list_side(limit=asked):
                found += 1
                named = each.config["configurable"]
                key = named["thread_id"], named["checkpoint_ns"], named["checkpoint_id"]
                if key not in given and await is_served(self.scope.thread(named["thread_id"])):
                    yield each
                    if limit:
                        given.add(key)
                    if len(given) == limit:
                        return
            if not asked or found < asked:
                return
            asked *= 4  # Some were left out, so the limit has not been reached.

    async def _is_served_by_read_side(self, thread: Thread) -> bool:
        try:
            is_ours = await self._checker.may_use_old(self.scope, thread)
        except UnknownTenantError:
            is_ours = False
        standing = await self._check(thread) if is_ours else Standing.FOREIGN
        return self._side_for(standing) is self._read_side

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        scope, config = self.scope, _as_text(config)
        if isinstance(self._tenant_from, str):
            metadata = tenancy.with_tenant(config, metadata, self._tenant_from, scope.tenant)
        address = scope.address(config)
        is_first = not (address.namespace or address.checkpoint_id)
        serialize = partial(SavingCheckpoint, scope, config, checkpoint, metadata, new_versions)
        return await self._save(config, serialize, str(checkpoint["id"]) if is_first else None)

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        config = _as_text(config)
        await self._save(
            config, partial(SavingWrites, self.scope, config, writes, task_id, task_path)
        )

    async def adelete_thread(self, thread_id: str) -> None:
        """Delete a thread on both sides. If the unread side fails, the next load finishes it."""
        thread = self.scope.thread(thread_id)
        self.scope.shared.runs.note_delete(thread)
        if await self._checker.may_use_old(self.scope, thread):
            if self._read_side is self._old_side:
                await self._on_standby(thread, None, partial(guarding.end_runs, self.scope, thread))
            await self._read_side.remove(thread, "delete")
            await self._check(thread)
        else:
            await self.new.adelete_thread(thread.id)

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        """Keep only each thread's latest checkpoints, or with `strategy="delete"` nothing."""
        named = [self.scope.thread(each) for each in check_names("thread_ids", thread_ids)]
        policy.check_strategy(strategy)
        for thread in named:
            if strategy != "keep_latest":
                await self.adelete_thread(thread.id)
            elif (standing := await self._check(thread)) in (*_MIRRORED, Standing.UNCHECKED):
                await self._read_side.remove(thread, "prune")
                await self._check(thread)
            else:
                await self._side_for(standing).saver.aprune([thread.id])

    async def _read(
        self,
        thread: Thread,
        standing: Standing,
        read: Callable[[Side], Awaitable[T]],
        compare: Callable[[T, T, Codec], Sequence[str]],
    ) -> T:
        answer = await read(self._side_for(standing))

        async def compare_with_other() -> None:
            answers = {self._read_side: answer, self._other_side: await read(self._other_side)}
            parts = compare(answers[self._old_side], answers[self._new_side], self.scope.codec)
            self._standby.note_differences(thread, parts)

        if self.compare and standing in _MIRRORED:
            await self._on_standby(thread, None, compare_with_other)
        return answer

    async def _save(
        self,
        config: RunnableConfig,
        serialize: Callable[[bool], Saving[T]],
        first_id: str | None = None,
    ) -> T:
        """`serialize` is told whether our side stores a copy. `first_id` starts a thread."""
        address = self.scope.address(config)
        thread, run = address.thread, self.scope.shared.runs.of(config, address)
        side = self._side_for(self._standings.get(thread.key))
        savings = {side: serialize(side is self._old_side)}

        async def save() -> T:
            standing = self._standings.get(thread.key)
            # A first checkpoint for a thread that had some suggests that it was deleted since.
            if standing is None or (first_id and standing is Standing.IN_STEP):
                standing = await self._check(thread)
            side = self._side_for(standing)
            saving = savings.get(side) or serialize(side is self._old_side)
            if run is not None:
                run.check_not_refused()
                run.follow(None)  # What the old saver has stored cannot be taken back.
            if standing is Standing.ABSENT or (first_id and standing is Standing.IN_STEP):
                await self._on_standby(thread, run, partial(self._note_start, thread, first_id))
            try:
                return await self._store(side, thread, run, saving)
            except Exception as error:
                if not isinstance(error, ThreadConflictError):  # That reached neither side.
                    self._fall_out_of_step(thread)
                raise

        saved = asyncio.create_task(save())
        self._saving[saved] = thread.key
        saved.add_done_callback(self._saving.pop)
        # Cancelling a call does not take it back, or one side could be left without it.
        return await asyncio.shield(saved)

    async def _store(self, side: Side, thread: Thread, run: Run | None, saving: Saving[T]) -> T:
        is_mirrored = self._standings.get(thread.key) in _MIRRORED
        if side is self._new_side:
            result = await side.save(saving)
            if self._standings.get(thread.key) in _MIRRORED:
                await self._on_standby(thread, None, partial(self._old_side.mirror, saving))
            return result
        if is_mirrored:
            on_failure = partial(self._note_failure, thread, run)
            return await guarding.save(saving, self._old_side, self._standby, on_failure)
        guarding.stop_guarding(run)
        return await side.save(saving)

    async def _note_start(self, thread: Thread, first_id: str | None) -> None:
        await records.remember(self.scope.database, thread, first_id)
        if self._standings.get(thread.key) is Standing.ABSENT:
            self._standings[thread.key] = Standing.IN_STEP

    def _side_for(self, standing: Standing | None) -> Side:
        """The side that serves a thread."""
        if standing is Standing.ORPHAN:
            return self._old_side
        if standing in (Standing.DELETED, Standing.FOREIGN):
            return self._new_side
        return self._read_side

    async def _check_when_saved(self, thread: Thread, checkpoint_id: str | None) -> Standing:
        """A run that was left just now is still making its last calls, which a load should see."""
        standing = await self._check(thread, checkpoint_id)
        for _ in range(get.MOST_LOADS):
            if saving := [call for call, key in self._saving.items() if key == thread.key]:
                await asyncio.wait(saving)
                standing = await self._check(thread, checkpoint_id)
        return standing

    async def _check(self, thread: Thread, checkpoint_id: str | None = None) -> Standing:
        standing = await self._checker.check(self.scope, thread, checkpoint_id)
        if standing not in (*_MIRRORED, Standing.UNCHECKED):
            self._standby.note_failure(thread, standing.value)
        self._standings[thread.key] = standing
        return standing

    async def _on_standby(
        self, thread: Thread, run: Run | None, call: Callable[[], Awaitable[object]]
    ) -> None:
        try:
            await self._standby.call(call)
        except TransferError as error:
            self._note_failure(thread, run, error)

    def _note_failure(self, thread: Thread, run: Run | None, error: TransferError) -> None:
        self._standby.note_failure(thread, error)
        self._fall_out_of_step(thread)
        if self._read_side is self._old_side:
            guarding.stop_guarding(run)

    def _fall_out_of_step(self, thread: Thread) -> None:
        if self._standings.get(thread.key) in _MIRRORED:
            self._standings[thread.key] = Standing.UNCHECKED

    get_tuple = blocking(aget_tuple)
    list = blocking_iterator(alist)
    put = blocking(aput)
    put_writes = blocking(aput_writes)
    get_delta_channel_history = blocking(aget_delta_channel_history)
    get_transcript = blocking(aget_transcript)
    delete_thread = blocking(adelete_thread)
    prune = blocking(aprune)
    stop = blocking(astop)


def _check_pair(
    old: BaseCheckpointSaver[Any], new: BaseHeaderSaver, tenant_from: TenantFrom | None
) -> None:
    if not hasattr(old, "UPSERT_CHECKPOINT_WRITES_SQL") or "Shallow" in type(old).__name__:
        raise InputTypeError("old must be a PostgresSaver or an AsyncPostgresSaver.")
    if not isinstance(new, BaseHeaderSaver):
        raise InputTypeError("new must be an AsyncHeaderSaver or a HeaderSaver.")
    if getattr(old, "loop", new.scope.database.loop) is not new.scope.database.loop:
        raise InvalidInputError(
            "An AsyncPostgresSaver needs an AsyncHeaderSaver on the same event loop."
        )
    scope = new.scope
    if scope.codec.cipher is None and hasattr(old.serde, "cipher") and old.serde is not new.serde:
        raise InvalidInputError("old encrypts and new does not: give both the same serde.")
    if scope.tenant == NO_TENANT:
        if tenant_from is not None:
            raise InvalidInputError("tenant_from needs a tenant's saver: new.for_tenant(name).")
    elif not (tenant_from and (isinstance(tenant_from, str) or callable(tenant_from))):
        raise InvalidInputError(
            "The old saver has no tenants, so this one would be shown every tenant's threads. Pass "
            "tenant_from: the metadata key that names a thread's tenant, or a function from a "
            "thread's id to its tenant."
        )


def _as_text(config: RunnableConfig | None) -> Any:
    """The official saver passes a UUID or a number to PostgreSQL as it is, and fails."""
    given = (config or {}).get("configurable") or {}
    if config is None or isinstance(given.get("thread_id"), str | None):
        return config
    return {**config, "configurable": {**given, "thread_id": str(given["thread_id"])}}
