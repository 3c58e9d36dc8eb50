"""The `demo` command."""

import asyncio
from typing import Annotated

import typer

from ..errors import InvalidInputError
from .app import Json, app, check_reachable, reporting_errors
from .output import Output


@app.command()
def demo(
    turns: Annotated[int, typer.Option(min=4, help="The length of the conversation.")] = 100,
    url: Annotated[
        str | None, typer.Option(help="A database to use, in place of a throwaway one.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Run an agent on a throwaway PostgreSQL, and show what it stores."""
    output = Output(as_json)
    with reporting_errors():
        try:
            from ..demo import tour
            from ..demo.embedded import throwaway_postgres
        except ModuleNotFoundError as error:
            raise InvalidInputError(
                f"The demo needs {error.name}. Install this package with its [demo] extra."
            ) from None
        if url:
            asyncio.run(check_reachable(url))
            output.data(asyncio.run(tour.run(url, turns, output.line)))
            return
        output.line("Starting a throwaway PostgreSQL. The first time, it is downloaded.")
        with throwaway_postgres() as server:
            output.data(asyncio.run(tour.run(server.url, turns, output.line)))
