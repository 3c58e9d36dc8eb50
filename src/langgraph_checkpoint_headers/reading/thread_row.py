"""What a writer has to know of a thread's row. The revisions describe the columns."""

import msgspec
from msgspec import Struct

from ..postgres.arguments import as_json
from ..storage.groups import Held, Link

# The row names no smaller value, since to store that again costs less than to fetch it.
WORTH_NAMING = 16_384
# Revision 0001 numbered chains from 1, or from a random start below 2**30, and kept no count.
_CHAINS_OF_0001 = 2**30 + 2**28

_decode_recent = msgspec.json.Decoder(list[tuple[str, int, Link]]).decode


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
    recent: str | None = None
    trimmed_channels: list[str] | None = None
    claim: int | None = None
    is_claimed: bool = False
    """Whether there is a claim that has not lapsed."""
    freed_claim: int | None = None
    """The last claim, while the late calls of its runs are still taken."""

    @property
    def chains_taken(self) -> int:
        """The number after which new blobs are numbered."""
        if self.last_chain is None:
            return _CHAINS_OF_0001 if self.seq else 0
        return self.last_chain

    @property
    def recent_values(self) -> list[tuple[str, Held]]:
        """The last few large values that any process stored, without their bytes."""
        named = _decode_recent(self.recent) if self.recent else ()
        return [(name, Held(group_id, link)) for name, group_id, link in named]


def name_recent(values: list[tuple[str, Held]]) -> str | None:
    """The inverse of `ThreadRow.recent_values`."""
    named = [
        (n, held.group_id, held.link.fields) for n, held in values if held.link.size >= WORTH_NAMING
    ]
    return as_json(named) if named else None
