import random
import sys

import ormsgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

from langgraph_checkpoint_headers.storage import planning
from langgraph_checkpoint_headers.storage.groups import Group
from langgraph_checkpoint_headers.storage.planning import Planner
from langgraph_checkpoint_headers.storage.searching import Search
from langgraph_checkpoint_headers.storage.values import Value
from tests.support.checkpoints import encrypting, pages

PAGES = [page.encode() for page in pages(1_500)]
CIPHERS = pytest.mark.parametrize("cipher", [None, encrypting().cipher], ids=["clear", "encrypted"])


class Thread:
    """Plans values as one writer would, and reads them as a process that has seen none."""

    def __init__(self, cipher=None):
        self.cipher, self.planner = cipher, Planner(cipher, 0)
        self.blobs, self.last = {}, {}

    def store(self, name, data, **options):
        held = self.planner.store(1, name, Value("bytes", data), [*self.last.items()], **options)
        self.blobs |= {(blob.chain, 1): blob for blob in self.planner.pack()}
        if not options:
            self.last[name] = held
        return held.link

    def read(self, *links):
        group = Group(1, self.cipher)
        group.blobs = self.blobs
        group.rebuild(links)
        return [group.hold(link) for link in links]

    def blobs_of(self, place):
        return {place}.union(*map(self.blobs_of, self.blobs[place].base_places))

    @property
    def size(self):
        return sum(len(blob.data) for blob in self.blobs.values())


@CIPHERS
@given(seed=st.integers(0, 10**6))
def test_any_value_made_from_earlier_ones_is_rebuilt(cipher, seed):
    rng, thread = random.Random(seed), Thread(cipher)
    made, links = [b"".join(PAGES[:20])], []
    for _ in range(60):
        last, other, new = (
            made[-1],
            rng.choice(made),
            b"".join(rng.sample(PAGES, rng.choice([1, 1, 20]))),
        )
        at = rng.randrange(len(last) + 1)
        choices = [last + new[:300]] * 12 + [
            last + new,
            last[:at] + new + last[at:],
            last[at:],
            last + other,
            b"".join(sorted(last[at : at + 700] for at in range(0, len(last), 700))),
        ]
        made.append(
            rng.choice([*choices, other, other * 3, new, b"<" + last + b">", b""])[:200_000]
        )
        links.append(thread.store(rng.choice("aaaaaab"), made[-1]))
        if rng.random() < 0.1:  # Another worker goes on, from what it has read.
            names = [*thread.last]
            thread.last = dict(
                zip(names, thread.read(*(thread.last[n].link for n in names)), strict=True)
            )
            thread.planner.recent = []
    assert [each.value.data for each in thread.read(*links)] == made[1:]
    assert thread.read(links[-1])[0].value.data == made[-1]


@CIPHERS
@pytest.mark.parametrize("place", [0, 0.5, 1], ids=["front", "middle", "end"])
def test_bytes_per_step_and_blobs_per_read_hardly_grow_with_the_history(cipher, place):
    thread, items, sizes = Thread(cipher), [], []
    for page in PAGES:
        items.insert(int(len(items) * place), page)
        link = thread.store("log", b"".join(items))
        sizes.append(thread.size if len(items) in (150, 1_500) else 0)
        assert len(thread.blobs_of(link.place)) < (35 if cipher else 62)
    assert sizes[-1] / 1_500 < 1.6 * sizes[149] / 150


def test_value_that_repeats_another_many_times_costs_next_to_nothing():
    thread, document = Thread(), random.Random(1).randbytes(3_000_000)
    thread.store("document", document)
    sends = b"".join(b"send %d" % number + document for number in range(10))
    assert thread.read(thread.store("tasks", sends))[0].value.data == sends
    assert thread.size < 3_001_000


@CIPHERS
def test_list_that_is_shuffled_at_each_step_stores_its_items_only_a_few_times(cipher):
    thread, rng, items = Thread(cipher), random.Random(1), []
    for _ in range(120):
        items.append(rng.randbytes(3_000))
        rng.shuffle(items)
        link = thread.store("results", b"".join(items))
        assert thread.read(link)[0].value.data == b"".join(items)
        assert len(thread.blobs_of(link.place)) < 30
    assert thread.size < 6 * 3_000 * 120


def _shuffled(rng, item, count):
    return ormsgpack.packb([item(number) for number in rng.sample(range(count), count)])


def _drawn_from(letters, rng):
    return rng.randbytes(300_000).translate((letters * 256)[:256])


def _sparse_vector(number):
    return [(place * number % 97 == 1) * number / 7 for place in range(384)]


ALIKE_EVERYWHERE = {
    "records": lambda rng: _shuffled(rng, lambda n: {"id": n, "text": PAGES[0][:150]}, 2_000),
    "sparse vectors": lambda rng: _shuffled(rng, _sparse_vector, 100),
    "two letters": lambda rng: _drawn_from(b"01", rng),
    "mostly zeros": lambda rng: _drawn_from(bytes(255) + b"x", rng),
    "stripes": lambda rng: b"".join(b"ab" * rng.randrange(20, 400) + b"c" for _ in range(700)),
}


