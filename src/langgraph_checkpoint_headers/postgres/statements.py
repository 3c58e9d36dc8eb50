"""The statements in `sql/`, found by name."""

import re
from functools import cache
from pathlib import Path

from . import schema
from .arguments import WriteArguments

FOLDER = Path(__file__).with_name("sql")
_HEADING = re.compile(r"^-- name: (\w+)\n", re.MULTILINE)
_INCLUDE = re.compile(r"\{(?!schema}|schema_name}|partition})(\w+)}")


def _read_texts() -> dict[str, str]:
    named = enumerate(WriteArguments.__struct_fields__, 1)
    texts = {
        "revision": f"'{schema.REVISION}'",
        "write_arguments": ", ".join(f"{name} => ${number}" for number, name in named),
    }
    for path in FOLDER.glob("*.sql"):
        _, *parts = _HEADING.split(path.read_text(encoding="utf-8"))
        for name, text in zip(parts[::2], parts[1::2], strict=True):
            assert name not in texts, f"{path.name} defines the statement {name} a second time."
            texts[name] = re.sub(r"^\s*--.*\n", "", text, flags=re.MULTILINE).strip()
    return texts


# At import: `langgraph dev` raises if a file is read on its event loop.
_TEXTS = _read_texts()


@cache
def statement(name: str, schema_name: str = schema.DEFAULT) -> str:
    """In a statement, `{other}` stands for the statement of that name.

    `{schema}` is the schema as an identifier, and `{schema_name}` as a string.
    """
    escaped = schema_name.replace("\\", "\\\\").replace("'", "''")
    forms = {"schema": schema.quote(schema_name), "schema_name": f"E'{escaped}'"}
    return re.sub(r"\{(schema|schema_name)}", lambda form: forms[form[1]], expand(_TEXTS[name]))


def expand(text: str) -> str:
    return _INCLUDE.sub(lambda include: expand(_TEXTS[include[1]]), text)
