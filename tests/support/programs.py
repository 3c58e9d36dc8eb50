"""Python programs in processes of their own, forked from one that has made the slow imports.

A test of what a program imports, or of how the interpreter exits, needs `subprocess` instead.
"""

import gc
import importlib.util
import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

_PACKAGE = "langgraph_checkpoint_headers"
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    [
        __name__,
        "alembic.config",
        "langgraph.checkpoint.postgres.aio",
        "langgraph_checkpoint_headers.cli",
        "langgraph_checkpoint_headers.migrations.environment",
        "tests.support.graphs",
        "pytest",  # Each new process imports the main module again.
    ]
)


def run_python(arguments, cwd, release=None, **variables):
    """As `subprocess.run` of `python -m` or `python -c`, with the output captured as text.

    `release` is a folder with an earlier `src` and `tests`, which then stand in for today's.
    """
    with tempfile.TemporaryDirectory() as folder:
        outputs = Path(folder, "stdout"), Path(folder, "stderr")
        given = arguments, cwd, release, os.environ | variables, outputs
        process = PROCESSES.Process(target=_run_as_main, args=given)
        process.start()
        try:
            process.join()
        except BaseException:  # Such as the test's timeout.
            process.kill()
            raise
        printed = (path.read_text() for path in outputs)
        return subprocess.CompletedProcess(arguments, process.exitcode, *printed)


def _run_as_main(arguments, cwd, release, environment, outputs):
    gc.freeze()  # A collection would copy every page that the fork shares.
    for descriptor, path in enumerate(outputs, start=1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), descriptor)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(cwd)
    sys.path.insert(0, str(cwd))
    if release:
        _go_back_to(release)
    option, program, *sys.argv[1:] = map(str, arguments)
    if option == "-m":
        runpy.run_module(program, run_name="__main__", alter_sys=True)
    else:
        exec(program, {"__name__": "__main__"})


def _go_back_to(release):
    for name in [*sys.modules]:
        if name.partition(".")[0] in (_PACKAGE, "tests"):
            del sys.modules[name]
    sys.path[:0] = f"{release}/src", release
    for name in (_PACKAGE, "tests.support.graphs"):
        assert importlib.util.find_spec(name).origin.startswith(release)