@pytest.mark.parametrize("make", ALIKE_EVERYWHERE.values(), ids=ALIKE_EVERYWHERE)
def test_search_in_values_that_are_alike_everywhere_gives_up_early(make):
    thread, rng, calls, scanned = Thread(), random.Random(1), [], []

    class Watched(bytes):
        def find(self, probe, start=0, stop=sys.maxsize):
            found = super().find(probe, start, stop)
            scanned.append((min(stop, len(self)) if found < 0 else found) - start)
            return found

    for _ in range(4):
        thread.store("value", Watched(make(rng)))
    data, scanned[:] = Watched(make(rng)), []
    sys.setprofile(lambda frame, event, _: calls.append(event))
    try:
        link = thread.store("value", data)
    finally:
        sys.setprofile(None)
    assert calls.count("call") + calls.count("c_call") < len(data) / 20
    assert 0 < sum(scanned) < 8 * len(data)
    assert thread.read(link)[0].value.data == data


def test_many_values_that_are_alike_everywhere_share_one_budget(monkeypatch):
    thread, data, budgets = Thread(), _drawn_from(b"01", random.Random(1)), []

    def search(*arguments):
        made = Search(*arguments)
        budgets.append(made.budget)
        return made

    monkeypatch.setattr(planning, "Search", search)
    for at in range(0, len(data), 10_000):
        thread.store(f"value at {at}", data[at : at + 10_000])
    assert len(budgets) == 30 and sum(budgets) < 1.2 * Search(data).budget


def test_put_links_to_its_steps_writes_however_many_channels_they_have():
    planner, rng = Planner(None, 0), random.Random(1)
    values = {f"channel {number}": Value("bytes", rng.randbytes(3_000)) for number in range(30)}
    written = [planner.store(1, name, value, [], is_write=True) for name, value in values.items()]
    assert [planner.store(1, name, value, []) for name, value in values.items()] == written
    assert len(planner.pack()) == 30


def test_puts_that_come_after_later_writes_are_still_edits_of_the_nearest():
    thread, rng = Thread(), random.Random(1)
    first, second, third = (rng.randbytes(3_000) for _ in range(3))
    log = rng.randbytes(100_000)
    thread.store("log", log)
    thread.store("log", log + first + second, is_write=True)
    thread.store("log", log + first)
    thread.store("log", log + first + second + third, is_write=True)
    thread.store("log", log + first + second)
    thread.store("log", log + first + second + third)
    assert thread.size < 100_000 + 3.1 * 3_000


def test_value_is_an_edit_of_the_one_that_it_extends_though_another_is_nearer_in_size():
    thread, rng = Thread(), random.Random(1)
    log, other_branch, first, second = map(rng.randbytes, (100_000, 9_000, 6_000, 3_000))
    thread.store("log", log)
    thread.store("log", log + other_branch, is_write=True)
    thread.store("log", log + first)
    before = thread.size
    thread.store("log", log + first + second)
    assert thread.size - before < 1.1 * len(second)


def test_short_list_is_rebuilt_from_few_blobs():
    thread = Thread()
    for count in range(1, 25):
        link = thread.store("log", b"".join(PAGES[:count]))
        assert len(thread.blobs_of(link.place)) < 13


def test_small_value_is_no_edit_of_a_large_one():
    thread = Thread()
    thread.store("log", b"".join(PAGES))
    assert len(thread.blobs_of(thread.store("log", b"".join(PAGES[:5])).place)) == 1


def test_list_and_a_part_of_it_that_grow_side_by_side_are_not_stored_again():
    thread = Thread()
    for count in range(2, 400, 2):
        thread.store("log", b"".join(PAGES[:count:2]))
        thread.store("log", b"".join(PAGES[:count]))
    alone = Thread()
    for count in range(2, 400, 2):
        alone.store("log", b"".join(PAGES[:count]))
    assert thread.size < 2 * alone.size


def test_many_small_values_do_not_push_a_large_one_out_of_the_recent():
    thread, log = Thread(), b"".join(PAGES[:100])
    thread.store("log", log)
    for number in range(30):
        thread.store("result", random.Random(number).randbytes(2_000))
    thread.last, before = {}, thread.size
    thread.store("log", log + b"more")
    assert thread.size - before < 100


def test_base_that_would_cost_a_reader_too_much_gives_way_to_the_next_best():
    thread, rng = Thread(), random.Random(1)
    old, shared, more, new = (rng.randbytes(size * 1_000) for size in (100, 40, 260, 20))
    thread.store("files", old)
    thread.store("messages", more + old + shared)
    before = thread.size
    thread.store("files", old + shared + new)
    assert thread.size - before < 61_000
