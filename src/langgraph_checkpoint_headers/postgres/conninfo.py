"""Connection strings as people write them, turned into what asyncpg takes."""

import configparser
import itertools
import os
import re
import ssl
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlencode

from msgspec import Struct

from ..errors import InputTypeError, InvalidInputError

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
# libpq's options, each with the environment variable that is its default.
_VARIABLES = {
    name: f"PG{name.replace('_', '').upper()}"
    for name in [
        "host",
        "hostaddr",
        "port",
        "user",
        "password",
        "passfile",
        "options",
        "channel_binding",
        "require_auth",
        "requirepeer",
        "requiressl",
        "sslmode",
        "sslnegotiation",
        "sslcert",
        "sslcertmode",
        "sslkey",
        "sslrootcert",
        "sslcrl",
        "sslcrldir",
        "sslsni",
        "ssl_min_protocol_version",
        "ssl_max_protocol_version",
        "gssencmode",
        "gssdelegation",
        "target_session_attrs",
        "load_balance_hosts",
    ]
} | {
    "dbname": "PGDATABASE",
    "application_name": "PGAPPNAME",
    "connect_timeout": "PGCONNECT_TIMEOUT",
}
# asyncpg lacks these. Each is refused, but for the values with which it demands nothing.
_UNSUPPORTED = {
    "gssdelegation": ("0",),
    "gssencmode": ("disable", "prefer"),
    "replication": ("0", "false", "off", "no"),
    "require_auth": (),
    "requirepeer": (),
    "requiressl": ("0",),
    "sslcertmode": ("allow",),
    "sslcrldir": (),
    "sslsni": ("1",),
}
# These change neither the target nor its security. asyncpg would send them as server settings.
_IGNORED = (
    "client_encoding",
    "connection_limit",
    "pgbouncer",
    "pool_timeout",
    "prepared_statement_cache_size",
    "sslcompression",
    "statement_cache_size",
)
_OPTIONAL_TLS = ("allow", "prefer")
_MALFORMED = (
    "The connection string is neither a URL (postgresql://user:password@host:5432/database) nor "
    "key=value pairs. In a URL's password, write / as %2F, ? as %3F, @ as %40 and % as %25."
)


class Target(Struct, frozen=True):
    hosts: list[tuple[str | None, int]]
    arguments: dict[str, Any]
    socket_options: dict[str, int]
    timeout: float | None
    shuffles_hosts: bool
    may_skip_tls: bool
    """Whether to try again without the TLS context in `arguments`, which asyncpg insists on."""

    def __repr__(self) -> str:
        return f"Target({self.hosts})"  # The arguments hold the password.

    @classmethod
    def parse(cls, text: str) -> Target:
        if not isinstance(text, str):
            raise InputTypeError(f"The connection string must be a str, not {type(text).__name__}.")
        text = text.strip()
        is_url = "://" in text.partition("=")[0]
        options = _with_defaults(_url_options(text) if is_url else _pair_options(text))
        for name, harmless in _UNSUPPORTED.items():
            if (value := options.pop(name, "")) and value not in harmless:
                raise InvalidInputError(
                    f"asyncpg cannot honour {name}={value}. Take it out of the connection string, "
                    "the service file or the environment."
                )
        for name in _IGNORED:
            options.pop(name, None)
        if name := options.pop("fallback_application_name", ""):
            options.setdefault("application_name", name)
        tls = _tls_arguments(options)
        hosts = _hosts(options)
        shuffles_hosts = _choice(options, "load_balance_hosts", "disable", "random") == "random"
        if len(hosts) > 1:
            options.setdefault("target_session_attrs", "read-write")
        timeout = _number("connect_timeout", options.pop("connect_timeout", ""))
        socket_options = {
            constant: _number(name, options.pop(name)) or 0
            for name, constant in _SOCKET_OPTIONS.items()
            if name in options
        }
        arguments = {
            "user": options.pop("user", None) or None,
            "password": options.pop("password", None) or None,
            "database": options.pop("dbname", None),
            "dsn": "postgresql://?" + urlencode(options),
        } | tls
        may_skip_tls = bool(tls) and options.get("sslmode", "prefer") in _OPTIONAL_TLS
        socket_options = {"SO_KEEPALIVE": 1} | socket_options
        return cls(hosts, arguments, socket_options, timeout, shuffles_hosts, may_skip_tls)


def _with_defaults(given: dict[str, str]) -> dict[str, str]:
    """As in libpq, the string comes first, then its service, then the environment."""
    if mode := given.pop("ssl", None):
        given.setdefault("sslmode", {"true": "require", "false": "disable"}.get(mode, mode))
    if database := given.pop("database", None):
        given.setdefault("dbname", database)
    service = given.pop("service", os.environ.get("PGSERVICE"))
    environment = {name: os.environ[key] for name, key in _VARIABLES.items() if key in os.environ}
    return environment | ({} if service is None else _service_options(service)) | given


def _service_options(service: str) -> dict[str, str]:
    paths = [os.environ.get("PGSERVICEFILE") or _in_home(".pg_service.conf")]
    if directory := os.environ.get("PGSYSCONFDIR"):
        paths.append(f"{directory}/pg_service.conf")
    for path in paths:
        services = configparser.RawConfigParser(delimiters="=", default_section="")
        try:
            services.read(path, encoding="utf-8")
        except configparser.Error, UnicodeError:  # Its message may quote a password.
            raise InvalidInputError(f"The service file {path!r} is malformed.") from None
        if services.has_section(service):
            return dict(services[service])
    raise InvalidInputError(
        f"The service {service!r} is not defined in {' or '.join(paths)}. Correct `service` or "
        "PGSERVICE, or name the file in PGSERVICEFILE."
    )


