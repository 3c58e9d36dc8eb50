"""A saver that writes to the official saver and to ours, and reads from one of them."""

import asyncio
import copy
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from concurrent.futures import Future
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

from .. import prune, runs, threads
from ..blocking import blocking, blocking_iterator
from ..database import Database, Transaction
from ..errors import HeaderSaverError, InputTypeError, InvalidInputError, TransferError
from ..interface import BaseHeaderSaver
from ..keys import Thread, checkpoint_id_of, make_config
from ..limits import check_names
from ..values import Codec
from ..writes import Put, PutWrites
from . import comparing, reminders, repair
from .inventory import REMINDERS
from .official import Official, is_async
from .standby import Standby

T = TypeVar("T")


class ShadowSaver(BaseCheckpointSaver[str]):
    """`old` is a `PostgresSaver` or an `AsyncPostgresSaver`, and `new` is one of ours.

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
    ) -> None:
        """`timeout` is how long a run waits, in seconds, for the side that is not being read."""
        if not hasattr(old, "UPSERT_CHECKPOINT_WRITES_SQL") or "Shallow" in type(old).__name__:
            raise InputTypeError("old must be a PostgresSaver or an AsyncPostgresSaver.")
        if not isinstance(new, BaseHeaderSaver):
            raise InputTypeError("new must be an AsyncHeaderSaver or a HeaderSaver.")
        if read_from not in ("old", "new"):
            raise InvalidInputError(f'read_from must be "old" or "new", not {read_from!r}.')
        if getattr(old, "loop", new._database.loop) is not new._database.loop:
            raise InvalidInputError(
                "An AsyncPostgresSaver needs an AsyncHeaderSaver on the same event loop."
            )
        if (
            new._scope.codec.cipher is None
            and hasattr(old.serde, "cipher")
            and (old.serde is not new.serde)
        ):
            raise InvalidInputError("old encrypts and new does not: give both the same serde.")
        super().__init__(serde=(old if read_from == "old" else new).serde)
        self.old, self.new = old, new
        self.read_from, self.compare = read_from, compare
        self._official = Official.of_saver(old)
        self._standby = Standby("new" if read_from == "old" else "old", timeout)
        # A write is mirrored only onto a side that has all that came before it.
        self._is_in_step: LRUCache[str, bool] = LRUCache(100_000)

    @property
    def failures(self) -> int:
        """How many calls have failed on the side that is not being read."""
        return self._standby.failures

    @property
    def differences(self) -> int:
        """How many reads the two sides have answered differently, with `compare=True`."""
        return self._standby.differences

    @property
    def _database(self) -> Database:
        return self.new._database

    @property
    def _reads_old(self) -> bool:
        return self.read_from == "old"

    def with_allowlist(self, extra_allowlist: Collection[tuple[str, ...]]) -> Self:
        clone: Any = copy.copy(self)
        clone.old = self.old.with_allowlist(extra_allowlist)
        clone.new = self.new.with_allowlist(extra_allowlist)
        clone.serde = (clone.old if self._reads_old else clone.new).serde
        shadow: Self = clone
        return shadow

    def get_next_version(self, current: str | None, channel: None = None) -> str:
        return self.new.get_next_version(current, channel)

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await self._read(config, "get_tuple", comparing.in_tuples, is_load=True)

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        return await self._read(
            config, "get_delta_channel_history", comparing.in_histories, channels=channels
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
        async for thread in self._threads_of(config):
            await self._align(thread, is_load=True)
        query: dict[str, Any] = {"filter": filter, "before": before, "limit": limit}
        if self._reads_old and not is_async(self.old):
            listed = await asyncio.to_thread(lambda: [*self.old.list(_as_text(config), **query)])
            for each in listed:
                yield each
        else:
            saver = self.old if self._reads_old else self.new
            async for each in saver.alist(_as_text(config), **query):
                yield each

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        scope = self.new._scope
        arguments = scope, config, checkpoint, metadata, new_versions
        put = self._serialized(partial(Put, *arguments, is_copy=self._reads_old))

        def to_old() -> Awaitable[RunnableConfig]:
            given = checkpoint.copy()
            if not self._reads_old:  # By now a node may have changed the caller's objects.
                given["channel_values"] = put().values_as_serialized()
            return self._call_old("put", _as_text(config), given, metadata, new_versions)

        return await self._write(config, to_old, lambda: put().commit())

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        arguments = self.new._scope, config, writes, task_id, task_path
        put = self._serialized(partial(PutWrites, *arguments, is_copy=self._reads_old))

        def to_old() -> Awaitable[None]:
            given = writes if self._reads_old else put().writes_as_serialized()
            return self._call_old("put_writes", _as_text(config), given, task_id, task_path)

        await self._write(config, to_old, lambda: put().commit())

    @staticmethod
    def _serialized(serialize: Callable[[], T]) -> Callable[[], T]:
        """Serialize now, but fail only when it is our side's turn to be written."""
        outcome: Future[T] = Future()
        try:
            outcome.set_result(serialize())
        except HeaderSaverError as error:
            outcome.set_exception(error)
        return outcome.result

    async def adelete_thread(self, thread_id: str) -> None:
        await self.aprune([thread_id], strategy="delete")

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        named = list(map(self.new._scope.thread, check_names("thread_ids", thread_ids)))
        prune.check_strategy(strategy)
        for thread in named:
            if strategy == "keep_latest":
                await self._align(thread, is_load=True)
            await self._remove(thread, "prune" if strategy == "keep_latest" else "delete")
            await self._align(thread, is_load=True)

    async def _remove(self, thread: Thread, action: reminders.Action) -> None:
        """Remove on the side that is being read, and leave a reminder for the other."""
        scope, reminder = self.new._scope, reminders.new_id(action)

        async def remove_ours(transaction: Transaction) -> None:
            locked = await threads.claim(scope, transaction, thread)
            if action == "delete":
                locked = await threads.empty(locked)
            else:
                await prune.keep_latest(locked)
            await reminders.leave_ours(locked, action)

        if not self._reads_old:
            await self._database.transact(remove_ours)
        elif action == "delete":
            await self._official.fetch("official_delete", thread.id, REMINDERS, reminder)
        else:
            await self._prune_old(thread.id, "keep_latest")
            config = make_config(thread.id, REMINDERS, reminder)
            await self._call_old("put_writes", config, [("", None)], "")

    async def _read(
        self,
        config: RunnableConfig,
        method: str,
        compare: Callable[[T, T, Codec], Sequence[str]],
        *,
        is_load: bool = False,
        **arguments: object,
    ) -> T:
        thread = self.new._scope.address(config).thread
        is_in_step = await self._align(thread, checkpoint_id_of(config), is_load=is_load)
        from_old = partial(self._call_old, method, config=_as_text(config), **arguments)
        from_new = partial(getattr(self.new, f"a{method}"), config=config, **arguments)
        answer: T = await (from_old if self._reads_old else from_new)()

        async def compare_other() -> None:
            other = await self._standby.call(from_new if self._reads_old else from_old)
            old, new = (answer, other) if self._reads_old else (other, answer)
            self._standby.note_differences(thread, compare(old, new, self.new._scope.codec))

        if self.compare and is_in_step:
            await self._tolerate(thread, compare_other())
        return answer

    async def _write(
        self,
        config: RunnableConfig,
        to_old: Callable[[], Awaitable[T]],
        to_new: Callable[[], Awaitable[T]],
    ) -> T:
        thread = self.new._scope.address(config).thread
        await self._align(thread)
        first, second = (to_old, to_new) if self._reads_old else (to_new, to_old)
        try:
            # One after the other, so that the other side never holds what this one refused.
            result = await first()
            if self._is_in_step.get(thread.key):
                await self._tolerate(thread, self._standby.call(second))
        except BaseException:
            self._is_in_step[thread.key] = False
            raise
        return result

    async def _align(
        self, thread: Thread, checkpoint_id: str | None = None, *, is_load: bool = False
    ) -> bool:
        """Check a thread when a run loads it, or on first sight. Return whether both agree."""
        known = self._is_in_step.get(thread.key)
        if known is not None and (not is_load or runs.is_inside_node(thread)):
            return known
        check = self._align_new if self._reads_old else self._align_old
        is_in_step = self._is_in_step[thread.key] = await check(thread, checkpoint_id)
        return is_in_step

    async def _align_new(self, thread: Thread, checkpoint_id: str | None) -> bool:
        pair = repair.Pair(self.new._scope, self._official, self._prune_old, reads_old=True)

        async def check() -> None:
            if not await repair.agree(pair, thread, checkpoint_id):
                await repair.repair(pair, thread)

        return await self._tolerate(thread, self._standby.call(check))

    async def _align_old(self, thread: Thread, checkpoint_id: str | None) -> bool:
        """Raises if the old saver may hold a part of the thread that could not be copied."""
        official = Official(partial(self._standby.call, self._official.run))
        prune_old: Any = partial(self._standby.call, self._prune_old)
        pair = repair.Pair(self.new._scope, official, prune_old, reads_old=False)
        is_ours_enough = False
        try:
            try:
                if await repair.agree(pair, thread, checkpoint_id):
                    return True
            except TransferError:
                is_ours_enough = await threads.exists(pair.scope, thread)
                raise
            await repair.repair(pair, thread)
        except TransferError as error:
            self._standby.note_failure(thread, error)
            if is_ours_enough or isinstance(error, repair.BehindError):
                return False
            raise TransferError(
                f"The old saver may hold thread {thread.id!r}, and it could not be copied. {error}"
            ) from error
        return True

    async def _tolerate(self, thread: Thread, call: Awaitable[object]) -> bool:
        try:
            await call
        except TransferError as error:
            self._standby.note_failure(thread, error)
            self._is_in_step[thread.key] = False
            return False
        return True

    async def _threads_of(self, config: RunnableConfig | None) -> AsyncIterator[Thread]:
        scope, given = self.new._scope, (config or {}).get("configurable") or {}
        if "thread_id" in given:
            yield scope.thread(given["thread_id"])
        elif not self._reads_old:
            async for thread_id in self._official.thread_ids():
                yield scope.thread(thread_id)

    async def _prune_old(self, thread_id: str, strategy: str) -> None:
        if strategy == "delete":
            await self._call_old("delete_thread", thread_id)
        else:
            await self._call_old("prune", [thread_id], strategy=strategy)

    async def _call_old(self, method: str, *args: object, **kwargs: object) -> Any:
        if is_async(self.old):
            return await getattr(self.old, f"a{method}")(*args, **kwargs)
        return await asyncio.to_thread(getattr(self.old, method), *args, **kwargs)

    get_tuple = blocking(aget_tuple)
    list = blocking_iterator(alist)
    put = blocking(aput)
    put_writes = blocking(aput_writes)
    get_delta_channel_history = blocking(aget_delta_channel_history)
    get_transcript = blocking(aget_transcript)
    delete_thread = blocking(adelete_thread)
    prune = blocking(aprune)


def _as_text(config: RunnableConfig | None) -> Any:
    """The official saver passes a UUID or a number to PostgreSQL as it is, and fails."""
    given = (config or {}).get("configurable") or {}
    if config is None or "thread_id" not in given:
        return config
    return {**config, "configurable": {**given, "thread_id": str(given["thread_id"])}}
