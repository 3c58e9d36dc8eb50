"""Connection strings, given to libpq and to the saver alike."""

import os
import shutil
import subprocess

import psycopg
import pytest

from langgraph_checkpoint_headers import AsyncHeaderSaver, HeaderSaverError, InvalidInputError
from langgraph_checkpoint_headers.demo.embedded import server_user, throwaway_postgres
from tests.support.proxy import proxy_to, through

SEEN = """
SELECT current_database()::text, current_user::text, host(inet_server_addr()), ssl, version,
    client_dn, current_setting('application_name'), current_setting('work_mem')
FROM pg_stat_ssl WHERE pid = pg_backend_pid()
"""
AT = "host=localhost port={port} "


@pytest.fixture(scope="module")
def server(postgres_version):
    if not shutil.which("openssl"):
        pytest.skip("needs the openssl command")
    with throwaway_postgres(postgres_version, fsync="off") as server:
        home = server.data.parent
        for name in ("localhost", "client"):
            request = f"req -x509 -newkey rsa:2048 -nodes -subj /CN={name} -keyout {name}.key"
            command = ["openssl", *request.split(), "-out", f"{name}.crt"]
            subprocess.run(command, cwd=home, check=True, capture_output=True)
        if server_user():
            shutil.chown(home / "localhost.key", server_user())
        with psycopg.connect(server.url, autocommit=True) as connection:
            connection.execute("CREATE DATABASE second")
        with (server.data / "postgresql.conf").open("a") as file:
            file.write(
                f"ssl = on\nssl_cert_file = '{home}/localhost.crt'\n"
                f"ssl_key_file = '{home}/localhost.key'\nssl_ca_file = '{home}/client.crt'\n"
            )
        (home / "pg_service.conf").write_text(
            f"# Comment\n[app]\nhost=localhost\nport={server.port}\ndbname=second\n"
            "application_name=100%\noptions=-c work_mem=7MB\n"
        )
        server.stop()
        server.start()
        yield server


@pytest.fixture
def prepare(server, monkeypatch, tmp_path):
    """Splits a case into its environment, which it sets, and its connection string."""
    for name in [name for name in os.environ if name.startswith("PG")]:
        monkeypatch.delenv(name)
    home = server.data.parent
    defaults = {"PGUSER": "postgres", "PGPASSWORD": server.password, "HOME": str(tmp_path)}
    defaults |= {
        "PGSERVICEFILE": f"{home}/pg_service.conf",
        "SSL_CERT_FILE": f"{home}/localhost.crt",
    }

    def prepare(case):
        *settings, text = case.format(port=server.port, home=home).split("; ")
        for name, value in (defaults | dict(each.split("=", 1) for each in settings)).items():
            monkeypatch.setenv(name, value)
        return text

    return prepare


def by_libpq(text):
    with psycopg.connect(text) as connection:
        return connection.execute(SEEN).fetchone()


async def by_saver(text):
    async with AsyncHeaderSaver.from_conn_string(text, retry_deadline=10) as saver:
        return tuple((await saver.scope.database.fetch_sql(SEEN))[0])


@pytest.mark.parametrize(
    "case",
    [
        "service=app",
        "service=app dbname=postgres",
        "postgresql://?service=app",
        "PGSERVICE=app; PGDATABASE=postgres; PGPORT=1; postgresql://",
        "PGSERVICEFILE=/dev/null; PGSYSCONFDIR={home}; service=app",
        "PGHOST=localhost; PGPORT={port}; PGDATABASE=second; postgresql://",
        "PGHOSTADDR=127.0.0.1; host={home} port={port}",
        "host=localhost hostaddr=127.0.0.1 port={port}",
        "host=localhost,localhost hostaddr=127.0.0.1, port=1,{port}",
        "PGOPTIONS=-c work_mem=9MB; PGAPPNAME=mine; " + AT + "fallback_application_name=other",
        "PGOPTIONS=-c work_mem=9MB; PGAPPNAME=mine; " + AT + "options='' application_name=given",
        "PGDATABASE=second; " + AT + "dbname=''",
        "PGSSLMODE=disable; " + AT,
        "PGSSLMODE=disable; " + AT + "sslmode=require ssl_max_protocol_version=TLSv1.2",
        "PGSSLROOTCERT=system; " + AT,
        AT + "sslrootcert=system sslcert={home}/client.crt sslkey={home}/client.key",
        AT + "sslrootcert=system ssl_max_protocol_version=TLSv1.2",
        "PGSSLCERT=/absent.crt; " + AT,
        "PGSSLCERT=/absent.crt; PGSSLKEY=/absent.key; " + AT + "sslmode=require",
        "PGSSLCERT=/absent.crt; " + AT + "sslmode=verify-full sslrootcert={home}/localhost.crt",
        "PGSSLCERT=/absent.crt; " + AT + "sslrootcert=system",
        "PGSSLCERT={home}/client.crt; PGSSLKEY={home}/client.key; " + AT + "sslcert=/absent.crt",
        "PGCHANNELBINDING=require; " + AT,
        "postgresql://localhost:{port}/second?sslmode=require&channel_binding=require",
        "SSL_CERT_FILE=/dev/null; "
        + AT
        + "channel_binding=require sslrootcert={home}/localhost.crt",
    ],
)
async def test_saver_arrives_where_and_as_libpq_does(prepare, case):
    text = prepare(case)
    assert await by_saver(text) == by_libpq(text)


