"""A throwaway PostgreSQL for demos and tests. It needs the `embedded` extra."""

import asyncio
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import filelock
import platformdirs
import rattler
from rattler.exceptions import SolverError

from ..errors import HeaderSaverError

DEFAULT_VERSION = 18
_NAME = "langgraph-checkpoint-headers"
# PostgreSQL will not run as root.
_UNPRIVILEGED_USER = "nobody"


class EmbeddedPostgres:
    """A cluster in `directory`, on a free port of the loopback address."""

    def __init__(self, directory: Path, binaries: Path, **settings: object) -> None:
        self.binaries = binaries
        self.port = free_port()
        self.password = secrets.token_hex(16)
        self.data = directory / "data"
        self._directory = directory
        password_file = directory / "password"
        password_file.write_text(self.password)
        if user := server_user():
            shutil.chown(directory, user)
            shutil.chown(password_file, user)
        self.run(
            "initdb", "--pgdata", self.data, "--username=postgres", f"--pwfile={password_file}",
            "--auth=scram-sha-256", "--encoding=UTF8", "--locale=C", "--no-sync",
        )  # fmt: skip
        settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": directory,
        } | settings
        with (self.data / "postgresql.conf").open("a") as file:
            file.writelines(f"{name} = '{value}'\n" for name, value in settings.items())

    @property
    def url(self) -> str:
        return f"postgresql://postgres:{self.password}@127.0.0.1:{self.port}/postgres"

    def start(self) -> None:
        self.run("pg_ctl", "start", "--wait", "--pgdata", self.data, "--log", self.data / "log")

    def stop(self, mode: str = "fast") -> None:
        self.run("pg_ctl", "stop", "--wait", "--pgdata", self.data, f"--mode={mode}")

    def run(self, program: str, *arguments: str | Path) -> None:
        done = subprocess.run(
            [self.binaries / program, *arguments],
            user=server_user(),
            cwd=self._directory,
            capture_output=True,
            text=True,
        )
        if done.returncode:
            log = self.data / "log"
            details = done.stderr + (log.read_text()[-2_000:] if log.exists() else "")
            raise HeaderSaverError(f"The embedded PostgreSQL's {program} failed: {details}")


@contextmanager
def throwaway_postgres(
    version: int = DEFAULT_VERSION, **settings: object
) -> Generator[EmbeddedPostgres]:
    """Run a server for the length of the block, then delete it with all its data."""
    with tempfile.TemporaryDirectory(prefix="checkpoint-headers-") as directory:
        server = EmbeddedPostgres(Path(directory), install(version), **settings)
        server.start()
        try:
            yield server
        finally:
            if (server.data / "postmaster.pid").exists():
                server.stop("immediate")


def install(version: int = DEFAULT_VERSION) -> Path:
    """Put conda-forge's PostgreSQL and pgvector in the cache, once, and return their `bin`."""
    if sys.platform == "win32":
        raise HeaderSaverError(
            "The embedded PostgreSQL runs on Linux and macOS, and not on Windows. Use WSL, or give "
            "the URL of a PostgreSQL server of your own."
        )
    # Root's own cache is closed to the user that the server runs as.
    cache = (platformdirs.site_cache_path if server_user() else platformdirs.user_cache_path)(_NAME)
    prefix = cache / f"postgresql-{version}-pgvector"
    cache.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(cache / "lock"):
        if not (prefix / "installed").exists():
            with ThreadPoolExecutor() as thread:  # The caller may be inside an event loop.
                thread.submit(asyncio.run, _download(version, prefix)).result()
            (prefix / "installed").touch()
    return prefix / "bin"


async def _download(version: int, prefix: Path) -> None:
    try:
        packages = await rattler.solve(
            ["conda-forge"],
            [f"postgresql {version}.*", "pgvector"],
            virtual_packages=rattler.VirtualPackage.detect(),
        )
    except SolverError as error:
        raise HeaderSaverError(
            f"The embedded PostgreSQL cannot run here: conda-forge has no build of version "
            f"{version} with pgvector for this machine. Give the URL of a server of your own."
        ) from error
    await rattler.install(packages, prefix, show_progress=False, execute_link_scripts=False)


def server_user() -> str | None:
    return _UNPRIVILEGED_USER if os.geteuid() == 0 else None


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port: int = listener.getsockname()[1]
    return port
