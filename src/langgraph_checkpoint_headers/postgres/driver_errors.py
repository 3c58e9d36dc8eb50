"""Which of the driver's errors a retry can cure, and what to say about the others."""

import re
import socket
import ssl

import asyncpg

from ..errors import (
    DatabaseError,
    DatabaseUnavailableError,
    HeaderSaverError,
    InvalidInputError,
    SchemaError,
)

DRIVER_ERRORS = (
    OSError,
    asyncpg.PostgresError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
)
MIGRATE = "Run `checkpoint-headers upgrade` or `alembic upgrade head`, or `await saver.setup()`."

# asyncpg has a class for each SQLSTATE. Text is matched only where no code tells errors apart.
# The server lives, and only this transaction has to be tried again.
_CONTENTION = (
    asyncpg.DeadlockDetectedError,
    asyncpg.SerializationError,
    asyncpg.LockNotAvailableError,
)
_OUTAGE = (
    OSError,
    asyncpg.InternalClientError,
    asyncpg.PostgresConnectionError,
    asyncpg.AdminShutdownError,
    asyncpg.CrashShutdownError,
    asyncpg.CannotConnectNowError,
    asyncpg.IdleSessionTimeoutError,
    asyncpg.IdleInTransactionSessionTimeoutError,
    asyncpg.TooManyConnectionsError,
    asyncpg.ReadOnlySQLTransactionError,
    asyncpg.InvalidCachedStatementError,  # A migration changed what a prepared statement returns.
)
_MISSING_OBJECT = (
    asyncpg.InvalidSchemaNameError,
    asyncpg.UndefinedTableError,
    asyncpg.UndefinedColumnError,
    asyncpg.UndefinedFunctionError,
)
# Raised by the function `check_fit`, and by a migration that refuses to run.
_SCHEMA_DOES_NOT_FIT = "LG001"
# PgBouncer, Neon's proxy or Supavisor, and pgcat give one code to all errors of their own.
_POOLER_CODES = ("08P01", "XX000", "58000")
# Those errors pass, unless they are about a credential, a name or a setting.
_POOLER_REFUSAL = re.compile(
    r"authentication failed|password|no such|does not exist|not found|no pool configured"
    r"|not allowed|not specified|disabled|quota|unsupported startup|insecure|ssl.* required",
    re.IGNORECASE,
)
_NO_TLS = "rejected SSL upgrade"


def unwrap(error: BaseException) -> BaseException:
    """What a pooler said before it hung up, where asyncpg reports only the hanging up."""
    cause = error.__cause__ or error
    is_hang_up = isinstance(error, asyncpg.ConnectionDoesNotExistError)
    return cause if is_hang_up and _is_from_pooler(cause) else error


def _is_from_pooler(error: BaseException) -> bool:
    # PostgreSQL has these codes too, but names the line of its source that raised them.
    is_located = getattr(error, "server_source_line", None)
    return getattr(error, "sqlstate", None) in _POOLER_CODES and not is_located


def is_missing_object(error: BaseException) -> bool:
    return (
        isinstance(error, _MISSING_OBJECT)
        or getattr(error, "sqlstate", None) == _SCHEMA_DOES_NOT_FIT
    )


def is_raised_by_us(error: BaseException) -> bool:
    """Whether our own SQL has raised it, so that its message is meant for the user."""
    return getattr(error, "sqlstate", None) == _SCHEMA_DOES_NOT_FIT or isinstance(
        error, asyncpg.RaiseError
    )


def is_contention(error: BaseException) -> bool:
    # Citus passes a worker's error on without the constraint's name, so there only its text tells.
    vanished_partition = isinstance(error, asyncpg.CheckViolationError) and not (
        getattr(error, "constraint_name", None) or "violates check constraint" in str(error)
    )
    # This is how Citus reports a lock timeout on a worker, and a deadlock there during a COPY.
    on_worker = isinstance(error, asyncpg.InternalServerError) and (
        "as essential" in str(error) or "deadlock detected" in str(error)
    )
    return on_worker or vanished_partition or isinstance(error, _CONTENTION)


def is_collision(error: DatabaseError) -> bool:
    """Whether a row was in the way, so that nothing was stored."""
    return isinstance(error.__cause__, asyncpg.UniqueViolationError)


def is_outage(error: BaseException, *, has_connected: bool) -> bool:
    if isinstance(error, ssl.SSLCertVerificationError) or _NO_TLS in str(error):
        return False
    if isinstance(error, ssl.SSLError):
        return has_connected
    if isinstance(error, socket.gaierror):
        return has_connected or error.errno == socket.EAI_AGAIN
    if _is_from_pooler(error):
        return not _POOLER_REFUSAL.search(str(error))
    if isinstance(error, asyncpg.InterfaceError):
        return "connection is closed" in str(error) or "connection has been released" in str(error)
    return isinstance(error, _OUTAGE)


def describe(error: BaseException) -> str:
    # The message alone: a server's details may quote the row.
    message = getattr(error, "message", None) or str(error) or "no answer in time"
    return f"{type(error).__name__}: {message!r}"


def unavailable(reason: str, deadline: float) -> DatabaseUnavailableError:
    return DatabaseUnavailableError(
        f"The database did not answer for {deadline:g} s ({reason}). "
        "A write in flight is stored whole or not at all."
    )


def explain(error: BaseException) -> HeaderSaverError:
    reason = describe(error)
    if is_missing_object(error):
        return SchemaError(f"The database is not migrated ({reason}). {MIGRATE}")
    if isinstance(error, asyncpg.ClientConfigurationError):
        return InvalidInputError(f"The connection string cannot be used: {error}")
    if isinstance(error, OSError) and not isinstance(error, ssl.SSLError) and _NO_TLS not in reason:
        return DatabaseError(f"The database cannot be reached ({reason}). Check its host and port.")
    hint = ""
    if _NO_TLS in reason:
        hint = (
            " The server has no TLS: turn it on there, or use sslmode=prefer and, if you set it, "
            "channel_binding=prefer."
        )
    elif isinstance(error, asyncpg.InsufficientPrivilegeError):
        hint = " Run `checkpoint-headers grant ROLE`, with --maintain if the role maintains."
    elif isinstance(
        error, asyncpg.DuplicatePreparedStatementError | asyncpg.InvalidSQLStatementNameError
    ):
        hint = " Behind PgBouncer use from_conn_string, or a pool with statement_cache_size=0."
    return DatabaseError(f"The database refused the call ({reason}).{hint}")
