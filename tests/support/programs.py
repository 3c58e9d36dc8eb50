"""Python programs in processes of their own, forked from one that has made the slow imports.

A test of what a program imports, or of how the interpreter exits, needs `subprocess` instead.
"""

import gc
import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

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


def run_module(module, arguments, cwd, **variables):
    """As `subprocess.run` of `python -m module`, with the output captured as text."""
    with tempfile.TemporaryDirectory() as folder:
        outputs = Path(folder, "stdout"), Path(folder, "stderr")
        given = module, arguments, cwd, os.environ | variables, outputs
        process = PROCESSES.Process(target=_run_as_main, args=given)
        process.start()
        try:
            process.join()
        except BaseException:  # Such as the test's timeout.
            process.kill()
            raise
        printed = (path.read_text() for path in outputs)
        return subprocess.CompletedProcess([module, *arguments], process.exitcode, *printed)


def _run_as_main(module, arguments, cwd, environment, outputs):
    gc.freeze()  # A collection would copy every page that the fork shares.
    for descriptor, path in enumerate(outputs, start=1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), descriptor)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(cwd)
    sys.path.insert(0, str(cwd))
    sys.argv[1:] = map(os.fspath, arguments)
    runpy.run_module(module, run_name="__main__", alter_sys=True)
