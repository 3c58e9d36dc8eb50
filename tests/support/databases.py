import copy
import secrets
import subprocess
from contextlib import asynccontextmanager, contextmanager
from urllib.parse import urlsplit

import asyncpg

from langgraph_checkpoint_headers.demo.embedded import free_port, install


@asynccontextmanager
async def own_database(url, options=""):
    """For what cannot be given a schema of its own."""
    name = f"test_{secrets.token_hex(6)}"
    connection = await asyncpg.connect(url)
    await connection.execute(f"CREATE DATABASE {name} {options}")
    try:
        yield urlsplit(url)._replace(path=name).geturl()
    finally:
        await connection.execute(f"DROP DATABASE {name} WITH (FORCE)")
        await connection.close()


def psql(url, script):
    program = [install() / "psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", url]
    done = subprocess.run(program, input=script, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@contextmanager
def standby_of(primary):
    standby = copy.copy(primary)
    standby.data, standby.port = primary.data.with_name("standby"), free_port()
    options = ["--dbname", primary.url, "--write-recovery-conf", "--checkpoint=fast", "--no-sync"]
    primary.run("pg_basebackup", "--pgdata", standby.data, *options)
    with (standby.data / "postgresql.conf").open("a") as file:
        file.write(f"port = {standby.port}\n")
    standby.start()
    try:
        yield standby
    finally:
        standby.stop("immediate")
