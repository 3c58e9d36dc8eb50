"""Reads the source, since not every statement is run by a quick test."""

import ast
import re
from collections import defaultdict

import pytest

from langgraph_checkpoint_headers.postgres import tables
from langgraph_checkpoint_headers.postgres.arguments import WriteArguments
from langgraph_checkpoint_headers.postgres.statements import FOLDER, statement, text_of
from langgraph_checkpoint_headers.threads.locking import _FORESEEN

PACKAGE = FOLDER.parents[1]
NAMES = {
    n for path in FOLDER.glob("*.sql") for n in re.findall(r"-- name: (\w+)", path.read_text())
}
OF_THREAD = {"thread_key", "partition_key"}
# The functions that run a statement, and the arguments that each adds to those of its caller.
RUNNERS = {
    "fetch": set(),
    "fetch_patiently": set(),
    "_run_checked": set(),
    "look": {"limit"},
    "_ask": OF_THREAD,
}
LOCKED = re.compile(r"(locked|original|duplicate)\.fetch$")


def names_taken(name):
    parts = {}
    while True:
        try:
            return set(statement(name, **parts).names)
        except KeyError as missing:
            parts[missing.args[0]] = ""


def callee(node):
    return ast.unparse(node.func).rpartition(".")[2] if isinstance(node, ast.Call) else None


class Module:
    def __init__(self, path):
        self.path = path
        self.nodes = list(ast.walk(ast.parse(path.read_text())))
        self.values = defaultdict(list)
        for node in self.nodes:
            match node:
                case ast.Assign([target], value) | ast.AnnAssign(target, _, value):
                    self.values[ast.unparse(target)].append(value)
                case ast.FunctionDef(name, body=[*_, ast.Return(value)]):
                    self.values[name].append(value)

    def statements(self, node):
        """The statements that an expression may name."""
        match node:
            case ast.Constant(name):
                return [name]
            case ast.IfExp(_, one, other):
                return self.statements(one) + self.statements(other)
            case ast.JoinedStr([ast.Constant(prefix), _]):
                return [prefix + table for table in tables.PARTITIONED]
        # A variable may hold any name that the module has, and does not run or look up directly.
        direct = [n.args[0] for n in self.nodes if callee(n) in RUNNERS and n.args]
        direct += [n.slice for n in self.nodes if isinstance(n, ast.Subscript)]
        constants = (n.value for n in self.nodes if isinstance(n, ast.Constant) and n not in direct)
        return [name for name in constants if name in NAMES and "_" in name] or [ast.unparse(node)]

    def keys(self, node):
        """Of a dict that is passed with `**`. It must be written out in the same module."""
        if callee(node) == "asdict":
            return set(WriteArguments.__struct_fields__)
        if isinstance(node, ast.Dict):
            pairs = zip(node.keys, node.values, strict=True)
            return set().union(*({key.value} if key else self.keys(each) for key, each in pairs))
        return self.keys(self.values[callee(node) or ast.unparse(node)][0])

    def keywords(self, call):
        return set().union(*({k.arg} if k.arg else self.keys(k.value) for k in call.keywords))

    def calls(self):
        """Each call's line, what names its statement, and the names that it passes."""
        # These only hand on what their callers give.
        handing_on = {
            inner
            for node in self.nodes
            if isinstance(node, ast.AsyncFunctionDef) and node.name in RUNNERS and node.args.kwarg
            for inner in ast.walk(node)
            if isinstance(inner, ast.Call) and any(k.arg is None for k in inner.keywords)
        }
        for call in (node for node in self.nodes if callee(node) and node not in handing_on):
            name, function = callee(call), ast.unparse(call.func)
            if name == "bind" and isinstance(call.func.value, ast.Call):
                yield call.lineno, call.func.value.args[0], self.keywords(call)
            elif function == "together.send":
                yield call.lineno, call.args[1].args[0], {"tenant", "calls"}
            elif name in RUNNERS and not re.search(r"connection\.fetch|self\._ask", function):
                is_own = function == "self.fetch" and self.path.name == "locking.py"
                added = OF_THREAD if is_own or LOCKED.search(function) else RUNNERS[name]
                by_place = {"by place"} if call.args[1:] and name != "_ask" else set()
                given = self.keywords(call) - {"allowance"}
                yield call.lineno, call.args[0], given | added | by_place


@pytest.fixture(scope="module")
def modules():
    return [Module(path) for path in PACKAGE.rglob("*.py")]


def test_each_call_passes_exactly_the_arguments_that_its_statement_takes(modules):
    calls = [
        (f"{module.path.name}:{line}", name, given)
        for module in modules
        for line, naming, given in module.calls()
        for name in module.statements(naming)
    ]
    assert len(calls) > 100
    assert [call for call in calls if call[1] not in NAMES] == []
    assert [
        (*call, names_taken(call[1])) for call in calls if call[2] != names_taken(call[1])
    ] == []


def test_each_script_is_given_its_parts_and_takes_no_arguments(modules):
    calls = [n for module in modules for n in module.nodes if callee(n) == "text_of"]
    assert calls
    for call in calls:
        name, parts = call.args[0].value, {k.arg: f"<{k.arg}>" for k in call.keywords}
        text = text_of(name, **parts)
        assert all(part in text for part in parts.values()) and not names_taken(name), name


def test_dry_run_takes_the_arguments_of_the_statement_that_it_stands_for():
    for real, dry in _FORESEEN.items():
        assert names_taken(dry or real) == names_taken(real)


def test_schema_name_is_never_taken_for_a_part_or_an_argument():
    found = statement("free_claim", "$claim {saver}")
    assert found.text.count("$claim {saver}") == 2
    assert found.bind(claim=2, expects_calls=3, thread_key=1)[1:] == (1, 2, 3)


def test_no_statement_takes_an_argument_by_its_place():
    texts = {path.name: path.read_text() for path in FOLDER.glob("*.sql")}
    assert [name for name, text in texts.items() if re.search(r"(?<!')\$\d", text)] == []
