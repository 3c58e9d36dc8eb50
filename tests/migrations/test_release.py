import json
import os
import shutil
import subprocess
import sys
from datetime import timedelta

import asyncpg
import pytest
from uv import find_uv_bin

from langgraph_checkpoint_headers import AsyncHeaderSaver
from langgraph_checkpoint_headers.demo.embedded import throwaway_postgres
from langgraph_checkpoint_headers.migrations.scripts import History
from tests.released import RELEASED, SCHEMA, read_everything, statements_of, unpacked
from tests.support import graphs
from tests.support.applications import Project
from tests.support.checkpoints import encrypting
from tests.support.commands import ROOT, from_manual
from tests.support.databases import own_database, psql


@pytest.fixture(scope="module")
def install(tmp_path_factory):
    """Installs the wheel that is built from the sdist, and returns the folder of its programs."""
    folder, uv = tmp_path_factory.mktemp("wheel"), find_uv_bin()
    run(uv, "build", "--out-dir", folder, ROOT)
    [wheel] = folder.glob("*.whl")

    def install(extras=""):
        venv = tmp_path_factory.mktemp("venv", numbered=True)
        run(uv, "venv", "--python", sys.executable, venv)
        run(uv, "pip", "install", "--python", venv / "bin/python", f"{wheel}{extras}")
        made.append(venv)
        return venv / "bin"

    made = []
    yield install
    for venv in made:
        shutil.rmtree(venv)


@pytest.fixture(autouse=True)
def _only_what_is_installed(monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.timeout(900)
def test_wheel_migrates_with_no_extra_and_names_the_demos(url, empty_schema, install):
    programs = install()
    program = programs / "checkpoint-headers"
    upgraded = run(program, "upgrade", "--json", "--url", url, "--schema", empty_schema)
    assert json.loads(upgraded)["before"] is None
    assert list(programs.parent.glob("lib/*/site-packages/langgraph_checkpoint_headers/py.typed"))
    assert "[demo]" in subprocess.run([program, "demo"], capture_output=True, text=True).stderr


APPLICATION = """
import sys
from langgraph.graph import START, MessagesState, StateGraph
from langgraph_checkpoint_headers import HeaderSaver

saver = HeaderSaver(sys.argv[1])
builder = StateGraph(MessagesState).add_node("reply", lambda _: {"messages": "Hello"})
graph = builder.add_edge(START, "reply").compile(checkpointer=saver)
if sys.argv[2] == "delete":
    saver.delete_thread("chat-1")
else:
    saver.maintain()
    state = graph.invoke({"messages": sys.argv[2]}, {"configurable": {"thread_id": "chat-1"}})
    print(*(message.text for message in state["messages"]))
"""


@pytest.mark.timeout(900)
def test_application_on_the_wheel_deploys_and_restores_as_the_manual_says(install, tmp_path):
    programs = install("[demo]")
    demo = run(programs / "checkpoint-headers", "demo", "--turns", "5", "--json")
    assert json.loads(demo)["messages"] == 20

    with throwaway_postgres(fsync="off") as server:
        variables = {
            "PATH": os.pathsep.join(map(str, (programs, server.binaries, os.defpath))),
            "DATABASE_URL": server.url,
            "BACKUP_URL": server.url.removesuffix("postgres") + "last_night",
        }

        def follow(page, title):
            run("sh", "-ec", from_manual(page, title), cwd=tmp_path, env=variables)

        def use(text):
            as_app = f"postgresql://agent_app:secret@127.0.0.1:{server.port}/postgres"
            return run(programs / "python", "-c", APPLICATION, as_app, text, cwd=tmp_path)

        psql(server.url, "CREATE ROLE agent_app LOGIN PASSWORD 'secret'")
        psql(server.url, "ALTER DEFAULT PRIVILEGES REVOKE ALL ON FUNCTIONS FROM PUBLIC")
        project = Project(tmp_path, server.url, "asyncpg", programs / "python")
        project.alembic("revision", "-m", "Store checkpoints")
        [revision] = tmp_path.glob("history/versions/*.py")
        heading = revision.read_text().partition("def upgrade")[0]
        revision.write_text(heading + from_manual("deploying.md", "revision"))
        project.alembic("upgrade", "head")
        follow("deploying.md", "grant")
        use("Before")
        follow("backups.md", "back up")
        use("delete")
        follow("backups.md", "restore")
        assert use("After") == "Before Hello After Hello\n"


@pytest.mark.parametrize("revision", RELEASED)
def test_released_revision_emits_the_statements_that_it_was_released_with(revision):
    assert statements_of(revision) == json.loads(unpacked(revision, "statements.json"))


def test_every_revision_but_the_newest_has_its_fixtures():
    assert RELEASED in (History().revisions, History().revisions[:-1])


@pytest.mark.parametrize("revision", RELEASED)
async def test_what_a_release_stored_upgrades_reads_and_goes_on(url, revision):
    async with (
        own_database(url) as restored,
        AsyncHeaderSaver.from_conn_string(restored, schema=SCHEMA) as saver,
        AsyncHeaderSaver.from_conn_string(restored, schema=SCHEMA, serde=encrypting()) as encrypted,
    ):
        connection = await asyncpg.connect(restored)
        await connection.execute(unpacked(revision, "sql"))
        await connection.close()
        await saver.setup()
        savers = saver, encrypted.for_tenant("encrypted")
        assert await read_everything(*savers) == json.loads(unpacked(revision, "json"))

        await saver.amaintain(ttl=timedelta(days=36_500))
        await saver.aprune(["deltas"])
        for name in ("deltas", "hidden ancestors"):
            final = await graphs.turns(graphs.echo(saver, graphs.TwoDeltas), 1, graphs.thread(name))
            assert (len(final["log"]), final["rare"]) == (18, ["once"])
