"""The statements that go before and after any change to the schema."""

from collections.abc import Iterable

from ..postgres import schema
from ..postgres.database import Transaction
from ..postgres.statements import text_of
from .waiting import Patience

POINTER = (
    "In a revision of your own, call langgraph_checkpoint_headers.migrations.upgrade"
    f'("{schema.REVISION}").'
)


def opening(name: str) -> list[str]:
    """Makes the schema the search path."""
    return [
        text_of("save_callers_settings"),
        text_of("require_transaction"),
        search_path(name),
        "SET LOCAL statement_timeout = 0",  # A change is one statement, with limits of its own.
    ]


def closing() -> list[str]:
    """The transaction may be an application's, which goes on."""
    return [text_of("restore_callers_settings")]


def creation(name: str) -> list[str]:
    return [
        # Without pg_temp, which would count as the current schema while this one is missing.
        f"SET LOCAL search_path = {schema.quote(name)}",
        text_of("create_schema"),
        search_path(name),
        text_of("require_right_to_create", role="quote_ident(current_user)::regrole"),
        text_of("create_version_table"),
    ]


def search_path(name: str) -> str:
    return f"SET LOCAL search_path = {schema.quote(name)}, pg_temp"


async def run(transaction: Transaction, statements: Iterable[str]) -> None:
    """One by one, since Citus would send its workers all that came in one message."""
    for statement in (*opening(transaction.database.schema), *statements):
        await transaction.execute(statement)


def standalone(name: str, statements: Iterable[str], timeout: float) -> str:
    """A script with a transaction of its own, for psql."""
    begin = text_of("refuse_pasted_script", pointer=POINTER), "BEGIN ISOLATION LEVEL READ COMMITTED"
    return ";\n\n".join([*begin, *opening(name), Patience(timeout).script(statements), "COMMIT;"])
