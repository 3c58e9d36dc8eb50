import ast
import re
import secrets
from urllib.parse import urlsplit

import asyncpg
import pytest

import langgraph_checkpoint_headers as package
from langgraph_checkpoint_headers import AsyncHeaderSaver
from langgraph_checkpoint_headers.cli.app import app
from tests.support import graphs
from tests.support.commands import ROOT
from tests.support.official import open_official

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def samples_of(page):
    found = re.findall(r"^( *)```python\n(.*?)```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [re.sub(f"^{indent}", "", code, flags=re.MULTILINE) for indent, code in found]


@pytest.fixture
async def own_database(url):
    """The samples use the default schema."""
    name = f"docs_{secrets.token_hex(4)}"
    connection = await asyncpg.connect(url)
    await connection.execute(f"CREATE DATABASE {name}")
    yield urlsplit(url)._replace(path=name).geturl()
    await connection.execute(f"DROP DATABASE {name} WITH (FORCE)")
    await connection.close()


@pytest.mark.parametrize("page", list(filter(samples_of, PAGES)), ids=lambda page: page.name)
async def test_samples_run(page, own_database):
    async with (
        AsyncHeaderSaver.from_conn_string(own_database) as saver,
        open_official(own_database),
    ):
        await saver.setup()
        names = {"url": own_database, "old_url": own_database, "saver": saver}
        names |= {"builder": graphs.echo(None).builder, "OLD_KEY": b"o" * 32, "NEW_KEY": b"n" * 32}
        for sample in samples_of(page):
            code = compile(sample, str(page), "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            if running := eval(code, names):
                await running


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"]\(([^)#:]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            assert f"# {anchor.replace('-', ' ')}\n" in target.read_text().lower().replace("-", " ")


def test_every_export_and_command_is_documented():
    api, commands = ((ROOT / "docs" / name).read_text() for name in ("api.md", "command-line.md"))
    assert [name for name in package.__all__ if name not in api] == []
    names = [each.name or each.callback.__name__ for each in app.registered_commands]
    assert [name for name in names if f"`{name}" not in commands] == []
