import argparse
import asyncio
import gc
from contextlib import ExitStack

from langgraph_checkpoint_headers.demo.embedded import throwaway_postgres

from . import (
    agents,
    calls,
    churn,
    commands,
    flatness,
    last_release,
    plot,
    product,
    resources,
    runs,
    scale,
    store,
    turns,
    upgrade,
)
from .harness import Bench

SECTIONS = {
    "turns": turns.short_chats,
    "agents": agents.costs,
    "shapes": agents.sizes,
    "runs": runs.whole_runs,
    "settings": runs.other_settings,
    "release": last_release.whole_runs,
    "churn": churn.churning_values,
    "sizes": runs.sizes,
    "reads": calls.reads,
    "removals": calls.removals,
    "product": product.product,
    "process": resources.process,
    "database": scale.database_size,
    "threads": scale.thread_listing,
    "tenfold": scale.tenfold,
    "flat": flatness.ten_times,
    "upgrade": upgrade.waits,
    "server": resources.server_cpu,
    "commands": commands.command_line,
    "shadow": commands.shadowing,
    "memory": store.memories,
    "plot": plot.growth,
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("sections", nargs="*", help=f"of {', '.join(SECTIONS)}; all by default")
    parser.add_argument("--only", action="append", default=[], help="rows with this in the title")
    parser.add_argument("--repeats", type=int, help="of each chat in the section `turns`")
    parser.add_argument("--pgbouncer", help="the PgBouncer program, for the rows through it")
    parser.add_argument("--postgres-url", help="a superuser's, in place of a throwaway server")
    given = parser.parse_args()
    if unknown := set(given.sections) - SECTIONS.keys():
        parser.error(f"there is no section {unknown.pop()!r}")
    gc.freeze()  # Each repeat begins with a collection, which need not go through the imports.
    with ExitStack() as stack:
        url = given.postgres_url or stack.enter_context(throwaway_postgres()).url
        for name in given.sections or SECTIONS:
            bench = Bench(url, given.only, given.pgbouncer, given.repeats)
            asyncio.run(SECTIONS[name](bench))


if __name__ == "__main__":
    main()
