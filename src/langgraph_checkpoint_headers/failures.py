"""Which of the driver's errors a retry can cure, and what to say about the others."""

import re
import socket
import ssl

import asyncpg

from .errors import DatabaseError, HeaderSaverError, InvalidInputError, SchemaError

DRIVER_ERRORS = (
    OSError,
    asyncpg.PostgresError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
)
MIGRATE = "Run `checkpoint-headers upgrade` or `alembic upgrade head`, or `await saver.setup()`."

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
)
_MISSING_SCHEMA = (
    asyncpg.InvalidSchemaNameError,
    asyncpg.UndefinedTableError,
    asyncpg.UndefinedFunctionError,
)
# PgBouncer gives all of its errors one code.
_POOLER_REFUSALS = ("authentication failed", "no such", "unsupported startup", "SSL required")
_READER = re.compile(r"\bread_[a-z]+_\d+\(")
_NO_TLS = "rejected SSL upgrade"


def is_contention(error: BaseException) -> bool:
    vanished_partition = isinstance(error, asyncpg.CheckViolationError) and (
        getattr(error, "constraint_name", None) is None
    )
    vanished_reader = isinstance(error, asyncpg.UndefinedFunctionError) and _READER.search(
        str(error)
    )
    # This is how Citus reports a lock timeout on a worker.
    on_worker = isinstance(error, asyncpg.InternalServerError) and "as essential" in str(error)
    return (
        on_worker or vanished_partition or bool(vanished_reader) or isinstance(error, _CONTENTION)
    )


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
    if isinstance(error, asyncpg.ProtocolViolationError):
        return not any(refusal in str(error) for refusal in _POOLER_REFUSALS)
    if isinstance(error, asyncpg.InterfaceError):
        return "connection is closed" in str(error) or "connection has been released" in str(error)
    return isinstance(error, _OUTAGE)


def describe(error: BaseException) -> str:
    # The message alone: a server's details may quote the row.
    message = getattr(error, "message", None) or str(error) or "no answer in time"
    return f"{type(error).__name__}: {message!r}"


def explain(error: BaseException) -> HeaderSaverError:
    reason = describe(error)
    if isinstance(error, _MISSING_SCHEMA):
        return SchemaError(f"The database is not migrated ({reason}). {MIGRATE}")
    if isinstance(error, asyncpg.ClientConfigurationError):
        return InvalidInputError(f"The connection string cannot be used: {error}")
    if isinstance(error, OSError) and not isinstance(error, ssl.SSLError) and _NO_TLS not in reason:
        return DatabaseError(f"The database cannot be reached ({reason}). Check its host and port.")
    hint = ""
    if _NO_TLS in reason:
        hint = " The server has no TLS: turn it on there, or use sslmode=prefer."
    elif isinstance(error, asyncpg.InsufficientPrivilegeError):
        hint = " docs/deploying.md lists the grants that the saver's role needs."
    elif isinstance(
        error, asyncpg.DuplicatePreparedStatementError | asyncpg.InvalidSQLStatementNameError
    ):
        hint = " Behind PgBouncer use from_conn_string, or a pool with statement_cache_size=0."
    return DatabaseError(f"The database refused the call ({reason}).{hint}")
