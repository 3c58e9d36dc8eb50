import secrets
import subprocess
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

import asyncpg

from langgraph_checkpoint_headers.demo.embedded import install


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
