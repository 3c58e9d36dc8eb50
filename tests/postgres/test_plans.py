"""Costs that must not grow with the database. They are counted in buffers and plans, not timed."""

import json
import re

import pytest

from benchmarks import flatness
from langgraph_checkpoint_headers.demo.embedded import throwaway_postgres
from tests.support.costs import buffers, plans
from tests.support.databases import own_database

pytestmark = pytest.mark.single_server
JIT_ABOVE_COST = 100_000


async def buffers_of(url, fill, *size):
    async with own_database(url) as own, flatness.scene_in(own) as scene:
        spent = {}
        for title, call in (await fill(scene, *size)).items():
            await call()  # The first call also reads what planning needs.
            spent[title] = await buffers(scene.saver.scope.database, call())
        return spent


async def test_work_among_ten_times_the_threads_costs_the_same(url):
    small, large = [await buffers_of(url, flatness.many_threads, n) for n in (3_000, 30_000)]
    quiet_user = large.pop("20 threads of a user who has many, and went quiet")
    assert quiet_user < 0.04 * 30_000  # That is how many threads the user has.
    assert {title: spent for title, spent in large.items() if spent > 2 * small[title]} == {}


async def test_long_thread_among_short_ones_is_read_flat_and_listed_in_linear_time(url):
    small, large = [await buffers_of(url, flatness.long_thread, n, 2_000) for n in (150, 1_500)]
    allowed = {title: 1.6 * spent for title, spent in small.items()}
    allowed |= {title: 10 * allowed[title] for title in small if re.search("all|redact", title)}
    assert {title: spent for title, spent in large.items() if spent > allowed[title]} == {}


async def test_no_plan_of_an_inbox_spans_partitions_or_is_compiled(url):
    async with own_database(url) as own, flatness.scene_in(own) as scene:
        calls = await flatness.many_partitions(scene, 30)
        found = await plans(scene.saver.scope.database, calls["An inbox of 500"]())
    scanned = [re.findall(r'"Relation Name": "writes_\d+"', json.dumps(each)) for each in found]
    assert max(map(len, scanned)) == 1
    dear = [each for each in found if each["Plan"]["Total Cost"] > JIT_ABOVE_COST]
    assert all(each["Settings"].get("jit") == "off" for each in dear)


async def test_daily_expiry_writes_little_more_wal_than_one_drop(postgres_version):
    wal = []
    with throwaway_postgres(postgres_version, fsync="off", full_page_writes="off") as server:
        for expire in (flatness.expire_daily, flatness.expire_at_once):
            async with own_database(server.url) as own, flatness.scene_in(own) as scene:
                wal.append((await expire(scene, 700))[0])
    assert wal[0] < 2 * wal[1]
