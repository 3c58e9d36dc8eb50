"""Connections that keep no session state, and so work through any pooler."""

import os
import socket
from typing import TYPE_CHECKING, Any

import asyncpg

from . import failures
from .conninfo import Target

_CONNECT_TIMEOUT = 5
_MAX_DESCRIBED = 256

if TYPE_CHECKING:
    _Base = Any
else:
    _Base = asyncpg.Connection


class Connection(_Base):  # type: ignore[misc]
    """Sends each statement unnamed, in one round trip.

    PgBouncer 1.18 cannot keep a named statement. asyncpg has a mode without them, but spends a
    round trip there on asking for the statement's types, which never change.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._pid = os.getpid()
        self._described: dict[str, Any] = {}
        super().__init__(*args, **kwargs)

    async def _get_statement(self, query: str, timeout: float | None, **options: Any) -> Any:
        if any(options.get(name) for name in ("named", "record_class", "ignore_custom_codec")):
            return await super()._get_statement(query, timeout, **options)
        statement = self._described.get(query)
        if statement is None or statement.closed:
            statement = await super()._get_statement(query, timeout, **options)
            if options.get("use_cache", True) and len(self._described) < _MAX_DESCRIBED:
                self._described[query] = statement
        return statement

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
    options = {"timeout": target.timeout or _CONNECT_TIMEOUT} | target.arguments | options
    options |= {"connection_class": Connection, "statement_cache_size": 0}
    # Host by host, since asyncpg would spend the whole timeout on one that does not answer.
    for host, port in target.hosts:
        try:
            arguments: dict[str, Any] = {"host": host, "port": port} | options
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
            return connection
    raise failure


async def connect_once(target: Target) -> Any:
    """For commands, where someone waits for the answer."""
    try:
        return await connect(target)
    except failures.DRIVER_ERRORS as error:
        raise failures.explain(error) from None
