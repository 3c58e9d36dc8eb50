"""What the command does for long-term memory."""

from typing import Annotated, Literal

import typer

from ..postgres import schema as schemas
from ..store import upkeep
from ..store.vectors import Index
from .app import FOUND_PROBLEMS, Invocation, Schema, app, reporting_errors


@app.command("vector-sql")
def vector_sql(
    dims: Annotated[int, typer.Option(help="The length of the model's vectors.")],
    distance_type: Literal["cosine", "l2", "inner_product"] = "cosine",
    kind: Literal["hnsw", "ivfflat", "flat"] = "hnsw",
    vector_type: Literal["vector", "halfvec"] = "vector",
    schema: Schema = schemas.DEFAULT,
) -> None:
    """Print the SQL with which a store's setup() makes its vector index."""
    approximation = {"kind": kind, "vector_type": vector_type}
    given = {"dims": dims, "distance_type": distance_type, "ann_index_config": approximation}
    with reporting_errors():
        print(*(f"{each};" for each in Index.of(given).setup_sql(schema)), sep="\n")


async def rekey(invocation: Invocation, include_clear: bool, dry_run: bool) -> upkeep.Rekeyed:
    done = await upkeep.rekey(invocation.saver.scope, include_clear=include_clear, dry_run=dry_run)
    verb = "would be" if dry_run else "are"
    if done.rekeyed:
        invocation.output.line(f"{done.rekeyed:,} memories {verb} under the new key.")
    if done.left_in_clear:
        invocation.output.line(
            f"{done.left_in_clear:,} memories {verb} left in clear. Once every application that "
            "reads them has the key, add --include-clear."
        )
    return done


def finish(invocation: Invocation, failures: list[upkeep.Failure]) -> int:
    """Print the failures, and return the exit code."""
    rows = ((each.tenant, ".".join(each.namespace), each.key, each.error) for each in failures)
    invocation.output.table("Memories that failed", ("Tenant", "Namespace", "Key", "Why"), rows)
    return FOUND_PROBLEMS if failures else 0
