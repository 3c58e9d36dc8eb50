import json
import shutil
import subprocess
import sys

import pytest
from uv import find_uv_bin

from tests.support.commands import ROOT


@pytest.mark.timeout(900)
def test_wheel_built_from_the_sdist_migrates_and_runs_the_demo(url, empty_schema, tmp_path):
    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    uv, program = find_uv_bin(), tmp_path / ".venv/bin/checkpoint-headers"
    run(uv, "build", "--out-dir", "dist", ROOT)
    [wheel] = (tmp_path / "dist").glob("*.whl")
    run(uv, "venv", "--python", sys.executable, ".venv")
    install = [uv, "pip", "install", "--python", ".venv/bin/python"]

    run(*install, wheel)
    upgraded = run(program, "upgrade", "--json", "--url", url, "--schema", empty_schema)
    assert json.loads(upgraded)["before"] is None
    assert list(tmp_path.glob(".venv/lib/*/site-packages/langgraph_checkpoint_headers/py.typed"))
    assert "[demo]" in subprocess.run([program, "demo"], capture_output=True, text=True).stderr

    run(*install, f"{wheel}[demo]")
    assert json.loads(run(program, "demo", "--turns", "5", "--json"))["messages"] == 20
    shutil.rmtree(tmp_path / ".venv")
