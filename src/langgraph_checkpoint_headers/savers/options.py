"""The options of a saver that has a pool of its own, spelled out for type checkers."""

from collections.abc import Awaitable, Callable
from ssl import SSLContext
from typing import Any, TypedDict

from ..scope import OnConflict


class PoolOptions(TypedDict, total=False):
    """They go to `asyncpg.create_pool`, and take the place of what the connection string says."""

    max_size: int
    max_queries: int
    max_inactive_connection_lifetime: float
    init: Callable[[Any], Awaitable[None]]
    setup: Callable[[Any], Awaitable[None]]
    reset: Callable[[Any], Awaitable[None]]
    host: str
    port: int
    user: str
    password: str | Callable[[], str | Awaitable[str]]
    passfile: str
    database: str
    timeout: float
    command_timeout: float
    statement_cache_size: int
    ssl: SSLContext | str | bool
    direct_tls: bool
    server_settings: dict[str, str]
    target_session_attrs: str
    krbsrvname: str
    gsslib: str


class SaverOptions(PoolOptions, total=False):
    """`AsyncHeaderSaver` says what each means."""

    schema: str
    on_conflict: OnConflict
    retry_deadline: float
    cache_bytes: int
    min_size: int
