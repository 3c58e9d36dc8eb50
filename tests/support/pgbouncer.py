"""PgBouncer in transaction mode, with its default settings otherwise."""

import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from langgraph_checkpoint_headers.demo.embedded import free_port, server_user
from tests.support.proxy import through


@contextmanager
def pgbouncer_to(url, program):
    server, port = urlsplit(url), free_port()
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        directory.chmod(0o755)
        password = unquote(server.password or "")
        (directory / "users").write_text(f'"{server.username}" "{password}"\n')
        (directory / "pgbouncer.ini").write_text(
            f"[databases]\n* = host={server.hostname} port={server.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = scram-sha-256\nauth_file = {directory / 'users'}\n"
            "pool_mode = transaction\nserver_round_robin = 1\n"
        )
        user = ["-u", server_user()] if server_user() else []
        with subprocess.Popen([program, "-q", *user, directory / "pgbouncer.ini"]) as process:
            try:
                _wait_for(port, process)
                yield through(url, port)
            finally:
                process.kill()


def _wait_for(port, process):
    while process.poll() is None:
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.02)
    raise RuntimeError("PgBouncer did not start.")
