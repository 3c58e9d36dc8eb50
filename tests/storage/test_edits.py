import ormsgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

from langgraph_checkpoint_headers import DamagedDataError
from langgraph_checkpoint_headers.storage import edits, groups
from langgraph_checkpoint_headers.storage import envelope as packing
from langgraph_checkpoint_headers.storage.groups import Plan
from langgraph_checkpoint_headers.storage.values import Value
from tests.support.checkpoints import encrypting, pages

PAGES = pages(60)
pieces = st.binary(max_size=20) | st.sampled_from([b"a" * 300, *map(str.encode, PAGES[:8])])
documents = st.lists(pieces, max_size=12).map(b"".join)


@given(documents, documents)
def test_edit_turns_the_old_bytes_into_the_new(old, new):
    value = bytearray(old)
    edits.apply(value, edits.encode(edits.find(old, new)))
    assert value == new


@pytest.mark.parametrize(
    "changed",
    [
        [*PAGES, "new"],
        [*PAGES[2:], "new"],
        PAGES[:20] + PAGES[21:],
        [*PAGES[:5], "new", *PAGES[6:50], PAGES[50].replace(" the ", " a ", 1), *PAGES[51:]],
    ],
    ids=["append", "window", "remove", "edit twice"],
)
def test_edit_costs_what_changed(changed):
    assert len(edits.encode(edits.find(ormsgpack.packb(PAGES), ormsgpack.packb(changed)))) < 100


@pytest.mark.parametrize(
    "edit",
    [
        b"",
        b"\xc1",
        edits.encode([(2, 9, b"")]),
        edits.encode([(-1, 1, b"")]),
        edits.encode([(0, 1, b""), (2, 3, b"")]),
    ],
)
def test_malformed_edit_is_an_error(edit):
    with pytest.raises(DamagedDataError):
        edits.apply(bytearray(b"abcd"), edit)


@given(st.lists(st.dictionaries(st.sampled_from("abc"), documents), max_size=30), st.booleans())
def test_each_state_is_rebuilt_from_its_own_group(states, is_encrypted):
    cipher = encrypting().cipher if is_encrypted else None
    chains, state = {}, None
    for given_state in states:
        values = {name: Value("bytes", data) for name, data in given_state.items()}
        state, blobs = Plan(state, values, cipher).pack()
        for blob in blobs:
            chain = chains.setdefault((state.group_id, blob.chain), [])
            assert blob.position == len(chain)
            chain.append(blob.data)
        assert state.manifest.keys() == values.keys()
        for name, link in state.manifest.items():
            if link.length:
                stored = b"".join(chains[state.group_id, link.chain][: link.length])
                assert groups.replay(stored, [link], cipher)[link].value == values[name]
            else:
                assert given_state[name] == b""


def test_bytes_stored_per_step_do_not_grow_with_the_thread():
    state, stored, text = None, [], "".join(pages(2_000)).encode()
    for step in range(1, 2_001):
        state, blobs = Plan(state, {"log": Value("bytes", text[: step * 1_000])}, None).pack()
        stored.append(sum(len(blob.data) for blob in blobs))
        assert state.channels["log"].link.length < 30 + step / 2
    assert sum(stored) / 2_000 < 1.5 * sum(stored[:200]) / 200


def test_decompression_stops_at_the_recorded_size():
    [envelope] = packing.split(packing.pack(b"a" * 100_000, None), 1)
    lying = envelope.data.replace((100_000).to_bytes(4, "little"), (1_000).to_bytes(4, "little"))
    huge = envelope.data.replace((100_000).to_bytes(4, "little"), (2**32 - 1).to_bytes(4, "little"))
    for data in (lying, huge):
        assert data != envelope.data
        with pytest.raises(DamagedDataError):
            packing.unpack(packing.Envelope(data, True, None), None)


def test_chains_of_one_put_never_share_a_number():
    values = {str(number): Value("bytes", b"a") for number in range(200_000)}
    _, blobs = Plan(None, values, None).pack()
    assert len({blob.chain for blob in blobs}) == len(values)
