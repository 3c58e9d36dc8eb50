"""What the async and the sync store share."""

from collections.abc import Iterable, Mapping
from typing import Any, Protocol

from langchain_core.embeddings import Embeddings
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.store.base import BaseStore, Op, Result, TTLConfig, ensure_embeddings

from .. import telemetry
from ..errors import InvalidInputError
from ..migrations import upgrading
from ..scope import Scope
from .batch import Batch, name_of_call
from .vectors import Index


class _Saver(Protocol):
    serde: SerializerProtocol

    @property
    def scope(self) -> Scope: ...


class BaseHeaderStore(BaseStore):
    """Made by `saver.store()`. It has that saver's pool, schema, tenant and key."""

    supports_ttl = True

    def __init__(
        self,
        saver: _Saver,
        index: Mapping[str, Any] | None,
        ttl: TTLConfig | None,
        unencrypted_vectors: bool,
    ) -> None:
        self._saver = saver
        self._index = Index.of(index) if index else None
        self.index_config = index
        self.ttl_config = ttl
        self.embeddings: Embeddings | None = None
        if index:
            if isinstance(saver.serde, EncryptedSerializer) and not unencrypted_vectors:
                raise InvalidInputError(
                    "This saver encrypts, but vectors cannot be encrypted, and they reveal much of "
                    "their text. To accept that, pass unencrypted_vectors=True."
                )
            if index.get("embed") is None:
                raise InvalidInputError("The store's index needs `embed`: a model or a function.")
            self.embeddings = ensure_embeddings(index["embed"])

    @property
    def scope(self) -> Scope:
        """No part of the public interface. A sync saver has another one after a fork."""
        return self._saver.scope

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        """Run operations. Reads see the store as it was before, and puts are stored all or none."""
        ops = list(ops)
        with telemetry.Call(name_of_call(ops)):
            batch = Batch(self.scope, self._index, ops)
            if self.embeddings and batch.has_texts:
                await batch.aembed(self.embeddings)  # No connection is held meanwhile.
            return await self._run(batch)

    async def _run(self, batch: Batch) -> list[Result]:
        return await batch.run()

    async def _set_up(self) -> None:
        """Migrate the schema, and with `index` make the vector index. Many may do so at once."""
        await upgrading.upgrade(self.scope.database)
        if self._index:
            await self._index.set_up(self.scope.database)
