"""Tells credentials by their names, and takes them out of nested values."""

import dataclasses
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from pydantic import BaseModel

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
# Both patterns see a name as its words, in lower case and joined by underscores.
_SURE = re.compile(
    r"""
      (password|passwd|passphrase|api_?keys?|secret|authorization)$
    | (^|_)(secrets|credentials|creds|bearer|jwt|dsn)$
    | ^token$
    | (^|_)(access|refresh|auth|api|id|bearer|session|oauth)_tokens?$
    | (^|_)(secret|access|private|auth|encryption|signing|master|aes|ssh)_?key$
    | (^|_)(openai|open_ai|anthropic|google|gemini|azure|aws|stripe|tavily|groq|cohere|mistral
            |langsmith|llm|github|gitlab|slack|hf)_?(key|token)$
    | (^|_)(conn|connection)_(string|str|url|uri)$
    | (^|_)(database|db|postgres|redis|mongo|mongodb)_(url|uri)$
    """,
    re.VERBOSE,
)
_DOUBTFUL = re.compile(
    r"""
      (password|passwd|passphrase|api_?keys?|(^|_)secrets?|credentials?|authorization)(_|$)
    | (^|_)(pass|pwd|auth|cookies?|pat|otp)$
    | token$
    | (^|_)(license|subscription|service|app|client|account|admin|role)_?key$
    """,
    re.VERBOSE,
)
_SCALARS = frozenset({str, int, float, bool, type(None)})


@lru_cache(maxsize=1024)
def is_credential(name: str) -> bool:
    """Whether the name leaves no doubt, as `password` and `openai_api_key` do."""
    return _SURE.search(_words(name)) is not None


@lru_cache(maxsize=1024)
def may_be_credential(name: str) -> bool:
    """Also true of names that are as often labels, such as `account_key` and `page_token`."""
    words = _words(name).replace("key_id", "key")
    return bool(_SURE.search(words) or _DOUBTFUL.search(words))


def _words(name: str) -> str:
    return "_".join(_WORD.findall(name)).lower()


def without_secrets(value: Any, is_secret: Callable[[str], bool], dropped: set[str]) -> Any:
    """Return `value` less the fields whose names are secret, and add those names to `dropped`.

    What holds no secret is returned as it is. An object that holds one becomes a dict.
    """
    if type(value) in _SCALARS:
        return value
    if isinstance(value, list | tuple):
        items = [without_secrets(item, is_secret, dropped) for item in value]
        return value if all(new is old for new, old in zip(items, value, strict=True)) else items
    if isinstance(value, Mapping | BaseModel):
        fields = dict(value)
    elif dataclasses.is_dataclass(value):
        fields = {each.name: getattr(value, each.name, None) for each in dataclasses.fields(value)}
    else:
        return value
    kept = {}
    for name, item in fields.items():
        # The serializer would store a `SecretStr` in clear. A flag gives nothing away.
        is_flag = item is None or isinstance(item, bool)
        if hasattr(item, "get_secret_value") or (not is_flag and is_secret(str(name))):
            dropped.add(str(name))
        else:
            kept[name] = without_secrets(item, is_secret, dropped)
    is_whole = len(kept) == len(fields) and all(kept[name] is fields[name] for name in kept)
    return value if is_whole else kept
