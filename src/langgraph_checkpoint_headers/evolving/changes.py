"""The changes that a team asks for, and which of them apply to each of its nested graphs."""

import pkgutil
from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from typing import Any

from msgspec import Struct

from ..errors import InputTypeError, InvalidInputError
from . import assumptions
from .assumptions import ERROR_HANDLER

Convert = Callable[[Any], Any]


class RefusalError(Exception):
    """A thread cannot be changed safely, and is left whole. The text is the reason."""


class Changes(Struct, frozen=True, kw_only=True):
    """What has changed in a graph. Each entry maps an old name to what takes its place.

    A name inside a subgraph follows the nodes that lead to it, as in "billing|pay".

    Attributes:
        nodes: The node's new name.
        keys: The key's new name, or None to drop it, or `(new name, convert)` with a function that
            makes the new value of the old. A key with a reducer needs `(new name, convert,
            convert_write)`, since what nodes write to it need not look like its value. A change
            also applies to the subgraphs that share the key.
        classes: Where the class is now. Both are written "module:Class".
    """

    nodes: Mapping[str, str] = {}
    keys: Mapping[str, str | tuple[str, Convert] | tuple[str, Convert, Convert] | None] = {}
    classes: Mapping[str, str] = {}

    def __post_init__(self) -> None:
        for field in self.__struct_fields__:
            entries = getattr(self, field)
            if not isinstance(entries, Mapping) or not all(map(_is_name, entries)):
                raise InputTypeError(f'{field} must be a dict of names, such as {{"old": "new"}}.')
            for old, given in entries.items():
                new = KeyChange.of(old, given).name if field == "keys" else given
                if field != "keys" or new is not None:
                    _check_entry(field, old, new, entries)


def _is_name(name: object) -> bool:
    return isinstance(name, str) and bool(name)


def _check_entry(field: str, old: str, new: Any, old_names: Collection[str]) -> None:
    if not _is_name(new):
        raise InputTypeError(f"{field} must give {old!r} a new name, not {new!r}.")
    if field == "classes" and not old.count(":") == new.count(":") == 1:
        raise InvalidInputError(f'Write {old!r} and {new!r} as "module:Class".')
    if "|" in new:
        raise InvalidInputError(f"Give the new name of {old!r} alone, without the path in {new!r}.")
    if "".join(old.rpartition("|")[:2]) + new in old_names:
        raise InvalidInputError(
            f"{new!r} is both an old name and a new one in {field}, so nothing would tell a thread "
            "that has been changed from one that has not. Map each old name straight to a name "
            "that was never used before, also to convert a value."
        )


class KeyChange(Struct, frozen=True):
    name: str | None
    """None drops the key."""
    convert: Convert | None = None
    convert_write: Convert | None = None

    @classmethod
    def of(cls, old: str, given: Any) -> KeyChange:
        match given:
            case str() | None:
                return cls(given)
            case [str(name), *functions] if len(functions) < 3 and all(map(callable, functions)):
                return cls(name, *functions)
        raise InputTypeError(
            f"keys must give {old!r} a new name, (new name, function) or None, not {given!r}."
        )


