"""The command redact, given its texts as people save them."""

import asyncio
import json

import pytest
from typer.testing import CliRunner

from langgraph_checkpoint_headers.cli import app
from tests.support.checkpoints import on, put, values

TEXTS = "sk-live-0123\r\n\r\ngeheim für alle\r\n"
NOTE = "sk-live-0123 geheim für alle"


@pytest.fixture
async def redact(url, schema, saver):
    await put(saver, on(), {"note": NOTE}, {"title": "only in metadata"})
    arguments = ["redact", "t", "--url", url, "--schema", schema, "--json"]
    return lambda given: asyncio.to_thread(CliRunner().invoke, app, arguments, input=given)


async def test_texts_that_were_saved_on_windows_are_masked(redact, other):
    assert (await redact(TEXTS.encode("utf-8-sig"))).exit_code == 0
    assert await values(other, on()) == {"note": "*" * 12 + " " + "*" * 16}


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
async def test_texts_in_another_encoding_are_refused_by_name(redact, other, encoding):
    done = await redact(TEXTS.encode(encoding))
    assert done.exit_code == 2 and "UTF-8" in done.stderr
    assert await values(other, on()) == {"note": NOTE}


async def test_text_that_is_found_nowhere_is_named_by_its_line_and_not_quoted(redact, other):
    done = await redact("sk-live-0123\n\nsk-live-9999\nlive-0123\nonly in metadata\n")
    assert (done.exit_code, json.loads(done.stdout)["lines_not_found"]) == (1, [3])
    assert "line 3" in done.stderr and "9999" not in done.output
    assert await values(other, on()) == {"note": "************ geheim für alle"}
    again = await redact("sk-live-0123")
    assert (again.exit_code, json.loads(again.stdout)) == (1, {"places": 0, "lines_not_found": [1]})
