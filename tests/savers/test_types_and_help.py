import inspect
import re
import subprocess
import sys

import langgraph_checkpoint_headers as package
from langgraph_checkpoint_headers import AsyncHeaderSaver, HeaderSaver
from tests.support.commands import ROOT

PROGRAM = """
from langgraph_checkpoint_headers import AsyncHeaderSaver, HeaderSaver, Removed

async def use(url: str) -> Removed:
    async with AsyncHeaderSaver.from_conn_string(url, on_conflict="fork", max_size=3) as saver:
        await saver.aprune(["t"], strategy="keep_lastest")  # wrong
    async with AsyncHeaderSaver.from_conn_string(url, on_conflit="fork"):  # wrong
        pass
    with HeaderSaver.from_conn_string(url, on_conflit="fork"):  # wrong
        pass
    HeaderSaver(url, on_conflict="forks")  # wrong
    sync = HeaderSaver(url, schema="mine")
    sync.prune(["t"], strategy="keep_lastest")  # wrong
    return sync.prune(["t"], keep=2)
"""


def test_type_checker_finds_the_mistakes_in_a_program_and_nothing_else(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    # `make lint` has left the libraries' types there, which take ten seconds to read anew.
    cache = f"--cache-dir={ROOT / '.mypy_cache'}"
    checking = [sys.executable, "-m", "mypy", "--strict", cache, "program.py"]
    report = subprocess.run(checking, cwd=tmp_path, capture_output=True, text=True).stdout
    wrong = [number for number, line in enumerate(PROGRAM.splitlines(), 1) if "# wrong" in line]
    assert list(map(int, re.findall(r"program.py:(\d+): error", report))) == wrong, report


def test_every_public_name_and_method_has_a_docstring_of_its_own():
    exported = {name: getattr(package, name) for name in package.__all__}
    for saver in (AsyncHeaderSaver, HeaderSaver):
        for name, method in inspect.getmembers(saver, inspect.isroutine):
            if name[0] != "_" and method.__module__.startswith(package.__name__):
                exported[f"{saver.__name__}.{name}"] = method
    assert "HeaderSaver.prune" in exported
    assert [name for name, each in exported.items() if not each.__doc__] == []
