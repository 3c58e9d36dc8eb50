import ast
import re

import pytest

import langgraph_checkpoint_headers as package
from langgraph_checkpoint_headers import AsyncHeaderSaver
from langgraph_checkpoint_headers.cli.app import app
from tests.support import graphs
from tests.support.commands import ROOT
from tests.support.databases import own_database
from tests.support.official import open_official

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def samples_of(page):
    found = re.findall(r"^( *)```python\n(.*?)```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [re.sub(f"^{indent}", "", code, flags=re.MULTILINE) for indent, code in found]


@pytest.mark.parametrize("page", list(filter(samples_of, PAGES)), ids=lambda page: page.name)
async def test_samples_run(page, url):
    async with (
        own_database(url) as own,
        AsyncHeaderSaver.from_conn_string(own) as saver,
        open_official(own),
    ):
        await saver.setup()
        names = {"url": own, "old_url": own, "saver": saver}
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
