"""The methods for a graph that changes while its threads wait."""

from collections.abc import AsyncIterator, Iterable
from typing import Any

from ..evolving import assumptions
from ..evolving.applying import Evolution, EvolveReport
from ..evolving.changes import Changes, Level
from ..evolving.checking import Check, Misfit
from ..evolving.tips import Chosen
from .core import SaverCore
from .sync_bridge import blocking, blocking_iterator, iterator_from_any_loop


class Evolving(SaverCore):
    def acheck_graph(
        self,
        graph: Any,
        thread_ids: Iterable[str] | None = None,
        filter: dict[str, Any] | None = None,
        *,
        classes: bool = True,
    ) -> AsyncIterator[Misfit]:
        """What this graph cannot go on with in the stored threads. It only reads.

        Args:
            graph: The compiled graph that is about to be deployed.
            thread_ids: Only these threads. With None, the root saver covers every tenant.
            filter: Only the threads whose metadata contains this.
            classes: With False, only nodes and keys are checked, for which no state is loaded.
        """
        check = Check(Level.root(graph, Changes()), classes=classes)
        chosen = Chosen(assumptions.as_graph_uses(self, graph).scope, thread_ids, filter)
        return iterator_from_any_loop(lambda _: check.misfits(chosen))(self)

    async def aevolve(
        self,
        graph: Any,
        changes: Changes,
        thread_ids: Iterable[str] | None = None,
        filter: dict[str, Any] | None = None,
        dry_run: bool = False,
    ) -> EvolveReport:
        """Rewrite the stored threads, with all their history, so that they fit a changed graph.

        Each thread is one transaction, and is not activity. It is safe to stop and to repeat. A run
        that has loaded a thread is refused at its next write. Memories are not changed.

        Args:
            graph: The new compiled graph. Each thread is read back through it before it commits.
            changes: What has changed since the graph that wrote the threads.
            thread_ids: Only these threads. With None, the root saver covers every tenant.
            filter: Only the threads whose metadata contains this.
            dry_run: Report what would be done, and change nothing.
        """
        evolution = Evolution(graph, changes, dry_run=dry_run)
        scope = assumptions.as_graph_uses(self, graph).scope
        return await evolution.report(Chosen(scope, thread_ids, filter))

    check_graph = blocking_iterator(acheck_graph)
    evolve = blocking(aevolve)
