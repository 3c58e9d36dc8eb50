"""Whether a saver could store a checkpoint now."""

import asyncio
from time import perf_counter

from msgspec import Struct

from ..errors import HeaderSaverError, InvalidInputError
from ..postgres.database import Database


class Health(Struct, frozen=True):
    """The answer of `acheck_health`.

    Attributes:
        is_ok: Whether the database answered in time, takes writes and has a schema that fits.
        problem: If not, what is wrong. It may name the host, so keep it from public endpoints.
        seconds: How long the check took.
    """

    is_ok: bool
    problem: str | None
    seconds: float

    def __bool__(self) -> bool:
        return self.is_ok


async def check(database: Database, timeout: float) -> Health:
    if not isinstance(timeout, int | float) or not timeout > 0:
        raise InvalidInputError("timeout must be a positive number of seconds.")
    began = perf_counter()
    problem: str | None
    try:
        async with asyncio.timeout(timeout):
            [row] = await database.fetch("health")
        problem = "The database is read-only, as a standby is." if row["is_read_only"] else None
    except TimeoutError:
        problem = f"The database did not answer within {timeout:g} s."
    except HeaderSaverError as error:
        problem = str(error)
    return Health(problem is None, problem, perf_counter() - began)
