"""What a writer has to know of a thread's row. The revisions describe the columns."""

from msgspec import Struct


class ThreadRow(Struct, frozen=True, array_like=True, tag="thread", gc=False):
    generation: int | None = None
    token: int | None = None
    """Changes with every change to the thread. None if the thread is taken not to exist."""
    seq: int = 0
    head_id: str | None = None
    head_has_work: bool = False
    written_id: str | None = None
    halted_id: str | None = None
    last_chain: int | None = None
    trimmed_channels: list[str] | None = None
    claim: int | None = None
    """Unless it has lapsed."""
