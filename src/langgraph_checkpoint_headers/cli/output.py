"""Tables and progress bars for people, JSON for scripts. Users' text is never interpreted."""

import json
from collections.abc import AsyncIterator, Iterable, Sequence
from datetime import datetime

from rich import box
from rich.console import Console
from rich.filesize import decimal as size
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Column, Table
from rich.text import Text

from ..storage.metadata import searchable

__all__ = ["Output", "complain", "count", "size", "tracked"]

_PIPED_WIDTH = 10_000


class Output:
    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json

    def data(self, value: object) -> None:
        if self._as_json:
            print(json.dumps(searchable(value), indent=2))

    def line(self, text: str) -> None:
        if not self._as_json:
            Console().print(_as_text(text), soft_wrap=True)

    def table(self, title: str, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        if self._as_json:
            return
        columns = (Column(heading, overflow="fold") for heading in headings)
        table = Table(*columns, title=title, title_justify="left", box=box.SIMPLE_HEAD)
        for row in rows:
            table.add_row(*map(_as_text, row))
        if table.row_count:
            # In a pipe, a folded id could not be searched for.
            Console(width=None if Console().is_terminal else _PIPED_WIDTH).print(table)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def complain(message: str) -> None:
    Console(stderr=True).print(_as_text(f"Error: {message}"), style="red", soft_wrap=True)


async def tracked[T](items: AsyncIterator[T], label: str, total: int | None) -> AsyncIterator[T]:
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=Console(stderr=True)) as progress:
        task = progress.add_task(label, total=total)
        async for item in items:
            yield item
            progress.advance(task)


def _as_text(value: object) -> Text:
    if isinstance(value, datetime):
        return Text(f"{value:%Y-%m-%d %H:%M:%S %Z}")
    text = "" if value is None else str(value)
    return Text("".join(each if each.isprintable() else ascii(each)[1:-1] for each in text))
