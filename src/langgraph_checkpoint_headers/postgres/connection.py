"""Connections that work through any pooler."""

import asyncio
import contextlib
import inspect
import itertools
import os
import random
import socket
from collections.abc import AsyncGenerator
from typing import TYPE_CHECKING, Any

import asyncpg

from ..background import start_task
from ..errors import InputTypeError
from . import driver_errors
from .conninfo import Target

# Ends the text of a statement whose plan does not depend on its arguments.
MAY_BE_PREPARED = "\n-- may be prepared"
_CONNECT_TIMEOUT = _CLOSE_TIMEOUT = 5
_MAX_DESCRIBED = 256
_POOL_OPTIONS = {
    *inspect.signature(asyncpg.create_pool).parameters,
    *inspect.signature(asyncpg.connect).parameters,
} - {"dsn", "connect", "connection_class"}

if TYPE_CHECKING:
    _Base = Any
else:
    _Base = asyncpg.Connection


class Connection(_Base):  # type: ignore[misc]
    """Runs each statement in one round trip, with no named ones behind a pooler.

    PgBouncer 1.18 cannot keep a named statement. asyncpg has a mode without them, but spends a
    round trip there on asking for the statement's types, which never change.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.is_direct = False
        self._pid = os.getpid()
        self._described: dict[tuple[str, bool], Any] = {}
        super().__init__(*args, **kwargs)

    async def _get_statement(self, query: str, timeout: float | None, **options: Any) -> Any:
        if (
            options.get("named")
            or options.get("record_class")
            or options.get("ignore_custom_codec")
        ):
            return await super()._get_statement(query, timeout, **options)
        is_in_transaction = self.is_in_transaction()
        key = query, is_in_transaction
        statement = self._described.get(key)
        if statement is None or statement.closed:
            is_kept = options.get("use_cache", True) and len(self._described) < _MAX_DESCRIBED
            # Other statements have to be planned anew each time, for the partition that they name.
            # The saver's transactions see to that, and so does a statement with no name.
            may_be_named = is_in_transaction or query.endswith(MAY_BE_PREPARED)
            options["named"] = bool(is_kept and self.is_direct and may_be_named)
            statement = await super()._get_statement(query, timeout, **options)
            if is_kept:
                self._described[key] = statement
        return statement

    async def find_out_if_direct(self) -> None:
        """A pooler greets its client with a process id of its own making."""
        try:
            self.is_direct = self.get_server_pid() == await self.fetchval("SELECT pg_backend_pid()")
        except BaseException:
            self.terminate()
            raise

    def set_socket_options(self, options: dict[str, int]) -> None:
        sock = self._transport.get_extra_info("socket")
        for name, value in options.items():
            if sock.family in (socket.AF_INET, socket.AF_INET6) and value and hasattr(socket, name):
                level = socket.SOL_SOCKET if name.startswith("SO_") else socket.IPPROTO_TCP
                sock.setsockopt(level, getattr(socket, name), value)

    def __del__(self) -> None:
        # A forked child shares the socket, and must not hang up on its parent.
        if self._pid == os.getpid():
            super().__del__()


async def connect(target: Target, **options: Any) -> Any:
    """Connect to the first host that fits. `options` are asyncpg's, and override the target's."""
    defaults = {"timeout": target.timeout or _CONNECT_TIMEOUT} | target.arguments
    options |= {"connection_class": Connection, "statement_cache_size": 0}
    # Host by host, since asyncpg would spend the whole timeout on one that does not answer.
    hosts = (
        random.sample(target.hosts, len(target.hosts)) if target.shuffles_hosts else target.hosts
    )
    ways = [defaults, defaults | {"ssl": False}] if target.may_skip_tls else [defaults]
    for (host, port), way in itertools.product(hosts, ways):
        try:
            arguments: dict[str, Any] = {"host": host, "port": port} | way | options
            connection: Any = await asyncpg.connect(**arguments)
        except (
            OSError,
            asyncpg.CannotConnectNowError,
            asyncpg.ConnectionDoesNotExistError,
            asyncpg.TargetServerAttributeNotMatched,
        ) as error:
            failure: Exception = error
        else:
            connection.set_socket_options(target.socket_options)
            await connection.find_out_if_direct()
            return connection
    raise failure


async def connect_once(target: Target) -> Any:
    """For commands, where someone waits for the answer."""
    try:
        return await connect(target)
    except driver_errors.DRIVER_ERRORS as error:
        raise driver_errors.explain(driver_errors.unwrap(error)) from None


@contextlib.asynccontextmanager
async def open_pool(
    conn_string: str, min_size: int, pool_options: dict[str, Any]
) -> AsyncGenerator[asyncpg.Pool[asyncpg.Record]]:
    """The pool starts empty, so that its first connection is made with retries like any other."""
    target = Target.parse(conn_string)
    if unknown := pool_options.keys() - _POOL_OPTIONS:
        raise InputTypeError(f"Neither the saver nor asyncpg has the option {min(unknown)!r}.")
    options: dict[str, Any] = {"max_size": max(10, min_size), "reset": _keep_session} | pool_options

    async def connect_for_pool(*_dsn: Any, **given: Any) -> Any:
        # A socket keeps the context that it was opened in, which may hold a whole run's state.
        return await start_task(connect(target, **given))

    pool = await asyncpg.create_pool(min_size=0, connect=connect_for_pool, **options)
    try:
        yield pool
    finally:
        with contextlib.suppress(*driver_errors.DRIVER_ERRORS):  # `close` then terminates the pool.
            await asyncio.wait_for(pool.close(), _CLOSE_TIMEOUT)


async def _keep_session(connection: object) -> None:
    """The saver leaves no session state, and asyncpg's reset would cost a round trip."""
