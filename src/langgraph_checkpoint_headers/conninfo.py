"""Connection strings as people write them, turned into what asyncpg takes."""

import re
import ssl
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlencode

from msgspec import Struct

from .errors import InputTypeError, InvalidInputError

_URL = re.compile(
    r"""postgres(?:ql)?(?:\+\w+)?://
    (?:(?P<user>[^:/?]*)(?::(?P<password>[^/]*))?@)?
    (?P<hosts>[^/?@]*) (?:/(?P<dbname>[^?@]*))? (?:\?(?P<query>.*))?""",
    re.VERBOSE | re.IGNORECASE,
)
_HOST = re.compile(r"(?:\[(?P<ipv6>[^]]*)]|(?P<name>[^:]*))(?::(?P<port>\d*))?")
_PAIR = re.compile(r"\s*(\w+)\s*=\s*(?:'((?:\\.|[^'\\])*)'|((?:\\.|[^\s\\'])*))(?:\s+|$)")
_SOCKET_OPTIONS = {
    "keepalives": "SO_KEEPALIVE",
    "keepalives_idle": "TCP_KEEPIDLE",
    "keepalives_interval": "TCP_KEEPINTVL",
    "keepalives_count": "TCP_KEEPCNT",
    "tcp_user_timeout": "TCP_USER_TIMEOUT",
}
# Meant for libpq or another driver. asyncpg would send them to the server as settings.
_IGNORED = (
    "channel_binding",
    "client_encoding",
    "connection_limit",
    "gssencmode",
    "load_balance_hosts",
    "pgbouncer",
    "pool_timeout",
    "prepared_statement_cache_size",
    "sslcompression",
    "sslsni",
    "statement_cache_size",
)
_MALFORMED = (
    "The connection string is neither a URL (postgresql://user:password@host:5432/database) nor "
    "key=value pairs. In a URL's password, write / as %2F, ? as %3F, @ as %40 and % as %25."
)


class Target(Struct, frozen=True):
    hosts: list[tuple[str | None, int | None]]
    arguments: dict[str, Any]
    socket_options: dict[str, int]
    timeout: float | None

    def __repr__(self) -> str:
        return f"Target({self.hosts})"  # The arguments hold the password.

    @classmethod
    def parse(cls, text: str) -> "Target":
        if not isinstance(text, str):
            raise InputTypeError(f"The connection string must be a str, not {type(text).__name__}.")
        text = text.strip()
        is_url = "://" in text.partition("=")[0]
        options = _url_options(text) if is_url else _pair_options(text)
        for demand in ("channel_binding", "gssencmode"):
            if options.get(demand) == "require":
                raise InvalidInputError(
                    f"asyncpg cannot honour {demand}=require. Use {demand}=prefer, and "
                    "sslmode=verify-full to authenticate the server."
                )
        for name in _IGNORED:
            options.pop(name, None)
        if mode := options.pop("ssl", None):
            options.setdefault("sslmode", {"true": "require", "false": "disable"}.get(mode, mode))
        if name := options.pop("fallback_application_name", ""):
            options.setdefault("application_name", name)
        tls = _tls_arguments(options)

        names = options.pop("host", "")
        hosts = (options.pop("hostaddr", "") or names).split(",")
        ports = [_number("port", port) for port in options.pop("port", "").split(",")]
        if len(ports) not in (1, len(hosts)):
            raise InvalidInputError("Give one port, or one for each host.")
        if len(hosts) > 1:
            options.setdefault("target_session_attrs", "read-write")
        timeout = _number("connect_timeout", options.pop("connect_timeout", ""))
        socket_options = {
            constant: _number(name, options.pop(name)) or 0
            for name, constant in _SOCKET_OPTIONS.items()
            if name in options
        }
        arguments = {
            "user": options.pop("user", None),
            "password": options.pop("password", None),
            "database": options.pop("dbname", None),
            "dsn": "postgresql://?" + urlencode(options),
        } | tls
        addresses = [(host or None, ports[i % len(ports)]) for i, host in enumerate(hosts)]
        return cls(addresses, arguments, {"SO_KEEPALIVE": 1} | socket_options, timeout)


def _tls_arguments(options: dict[str, str]) -> dict[str, Any]:
    if options.get("sslrootcert") == "system":
        del options["sslrootcert"]
        return {"ssl": ssl.create_default_context()}
    for name in ("sslrootcert", "sslcert", "sslkey", "sslcrl"):
        # asyncpg's error would pass for a server that is down, and be retried.
        if name in options and not Path(options[name]).is_file():
            raise InvalidInputError(f"{name} names no certificate or key: {options[name]!r}.")
    return {}


def _url_options(text: str) -> dict[str, str]:
    url = _URL.fullmatch(text)
    if url is None:
        raise InvalidInputError(_MALFORMED)
    hosts, ports = [], []
    for address in url["hosts"].split(","):
        host = _HOST.fullmatch(address)
        if host is None:
            raise InvalidInputError(_MALFORMED)
        hosts.append(unquote(host["ipv6"] or host["name"] or ""))
        ports.append(host["port"] or "")
    options = {"host": ",".join(hosts), "port": ",".join(ports)}
    options |= {name: unquote(url[name]) for name in ("user", "password", "dbname") if url[name]}
    for pair in filter(None, (url["query"] or "").split("&")):
        name, equals, value = pair.partition("=")
        if not equals:
            raise InvalidInputError(_MALFORMED)
        options[unquote(name)] = unquote(value.replace("+", " ") if name == "options" else value)
    return options


def _pair_options(text: str) -> dict[str, str]:
    if not text or _PAIR.sub("", text):
        raise InvalidInputError(_MALFORMED)
    return {
        name: re.sub(r"\\(.)", r"\1", quoted or bare) for name, quoted, bare in _PAIR.findall(text)
    }


def _number(name: str, text: str) -> int | None:
    if text and not text.isdecimal():
        raise InvalidInputError(f"{name} in the connection string must be a whole number.")
    return int(text) if text else None
