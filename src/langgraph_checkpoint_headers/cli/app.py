"""What every command shares: its options, its saver and its exit codes."""

import asyncio
import functools
import inspect
from collections.abc import Callable, Coroutine, Generator
from contextlib import contextmanager
from importlib import metadata
from typing import Annotated, Any

import typer
from msgspec import Struct

from ..errors import DatabaseError, HeaderSaverError, InputTypeError, InvalidInputError, SchemaError
from ..postgres import connection, schema
from ..postgres.conninfo import Target
from ..savers.async_saver import AsyncHeaderSaver
from . import arguments
from .output import Output, complain

FOUND_PROBLEMS, BAD_USAGE, NO_DATABASE = 1, 2, 3

app = typer.Typer(
    help="Operate the PostgreSQL database of langgraph-checkpoint-headers.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # They would print local variables.
    context_settings={"help_option_names": ["-h", "--help"]},
)

Url = Annotated[str | None, typer.Option(envvar="DATABASE_URL", help="The database.")]
Schema = Annotated[str, typer.Option(envvar=schema.ENVIRONMENT_VARIABLE, help="The schema.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Say what would be done, and change nothing.")
]
_Tenant = Annotated[str | None, typer.Option(help="Work on this tenant's threads.")]
_Serde = Annotated[
    str | None,
    typer.Option(metavar="MODULE:ATTR", help="The application's serializer, or its AES key."),
]
_Command = Callable[..., Coroutine[Any, Any, int | None]]


def _print_version(is_asked: bool) -> None:
    if is_asked:
        version = metadata.version("langgraph-checkpoint-headers")
        print(f"checkpoint-headers {version}, for schema revision {schema.REVISION}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


class Invocation(Struct, frozen=True):
    saver: AsyncHeaderSaver
    tenant: str | None
    output: Output
    has_serde: bool


def _shared(
    *,
    url: Url = None,
    schema: Schema = schema.DEFAULT,
    tenant: _Tenant = None,
    serde: _Serde = None,
    as_json: Json = False,
) -> None:
    """Lends its parameters to each command."""


def command(name: str, *, without: tuple[str, ...] = ()) -> Callable[[_Command], _Command]:
    """Register a coroutine that takes an `Invocation`, and may return an exit code."""

    def register(function: _Command) -> _Command:
        shared = inspect.signature(_shared).parameters

        @functools.wraps(function)
        def run(**given: Any) -> None:
            options = {key: given.pop(key, each.default) for key, each in shared.items()}
            invoke(functools.partial(function, **given), **options)

        _, *own = inspect.signature(function).parameters.values()
        parameters = own + [each for each in shared.values() if each.name not in without]
        vars(run)["__signature__"] = inspect.Signature(parameters)
        run.__annotations__ = {each.name: each.annotation for each in parameters}
        app.command(name)(run)
        return function

    return register


def invoke(
    work: _Command,
    url: str | None,
    schema: str,
    as_json: bool,
    tenant: str | None = None,
    serde: str | None = None,
) -> None:
    async def run() -> int | None:
        if not url:
            raise InvalidInputError("Name the database: set DATABASE_URL, or pass --url.")
        serializer = None if serde is None else arguments.serializer(serde)
        await check_reachable(url)
        async with AsyncHeaderSaver.from_conn_string(url, schema=schema, serde=serializer) as saver:
            scoped = saver if tenant is None else saver.for_tenant(tenant)
            return await work(Invocation(scoped, tenant, Output(as_json), serde is not None))

    with reporting_errors():
        raise typer.Exit(asyncio.run(run()) or 0)


async def check_reachable(url: str) -> None:
    """A mistyped host should not take the saver's half minute of retries."""
    await (await connection.connect_once(Target.parse(url))).close()


@contextmanager
def reporting_errors() -> Generator[None]:
    try:
        yield
    except HeaderSaverError as error:
        complain(str(error))
        if isinstance(error, InvalidInputError | InputTypeError):
            raise typer.Exit(BAD_USAGE) from None
        is_database = isinstance(error, DatabaseError | SchemaError)
        raise typer.Exit(NO_DATABASE if is_database else FOUND_PROBLEMS) from None