class Level:
    """One graph among those that nest, with the changes that apply to it."""

    def __init__(self, changes: Changes, graph: Any, path: str = "", outer: Level | None = None):
        self.graph = graph
        """None if it cannot be seen, as when a tool calls it."""
        self.path = path
        """The new names of the nodes that lead to it, each followed by "|"."""
        self.outer = outer
        self.nodes: dict[str, str] = {}
        self.keys: dict[str, KeyChange] = {}
        self._changes = changes
        self._inner: dict[str, Level] = {}
        if graph is None:
            return
        for old, new in self._own(changes.nodes).items():
            self.nodes |= {old: new, ERROR_HANDLER + old: ERROR_HANDLER + new}
        self._handed_down: dict[str, KeyChange] = (outer._handed_down if outer else {}) | {
            old: KeyChange.of(old, given) for old, given in self._own(changes.keys).items()
        }
        for old, change in self._handed_down.items():
            if old not in graph.channels and change.name in (None, *graph.channels):
                self.keys[old] = change

    @classmethod
    def root(cls, graph: Any, changes: Changes) -> Level:
        """Raises if the changes do not lead to this graph."""
        if not assumptions.is_graph(graph):
            raise InputTypeError(f"A compiled graph is needed, not a {type(graph).__name__}.")
        if not isinstance(changes, Changes):
            raise InputTypeError('changes must be such as Changes(nodes={"old": "new"}).')
        root = cls(changes, graph)
        for old, new in changes.nodes.items():
            root._check("node", old, new)
        for old, given in changes.keys.items():
            root._check_key(old, KeyChange.of(old, given))
        for new in changes.classes.values():
            try:
                pkgutil.resolve_name(new)
            except Exception as error:
                raise InvalidInputError(f"Class {new!r} cannot be imported: {error!r}.") from None
        return root

    @property
    def has_key_changes(self) -> bool:
        """Whether any may apply to it, or to a graph inside it."""
        return self.graph is not None and bool(self._changes.keys)

    @cached_property
    def task_names(self) -> set[str]:
        """Ask the root, so that they are looked for once."""
        return assumptions.task_names()

    def node(self, name: str) -> str:
        return self.nodes.get(name, name)

    def channel(self, name: str) -> str | None:
        """Its new name, or None if it is dropped."""
        if name in self.keys:
            return self.keys[name].name
        return assumptions.renamed_trigger(name, self.nodes) if self.nodes else name

    def find_node(self, name: str) -> Any:
        """By its old name or its new one. None if the graph lacks it, or cannot be seen."""
        return self.graph and self.graph.nodes.get(self.node(name))

    def old_triggers(self, name: str) -> list[str]:
        """The channels that start a node, as they were named before the changes."""
        node, old_names = self.find_node(name), {new: old for old, new in self.nodes.items()}
        return [assumptions.renamed_trigger(e, old_names) for e in node.triggers] if node else []

    def changes_ids_of(self, name: str) -> bool:
        """A task's id follows from its node's name, and from those of all that it waits for."""
        node = self.find_node(name)
        return name in self.nodes or (node is not None and self.old_triggers(name) != node.triggers)

    def inside(self, name: str) -> Level:
        node, name = self.find_node(name), self.node(name)
        if node is None:  # Not kept, since an application may make up any number of namespaces.
            return Level(self._changes, None, f"{self.path}{name}|", self)
        if name not in self._inner:
            graph = assumptions.subgraph_of(node)
            self._inner[name] = Level(self._changes, graph, f"{self.path}{name}|", self)
        return self._inner[name]

    def at(self, namespace: str) -> Level:
        """Of the root. The graph whose checkpoints are in that namespace."""
        level = self
        for name, task_id in assumptions.parts_of(namespace):
            level = level if assumptions.is_counter(name, task_id) else level.inside(name)
        return level

    def of_send(self, node: str) -> Level:
        """The graph whose keys the argument of a `Send` to that node has."""
        inner = self.inside(node)
        return inner if inner.graph and inner.graph is self.find_node(node).bound else self

    def _own(self, entries: Mapping[str, Any]) -> dict[str, Any]:
        """The entries whose path leads here, without it. It may have old names or new."""
        split = ((old.split("|"), given) for old, given in entries.items())
        return {names[-1]: given for names, given in split if self._is_at(names[:-1])}

    def _is_at(self, path: list[str]) -> bool:
        if self.outer is None or not path:
            return self.outer is None and not path
        outer = self.outer
        return self.path == f"{outer.path}{outer.node(path[-1])}|" and outer._is_at(path[:-1])

    def _check(self, kind: str, old: str, new: str | None) -> Level:
        path, _, name = old.rpartition("|")
        level = self.at(path)
        if level.graph is None:
            raise InvalidInputError(f"{old!r} cannot be changed: no subgraph is seen at {path!r}.")
        names = level.graph.nodes if kind == "node" else level.graph.channels
        where = f"Subgraph {path!r}" if path else "The graph"
        if new is not None and new not in names:
            raise InvalidInputError(f"{where} has no {kind} {new!r}. Pass the new graph.")
        if name in names:
            raise InvalidInputError(f"{where} still has the {kind} {name!r}. Pass the new graph.")
        return level

    def _check_key(self, old: str, change: KeyChange) -> None:
        channels = self._check("key", old, change.name).graph.channels
        is_guess = change.convert and not change.convert_write
        if is_guess and assumptions.has_reducer(channels[change.name]):
            raise InvalidInputError(
                f"{change.name!r} has a reducer, so what nodes wrote to {old!r} need not look like "
                f"its value. Say how to convert both: ({change.name!r}, convert, convert_write)."
            )