@pytest.mark.parametrize(
    ("case", "named"),
    [
        (AT + "service=ap", "service 'ap'"),
        ("PGSERVICE=ap; " + AT, "service 'ap'"),
        ("PGCHANNELBINDING=require; " + AT + "sslmode=disable", "channel_binding"),
        ("PGCHANNELBINDING=require; host={home} port={port}", "channel_binding"),
        (AT + "channel_binding=required", "channel_binding"),
        (AT + "sslrootcert=system sslmode=require", "sslrootcert"),
        ("host=127.0.0.1 port={port} sslrootcert=system", "certificate"),
        ("host=localhost hostaddr=127.0.0.1,127.0.0.1 port={port}", "hostaddr"),
        ("PGSSLCERT=/absent.crt; " + AT + "sslmode=verify-ca", "sslrootcert"),
        ("PGSSLCERT=/absent.crt; " + AT + "sslmode=requier", "sslmode"),
        (
            "PGSSLCERT=/absent.crt; " + AT + "sslmode=require sslrootcert={home}/client.crt",
            "certificate",
        ),
        (
            "PGSSLCERT=/absent.crt; host=127.0.0.1 port={port} sslmode=verify-full "
            "sslrootcert={home}/localhost.crt",
            "certificate",
        ),
        ("PGGSSENCMODE=require; " + AT, "gssencmode"),
        ("PGREQUIREAUTH=md5; " + AT, "require_auth"),
        ("PGREQUIREPEER=absent; host={home} port={port}", "requirepeer"),
        ("PGSSLCERTMODE=require; " + AT, "sslcertmode"),
    ],
)
async def test_what_libpq_refuses_is_refused_at_once_and_by_name(prepare, case, named, caplog):
    text = prepare(case)
    with pytest.raises(psycopg.Error):
        by_libpq(text)
    with pytest.raises(HeaderSaverError, match=named):
        await by_saver(text)
    assert "Retrying" not in caplog.text


@pytest.mark.parametrize(
    ("case", "named"),
    [
        (AT + "hostaddr=127.0.0.1 sslrootcert=system", "hostaddr"),
        (AT + "sslsni=0", "sslsni"),
        ("PGREQUIREAUTH=scram-sha-256; " + AT, "require_auth"),
    ],
)
async def test_what_only_libpq_can_honour_is_refused_by_name(prepare, case, named):
    text = prepare(case)
    assert by_libpq(text)
    with pytest.raises(InvalidInputError, match=named):
        await by_saver(text)


async def test_channel_binding_stands_for_a_verified_certificate(prepare):
    text = prepare("SSL_CERT_FILE=/dev/null; " + AT + "sslmode=require channel_binding=require")
    with pytest.raises(HeaderSaverError, match="certificate verify failed"):
        await by_saver(text)


async def test_load_is_balanced_over_the_hosts(url):
    async with proxy_to(url) as first, proxy_to(url) as second:
        both = through(url, first.port, second.port) + "?load_balance_hosts=random"
        async with AsyncHeaderSaver.from_conn_string(both, min_size=25):
            assert first.connections and second.connections
