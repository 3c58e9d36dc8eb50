"""What a writer has to know of a thread's row. The revisions describe the columns."""

from msgspec import Struct

# Revision 0001 numbered chains from 1, or from a random start below 2**30, and kept no count.
_CHAINS_OF_0001 = 2**30 + 2**28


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
    is_claimed: bool = False
    """Whether there is a claim that has not lapsed."""

    @property
    def chains_taken(self) -> int:
        """The number after which new blobs are numbered."""
        if self.last_chain is None:
            return _CHAINS_OF_0001 if self.seq else 0
        return self.last_chain
