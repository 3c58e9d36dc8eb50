import ormsgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

from langgraph_checkpoint_headers import DamagedDataError
from langgraph_checkpoint_headers.storage import edits, envelope
from langgraph_checkpoint_headers.storage.searching import Search
from tests.support.checkpoints import pages

PAGES = pages(60)
pieces = st.binary(max_size=20) | st.sampled_from([b"a" * 300, *map(str.encode, PAGES[:8])])
documents = st.lists(pieces, max_size=12).map(b"".join)


def applied(old, edit):
    value = bytearray(old)
    edits.apply(value, edits.decode(edit)[1], [value])
    return value


@given(documents, documents)
def test_edit_turns_the_old_bytes_into_the_new(old, new):
    assert applied(old, edits.encode((0, Search(new).splices(old)))) == new


def test_edit_of_many_places_turns_the_old_bytes_into_the_new():
    old, new = "".join(PAGES).encode(), "".join(f"{page}!" for page in PAGES).encode()
    splices = Search(new).splices(old)
    assert len(splices) > 15 and applied(old, edits.encode((0, splices))) == new


@pytest.mark.parametrize(
    "changed",
    [
        [*PAGES, "new"],
        [*PAGES[2:], "new"],
        PAGES[:20] + PAGES[21:],
        [*PAGES[:5], "new", *PAGES[6:50], f"{PAGES[50][:500]}new{PAGES[50][500:]}", *PAGES[51:]],
    ],
    ids=["append", "window", "remove", "edit twice"],
)
def test_edit_costs_what_changed(changed):
    assert len(edits.encode(Search(ormsgpack.packb(changed)).splices(ormsgpack.packb(PAGES)))) < 100


@pytest.mark.parametrize(
    "splices",
    [
        "text",
        [(2, 9, b"")],
        [(-1, 1, b"")],
        [(0, 1, b""), (2, 3, b"")],
        [(0, 0, (1, 0, 1))],
        [(0, 0, (0, 2, 5))],
    ],
)
def test_malformed_edit_is_an_error(splices):
    with pytest.raises(DamagedDataError):
        applied(b"abcd", edits.encode((0, splices)))


def test_decompression_stops_at_the_recorded_size():
    data, *_ = ormsgpack.unpackb(envelope.pack(b"a" * 100_000, None))
    for size in (1_000, 2**32 - 1):
        lying = data.replace((100_000).to_bytes(4, "little"), size.to_bytes(4, "little"))
        assert lying != data
        with pytest.raises(DamagedDataError):
            envelope.unpack(ormsgpack.packb((lying, True, None)), None)
