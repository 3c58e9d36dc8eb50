"""Runs LangGraph's own graph tests on both savers, and fails if only the official one passes any.

Arguments go to pytest.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path
from xml.etree import ElementTree

import psycopg
from langgraph.checkpoint.postgres import PostgresSaver

from langgraph_checkpoint_headers import HeaderSaver
from langgraph_checkpoint_headers.demo.embedded import throwaway_postgres


def unpack_tests(directory):
    release = version("langgraph")
    download = ["download", "-q", "--no-deps", "--no-binary=langgraph", f"langgraph=={release}"]
    subprocess.run([sys.executable, "-m", "pip", *download], cwd=directory, check=True)
    shutil.unpack_archive(directory / f"langgraph-{release}.tar.gz", directory, filter="data")
    tests = (directory / f"langgraph-{release}" / "tests").rename(directory / "tests")
    with (tests / "conftest.py").open("a") as conftest:
        conftest.write(Path(__file__).with_name("fixtures.py").read_text())


def migrate_template(server):
    with psycopg.connect(server, autocommit=True) as connection:
        connection.execute("CREATE DATABASE migrated")
    for kind in (HeaderSaver, PostgresSaver):
        with kind.from_conn_string(f"{server.rpartition('/')[0]}/migrated") as saver:
            saver.setup()


def passed_cases(report, saver):
    return {
        f"{case.get('classname')}::{case.get('name').replace(saver, 'SAVER')}"
        for case in ElementTree.parse(report).iter("testcase")
        if saver in case.get("name").partition("[")[2] and len(case) == 0
    }


def main():
    with tempfile.TemporaryDirectory() as name, throwaway_postgres(fsync="off") as server:
        directory = Path(name)
        unpack_tests(directory)
        migrate_template(server.url)
        options = ["-q", "-p", "no:asyncio", "--timeout=120", "--junitxml=report.xml"]
        options.append("--continue-on-collection-errors")  # One file needs unreleased code.
        subprocess.run(
            [sys.executable, "-m", "pytest", *options, *(sys.argv[1:] or ["tests"])],
            cwd=directory,
            env=os.environ | {"NO_DOCKER": "true", "UPSTREAM_SERVER": server.url},
        )
        ours, theirs = (passed_cases(directory / "report.xml", s) for s in ("headers", "official"))
    print(f"Passed on this saver: {len(ours)}. On the official saver: {len(theirs)}.")
    for case in sorted(theirs - ours):
        print("Passed only on the official saver:", case)
    return not theirs or bool(theirs - ours)


if __name__ == "__main__":
    sys.exit(main())
