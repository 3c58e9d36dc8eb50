"""A clear error for a `from_conn_string` that is used as if it returned the saver."""

import functools
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Any, NoReturn, cast

from ..errors import UsageError


def must_be_entered[F: Callable[..., Any]](open_saver: F) -> F:
    """Decorates a function that returns a context manager, sync or async."""
    return cast(F, functools.wraps(open_saver)(lambda *a, **k: _Unopened(open_saver(*a, **k))))


class _Unopened:
    def __init__(self, manager: Any) -> None:
        self._manager = manager
        self._is_async = isinstance(manager, AbstractAsyncContextManager)

    def __enter__(self) -> Any:
        return self._refuse() if self._is_async else self._manager.__enter__()

    def __exit__(self, *outcome: object) -> Any:
        return self._manager.__exit__(*outcome)

    def __aenter__(self) -> Any:
        return self._manager.__aenter__() if self._is_async else self._refuse()

    def __aexit__(self, *outcome: object) -> Any:
        return self._manager.__aexit__(*outcome)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        self._refuse()

    def _refuse(self) -> NoReturn:
        opening = "async with AsyncHeaderSaver" if self._is_async else "with HeaderSaver"
        raise UsageError(
            f"The saver is not open yet. Write `{opening}.from_conn_string(url) as saver:`, and "
            "use `saver` inside that block."
        )
