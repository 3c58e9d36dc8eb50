"""A saver that writes to the official saver and to ours, and reads from one of them."""

import asyncio
import copy
import time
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
from typing import Any, Literal, Self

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
from . import comparing, guarding, records, reminders, tenancy
from .checking import Checker
from .mirroring import Saving, SavingCheckpoint, SavingWrites
from .old_saver import OldSaver
from .repair import Standing
from .tenancy import TenantFrom, UnknownTenantError

Side = BaseCheckpointSaver[Any]

# A call goes to both savers only if both hold all that came before it.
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
        self._tenant_from, self._timeout = tenant_from, timeout
        self._use(old, new)
        kept = frozenset(map(str, check_names("keep_metadata", keep_metadata)))
        self._checker = Checker(self._old_side, read_from == "old", timeout, tenant_from, kept)
        self._standby = self._checker.standby
        self._standings: LRUCache[str, Standing] = LRUCache(100_000)
        self._saving: dict[asyncio.Future[Any], str] = {}
        """The calls that are on their way to both sides, with the keys of their threads."""
        self._saves_begun: LRUCache[str, int] = LRUCache(100_000)

    def _use(self, old: BaseCheckpointSaver[Any], new: BaseHeaderSaver) -> None:
        self.old, self.new = old, new
        self._old_side = OldSaver(old)
        self._read_side: Side = self._old_side if self.read_from == "old" else new
        self.serde = self._read_side.serde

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
    ) -> AsyncGenerator[Claim]:
        """As the new saver's `aclaim`. That saver keeps the claim, and so must be reachable."""
        # The check comes first, because it may finish a delete, which would end the claim.
        await self._check(self.scope.thread(thread_id))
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
    ) -> Generator[Claim]:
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
        # A subgraph's load, which has a task's id, relies on the check of its parent's load.
        if standing is None or conventions.TASK_ID not in config["configurable"]:
            may_write = conventions.update_marker(config) is not None
            check = self._check_when_saved if may_write else self._check
            standing = await check(thread, address.checkpoint_id)
        serving = self._side_for(standing)
        run = runs.begin(config, address) if serving is self._old_side else None
        if run is not None:
            # The new saver judges the run's calls by what it has loaded there. That load comes
            # first, so that it shows nothing which the run itself has not seen.
            await self._on_standby(thread, run, partial(get.load_for_run, scope, config))
            if standing not in _MIRRORED:
                _stop_guarding(run)
        # With the run's own config, the new saver would take a comparison for the run's load.
        bare = make_config(thread.id, address.namespace, address.checkpoint_id)
        saved = await self._read(
            thread,
            standing,
            lambda side: side.aget_tuple(config if side is serving else bare),
            comparing.in_tuples,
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
            lambda side: side.aget_delta_channel_history(config=config, channels=channels),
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
            listed = self._side_for(standing).alist(_as_text(config), limit=limit, **query)
        else:
            listed = self._list_all(partial(self._read_side.alist, config, **query), limit)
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
        standing = await self._check(thread) if is_ours else Standing.NEW_ALONE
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
        saving = SavingCheckpoint(scope, config, checkpoint, metadata, new_versions)
        return await self._save(saving, str(checkpoint["id"]) if is_first else None)

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        await self._save(SavingWrites(self.scope, _as_text(config), writes, task_id, task_path))

    async def adelete_thread(self, thread_id: str) -> None:
        """Delete a thread on both sides. If the unread side fails, the next load finishes it."""
        thread = self.scope.thread(thread_id)
        self.scope.shared.runs.note_delete(thread)
        if await self._checker.may_use_old(self.scope, thread):
            if self._read_side is self._old_side:
                await self._on_standby(thread, None, partial(guarding.end_runs, self.scope, thread))
            await self._remove(thread, "delete")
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
                await self._remove(thread, "prune")
            else:
                await self._side_for(standing).aprune([thread.id])

    async def _remove(self, thread: Thread, action: reminders.Action) -> None:
        if self._read_side is self._old_side:
            await reminders.remove_in_old(self._old_side, thread, action)
        else:
            await reminders.remove_in_new(self.scope, thread, action)
        await self._check(thread)  # It finds the reminder, and does the same on the other side.

    async def _read[T](
        self,
        thread: Thread,
        standing: Standing,
        read: Callable[[Side], Awaitable[T]],
        compare: Callable[[T, T, Codec], Sequence[str]],
    ) -> T:
        answer = await read(self._side_for(standing))

        async def compare_with_other() -> None:
            if self._read_side is self._old_side:
                old, new = answer, await read(self.new)
            else:
                old, new = await read(self._old_side), answer
            self._standby.note_differences(thread, compare(old, new, self.scope.codec))

        if self.compare and standing in _MIRRORED:
            await self._on_standby(thread, None, compare_with_other)
        return answer

    async def _save[T](self, saving: Saving[Any, T], first_id: str | None = None) -> T:
        """`first_id` is given for a root checkpoint that has no parent."""
        address = self.scope.address(saving.config)
        thread, run = address.thread, self.scope.shared.runs.of(saving.config, address)

        async def save() -> T:
            standing = self._standings.get(thread.key)
            # If a thread that had checkpoints starts anew, it may have been deleted on one side.
            if standing is None or (first_id and standing is Standing.IN_STEP):
                standing = await self._check(thread)
            side = self._side_for(standing)
            if run is not None:
                run.check_not_refused()
                # The new saver alone may take back the late calls of a run that its caller has
                # left. The old saver would keep them, so here no run takes another's place.
                run.follow(None)
            if standing is Standing.ABSENT or (first_id and standing is Standing.IN_STEP):
                await self._on_standby(thread, run, partial(self._note_start, thread, first_id))
            try:
                return await self._store(side, thread, run, saving)
            except Exception as error:
                if not isinstance(error, ThreadConflictError):  # A refusal changes neither side.
                    self._fall_out_of_step(thread)
                raise

        saved = asyncio.create_task(save())
        self._saving[saved] = thread.key
        self._saves_begun[thread.key] = self._saves_begun.get(thread.key, 0) + 1
        saved.add_done_callback(self._saving.pop)
        # The call goes on if its caller is cancelled, or it might reach only one side.
        return await asyncio.shield(saved)

    async def _store[T](
        self, side: Side, thread: Thread, run: Run | None, saving: Saving[Any, T]
    ) -> T:
        old = self._old_side
        if side is self.new:
            result = await saving.to_new()
            if self._standings.get(thread.key) in _MIRRORED:
                await self._on_standby(thread, None, partial(saving.to_old_as_serialized, old))
            return result
        if self._standings.get(thread.key) in _MIRRORED:
            on_failure = partial(self._note_failure, thread, run)
            return await guarding.save(saving, old, self._standby, on_failure)
        _stop_guarding(run)
        return await saving.to_old(old)

    async def _note_start(self, thread: Thread, first_id: str | None) -> None:
        await records.remember(self.scope.database, thread, first_id)
        if self._standings.get(thread.key) is Standing.ABSENT:
            self._standings[thread.key] = Standing.IN_STEP

    def _side_for(self, standing: Standing) -> Side:
        """The side that serves a thread."""
        if standing is Standing.OLD_ALONE:
            return self._old_side
        if standing is Standing.NEW_ALONE:
            return self.new
        return self._read_side

    async def _check_when_saved(self, thread: Thread, checkpoint_id: str | None) -> Standing:
        """Check until no call of the thread is saved meanwhile, or `timeout` has passed.

        A run whose caller has left it hands over its last puts one at a time, however many there
        are. A new run that loaded the thread between two of them would be refused.
        """
        deadline = time.monotonic() + self._timeout
        while True:
            begun = self._saves_begun.get(thread.key)
            if saving := [call for call, key in self._saving.items() if key == thread.key]:
                await asyncio.wait(saving, timeout=deadline - time.monotonic())
            standing = await self._check(thread, checkpoint_id)
            if self._saves_begun.get(thread.key) == begun or time.monotonic() >= deadline:
                return standing

    async def _check(self, thread: Thread, checkpoint_id: str | None = None) -> Standing:
        standing = await self._checker.check(self.scope, thread, checkpoint_id)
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
            _stop_guarding(run)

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


def _stop_guarding(run: Run | None) -> None:
    """The new saver has missed a call of this run, which a repair will copy to it.

    It would take that copy for another run's work, and refuse this run's next call.
    """
    if run is not None:
        run.stop_guarding()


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
    """Make the thread's id a string: the official saver fails on a UUID or a number."""
    given = (config or {}).get("configurable") or {}
    if config is None or isinstance(given.get("thread_id"), str | None):
        return config
    return {**config, "configurable": {**given, "thread_id": str(given["thread_id"])}}
