"""Real prose and code, from the Python installation's own manual and library."""

import sysconfig
from functools import cache
from pathlib import Path
from pydoc_data.topics import topics

_CODE_BYTES = 12_000_000
_NOT_WRITTEN_BY_HAND = {"site-packages", "test", "tests", "idle_test", "encodings", "pydoc_data"}


@cache
def _prose() -> str:
    # Some topics repeat the paragraphs of others.
    paragraphs = (each for topic in topics.values() for each in topic.split("\n\n"))
    return "\n\n".join(dict.fromkeys(paragraphs))


@cache
def _code() -> str:
    library = Path(sysconfig.get_path("stdlib"))
    sources, size = [], 0
    for pattern in ("*.py", "*/*.py"):
        for path in sorted(library.glob(pattern)):
            if size < _CODE_BYTES and path.parent.name not in _NOT_WRITTEN_BY_HAND:
                sources.append(path.read_text(encoding="utf-8", errors="replace"))
                size += len(sources[-1])
    return "".join(sources)


def prose(start: int, length: int) -> str:
    """When the manual runs out, the library's last files stand in for it."""
    if start + length <= len(_prose()):
        return _prose()[start : start + length]
    return code(len(_code()) // 2 + start, length)


def code(start: int, length: int) -> str:
    start %= len(_code()) - length
    return _code()[start : start + length]