def _hosts(options: dict[str, str]) -> list[tuple[str | None, int]]:
    names = options.pop("host", "")
    hosts = names.split(",")
    if addresses := options.pop("hostaddr", ""):
        if names and options.get("sslmode") == "verify-full":
            raise InvalidInputError(
                "asyncpg cannot connect to hostaddr and verify the certificate of host. Give only "
                "host, or use sslmode=verify-ca."
            )
        if names and names.count(",") != addresses.count(","):
            raise InvalidInputError("Give one hostaddr for each host.")
        pairs = itertools.zip_longest(addresses.split(","), hosts, fillvalue="")
        hosts = [address or name for address, name in pairs]
    if "" in hosts and os.environ.get("PGHOST"):  # asyncpg would go there, and libpq would not.
        raise InvalidInputError("A host is empty while PGHOST is set. Name it, or leave it out.")
    ports = [_number("port", port) or 5432 for port in options.pop("port", "").split(",")]
    if len(ports) not in (1, len(hosts)):
        raise InvalidInputError("Give one port, or one for each host.")
    return [(host or None, port) for host, port in zip(hosts, itertools.cycle(ports))]


def _tls_arguments(options: dict[str, str]) -> dict[str, Any]:
    if _choice(options, "channel_binding", "prefer", "disable", "require") == "require":
        # asyncpg has no channel binding. A verified certificate also shuts out an impostor.
        hosts = (options.get("hostaddr") or options.get("host", "")).split(",")
        if options.get("sslmode") == "disable" or any(host[:1] in ("", "/") for host in hosts):
            raise InvalidInputError(
                "channel_binding=require needs TLS, which sslmode=disable and Unix sockets lack."
            )
        options["sslmode"] = "verify-full"
        options["sslrootcert"] = options.get("sslrootcert") or "system"
    uses_system_roots = options.get("sslrootcert") == "system"
    if uses_system_roots:
        del options["sslrootcert"]
        if options.setdefault("sslmode", "verify-full") != "verify-full":
            raise InvalidInputError("sslrootcert=system needs sslmode=verify-full.")
    if options.get("sslmode") == "disable":
        return {}
    # To libpq, a client certificate that does not exist is none. People name one on purpose, so
    # that it does not look in a home directory which it may not read.
    lacks_certificate = bool(options.get("sslcert")) and _is_missing(options["sslcert"])
    if lacks_certificate:
        del options["sslcert"]
        options.pop("sslkey", None)
    for name in ("sslrootcert", "sslcert", "sslkey", "sslcrl"):
        # asyncpg's error would pass for a server that is down, and be retried.
        if options.get(name) and not Path(options[name]).is_file():
            raise InvalidInputError(f"{name} names no certificate or key: {options[name]!r}.")
    if not (uses_system_roots or lacks_certificate):
        return {}
    try:
        return {"ssl": _context(options, uses_system_roots, lacks_certificate)}
    except (OSError, KeyError) as error:
        raise InvalidInputError(f"The ssl options cannot be used: {error!r}.") from None


def _is_missing(path: str) -> bool:
    try:
        Path(path).stat()
    except FileNotFoundError, NotADirectoryError:
        return True
    except OSError as error:
        raise InvalidInputError(f"sslcert cannot be read: {error}.") from None
    return False


def _context(
    options: dict[str, str], uses_system_roots: bool, lacks_certificate: bool
) -> ssl.SSLContext:
    """asyncpg can make neither of these contexts, and applies no option to one that it is given."""

    def file(name: str, default: str) -> str | None:
        path = _in_home(f".postgresql/{default}")
        # Path's own method raises where the home directory may not be read.
        return options.get(name) or (path if os.path.isfile(path) else None)  # noqa: PTH113

    mode = options.get("sslmode", "prefer")
    if mode not in (*_OPTIONAL_TLS, "require", "verify-ca", "verify-full"):
        raise InvalidInputError(f"sslmode cannot be {mode!r}.")
    context = (
        ssl.create_default_context()
        if uses_system_roots
        else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    )
    context.check_hostname = mode == "verify-full"
    if not uses_system_roots:
        if mode not in _OPTIONAL_TLS and (roots := file("sslrootcert", "root.crt")):
            context.load_verify_locations(roots)
        elif mode.startswith("verify"):
            raise InvalidInputError(f"sslmode={mode} needs sslrootcert: a file, or `system`.")
        else:
            context.verify_mode = ssl.CERT_NONE
    context.set_alpn_protocols(["postgresql"])
    if not lacks_certificate and (certificate := file("sslcert", "postgresql.crt")):
        key = file("sslkey", "postgresql.key")
        context.load_cert_chain(certificate, key, lambda: options.get("sslpassword", ""))
    if revoked := file("sslcrl", "root.crl"):
        context.load_verify_locations(revoked)
        context.verify_flags |= ssl.VERIFY_CRL_CHECK_CHAIN
    if lowest := options.get("ssl_min_protocol_version"):
        context.minimum_version = ssl.TLSVersion[lowest.replace(".", "_")]
    if highest := options.get("ssl_max_protocol_version"):
        context.maximum_version = ssl.TLSVersion[highest.replace(".", "_")]
    return context


def _in_home(name: str) -> str:
    # Path's own method raises for a user that has no home, as in many containers.
    return os.path.expanduser(f"~/{name}")  # noqa: PTH111


def _choice(options: dict[str, str], name: str, *values: str) -> str:
    """Take the option out. The first value is the default."""
    if (value := options.pop(name, values[0])) not in values:
        raise InvalidInputError(f"{name} must be one of {', '.join(values)}, not {value!r}.")
    return value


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
    listed = {"host": ",".join(hosts), "port": ",".join(ports)}
    options = {name: value for name, value in listed.items() if value}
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
