"""The store of each kind of saver. They differ only in the thread on which a call runs."""

from collections.abc import Iterable

from langgraph.store.base import Op, Result

from .. import telemetry
from ..store.base import BaseHeaderStore
from ..store.batch import Batch, name_of_call
from .sync_bridge import blocking, from_any_loop


class AsyncHeaderStore(BaseHeaderStore):
    """Long-term memory, from `AsyncHeaderSaver.store()`. Sync calls work in other threads."""

    setup = BaseHeaderStore._set_up
    batch = blocking(BaseHeaderStore.abatch)
    # These would work through `batch`, but its error on the event loop would name `abatch`.
    get = blocking(BaseHeaderStore.aget)
    put = blocking(BaseHeaderStore.aput)
    delete = blocking(BaseHeaderStore.adelete)
    search = blocking(BaseHeaderStore.asearch)
    list_namespaces = blocking(BaseHeaderStore.alist_namespaces)


class HeaderStore(BaseHeaderStore):
    """Long-term memory, from `HeaderSaver.store()`. Any thread or event loop may call it."""

    setup = blocking(BaseHeaderStore._set_up)
    _run = from_any_loop(BaseHeaderStore._run)
    _run_and_wait = blocking(BaseHeaderStore._run)

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """As `abatch`. The model's sync methods embed, on the caller's thread."""
        ops = list(ops)
        with telemetry.Call(name_of_call(ops)):
            batch = Batch(self.scope, self._index, ops)
            if self.embeddings and batch.has_texts:
                batch.embed(self.embeddings)
            return self._run_and_wait(batch)
