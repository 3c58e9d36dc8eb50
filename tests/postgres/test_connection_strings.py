import asyncio
import traceback
import uuid
from urllib.parse import quote, urlsplit

import asyncpg
import pytest

from langgraph_checkpoint_headers import (
    AsyncHeaderSaver,
    HeaderSaver,
    HeaderSaverError,
    InputTypeError,
)
from langgraph_checkpoint_headers.demo.embedded import throwaway_postgres
from tests.support.checkpoints import on
from tests.support.commands import alembic, command

PASSWORD = "p@ss%w/o:r?d #'1"


@pytest.fixture(scope="module")
def server(postgres_version):
    async def prepare():
        connection = await asyncpg.connect(started.url)
        literal = PASSWORD.replace("'", "''")
        await connection.execute(f"CREATE ROLE app LOGIN SUPERUSER PASSWORD '{literal}'")
        await connection.close()

    with throwaway_postgres(postgres_version, fsync="off") as started:
        asyncio.run(prepare())
        yield started


def spelled(server, form):
    escaped = PASSWORD.replace("'", "\\'")
    return form.format(
        at=f"app:{quote(PASSWORD, safe='')}@127.0.0.1:{server.port}/postgres",
        login=f"app:{quote(PASSWORD, safe='')}",
        pairs=f"port={server.port} dbname=postgres user=app password='{escaped}'",
        socket=server.data.parent,
        quoted_socket=quote(str(server.data.parent), safe=""),
        port=server.port,
    )


@pytest.mark.parametrize(
    "form",
    [
        "postgres://{at}",
        "postgresql+asyncpg://{at}",
        " postgresql+psycopg://{at}\n",
        "host=127.0.0.1 {pairs}",
        "host = {socket} {pairs} connect_timeout=5",
        "postgresql://{login}@/postgres?host={socket}&port={port}",
        "postgresql://{login}@{quoted_socket}:{port}/postgres",
        "postgresql://{at}?connect_timeout=5&keepalives=1&keepalives_idle=30&keepalives_count=3",
        "postgresql://{at}?options=-c%20statement_timeout%3D9000&application_name=mine",
        "postgresql://{at}?sslmode=prefer&channel_binding=prefer&gssencmode=disable",
    ],
)
async def test_connection_string_works_in_the_saver_alembic_and_the_command(server, form):
    text, name = spelled(server, form), uuid.uuid4().hex
    runs = (alembic, "upgrade", "head"), (command, "upgrade")
    done = await asyncio.gather(*(asyncio.to_thread(run, text, name, *rest) for run, *rest in runs))
    assert [each.returncode for each in done] == [0, 0]
    async with AsyncHeaderSaver.from_conn_string(text, schema=name) as saver:
        assert await saver.aget_tuple(on()) is None


@pytest.mark.parametrize(
    ("form", "advice"),
    [
        ("postgresql://{at}?sslmode=require", "sslmode=prefer"),
        ("postgresql://{at}?channel_binding=require", "channel_binding=prefer"),
        ("postgresql://{at}?sslmode=always", "sslmode"),
        ("postgresql://{at}?sslmode=verify-full&sslrootcert=/absent.pem", "certificate"),
        ("postgresql://{at}?connect_timeout=soon", "connect_timeout"),
        ("postgresql://{at}?unheard_of=1", "unheard_of"),
        ("postgresql://app:w/o:r?d@127.0.0.1:{port}/postgres", "%2F"),
        ("mysql://{at}", "postgresql://"),
        ("", "postgresql://"),
    ],
)
async def test_unusable_connection_string_says_what_to_change(server, form, advice, caplog):
    with pytest.raises(HeaderSaverError, match=advice) as raised:
        async with AsyncHeaderSaver.from_conn_string(spelled(server, form)):
            pass
    printed = "".join(traceback.format_exception(raised.value))
    assert "w/o:r" not in printed and "w%2Fo" not in printed
    assert "Retrying" not in caplog.text


async def test_pool_options_and_a_password_callable_go_to_asyncpg(server):
    text = f"postgresql://app@127.0.0.1:{server.port}/postgres"
    options = {"password": lambda: PASSWORD, "ssl": False, "min_size": 2, "max_size": 3}
    async with AsyncHeaderSaver.from_conn_string(text, **options) as saver:
        await saver.setup()
        assert await saver.aget_tuple(on()) is None
    with pytest.raises(InputTypeError, match="pipeline"):
        async with AsyncHeaderSaver.from_conn_string(text, pipeline=True):
            pass


def test_no_repr_holds_the_password(url):
    with HeaderSaver.from_conn_string(url, password=urlsplit(url).password) as saver:
        shown = repr([saver, vars(saver), vars(saver.scope.shared), vars(saver.scope.database)])
    assert urlsplit(url).password not in shown


async def test_missing_client_certificate_allows_a_server_without_tls_unless_tls_is_required(
    url, monkeypatch
):
    monkeypatch.setenv("PGSSLCERT", "/absent.crt")
    async with AsyncHeaderSaver.from_conn_string(url) as saver:
        assert await saver.scope.database.fetch_sql("SELECT 1")
    monkeypatch.setenv("PGSSLMODE", "require")
    with pytest.raises(HeaderSaverError, match="sslmode=prefer"):
        async with AsyncHeaderSaver.from_conn_string(url):
            pass
