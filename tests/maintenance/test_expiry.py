import asyncio
import time
from datetime import timedelta

import asyncpg
import pytest

from langgraph_checkpoint_headers import (
    AsyncHeaderSaver,
    DatabaseError,
    InvalidInputError,
    MaintenanceReport,
)
from langgraph_checkpoint_headers.maintenance import expiry, partitions
from langgraph_checkpoint_headers.postgres.schema import REVISION
from langgraph_checkpoint_headers.threads import locking
from tests.support import graphs
from tests.support.checkpoints import TABLES, age, grow, listed, on, pages, put, row_counts, values
from tests.support.commands import command
from tests.support.graphs import echo, log_of, play, state_of, thread, turns
from tests.support.partitions import keys_of, only_partition_began
from tests.support.races import meeting_at

TTL = timedelta(days=30)


async def test_nothing_expires_without_a_ttl(saver, sql):
    await turns(echo(saver), 1)
    await age(sql, ["t"], 9_999)
    assert await saver.amaintain() == MaintenanceReport()
    assert await values(saver, on())


async def test_idle_thread_expires_and_its_id_starts_afresh(saver, sql):
    await play(graphs.transcript, saver)
    await age(sql, ["t"], 31)
    assert (await saver.amaintain(ttl=TTL)).expired == ["t"]
    assert await row_counts(sql) == dict.fromkeys(TABLES, 0)
    assert (await turns(echo(saver), 1))["log"] == log_of(1)


async def test_only_puts_and_pending_writes_count_as_activity(saver, sql):
    names = ["put", "write", "read", "pruned"]
    heads = {name: (await grow(saver, 2, on(name)))[-1] for name in names}
    await age(sql, names, 31)
    await put(saver, heads["put"], {})
    await saver.aput_writes(heads["write"], [("x", 1)], "task")
    await saver.aget_tuple(on("read"))
    await saver.aprune(["pruned"])
    assert sorted((await saver.amaintain(ttl=TTL)).expired) == ["pruned", "read"]


async def test_unfinished_threads_are_spared_unless_asked_for(saver, sql):
    await turns(graphs.asking(saver), 1, thread("interrupted"))
    await turns(echo(saver, interrupt_before=["reply"]), 1, thread("breakpoint"))
    await age(sql, ["interrupted", "breakpoint"], 31)
    assert await saver.amaintain(ttl=TTL) == MaintenanceReport(spared=2)
    assert len((await saver.amaintain(ttl=TTL, include_unfinished=True)).expired) == 2


@pytest.mark.parametrize("partition_age", [0, 90])
async def test_pinned_thread_does_not_expire_until_it_is_unpinned(saver, other, sql, partition_age):
    if partition_age:
        await only_partition_began(saver, days_ago=partition_age)
    await put(saver, on(), {"n": 1})
    await age(sql, ["t"], 31)
    await saver.aupdate_thread("t", pinned=True)
    assert (await saver.aupdate_thread("t", metadata={"title": "Keep"})).pinned
    for dry_run in (True, False):
        report = await saver.amaintain(ttl=TTL, include_unfinished=True, dry_run=dry_run)
        assert (report.expired, report.spared) == ([], 1)
    assert await values(other, on()) == {"n": 1}
    await saver.aupdate_thread("t", pinned=False)
    assert (await saver.amaintain(ttl=TTL)).expired == ["t"]


@pytest.fixture(params=[0, 33, 90], ids="partition of {} days".format)
async def after_the_scan(request, saver, sql, monkeypatch):
    """Expires what is idle, and runs a given call between finding and removing it."""
    if request.param:
        await only_partition_began(saver, days_ago=request.param)
    find_due = expiry._Maintenance.find_due

    async def maintain(call):
        async def find_and_call(self):
            await find_due(self)
            assert self.due
            await call()

        await age(sql, ["t"], 31)
        monkeypatch.setattr(expiry._Maintenance, "find_due", find_and_call)
        return await saver.amaintain(ttl=TTL)

    return maintain


async def test_thread_that_is_pinned_during_the_scan_stays(saver, other, after_the_scan):
    await put(saver, on(), {"n": 1})
    assert (await after_the_scan(lambda: saver.aupdate_thread("t", pinned=True))).expired == []
    assert await values(other, on()) == {"n": 1}


async def test_thread_that_wakes_during_the_scan_stays(saver, other, after_the_scan):
    head = await put(saver, on(), {"n": 1})
    assert (await after_the_scan(lambda: put(saver, head, {"n": 2}))).expired == []
    assert await values(other, on()) == {"n": 2}


async def test_thread_whose_write_is_in_flight_stays_while_its_partition_goes(saver, other, sql):
    await only_partition_began(saver, days_ago=90)
    await put(saver, on(), {"n": 1})
    await age(sql, ["t"], 31)
    async with sql.transaction():
        await age(sql, ["t"], 0)
        maintenance = asyncio.create_task(other.amaintain(ttl=TTL))
        assert not (await asyncio.wait([maintenance], timeout=0.5))[0]
    assert (await maintenance).expired == []
    assert await values(saver, on()) == {"n": 1}


@pytest.fixture
async def neglected(saver, sql):
    """A database that had no maintenance for a year, with two idle threads and two in use."""
    key = await only_partition_began(saver, days_ago=365)
    await play(graphs.transcript, saver, thread("transcript"))
    await turns(echo(saver, graphs.DeltaLog), 5, thread("delta"))
    for each in (saver, saver.for_tenant("acme")):
        await turns(echo(each), 1, thread("idle"))
    await age(sql, ["idle"], 200)
    return key


async def assert_put_right(saver, sql, neglected):
    assert neglected not in await keys_of(sql)
    assert await sql.fetchval("SELECT to_regclass($1)", f"blobs_{neglected}") is None
    assert await sql.fetchval("SELECT to_regproc($1)", f"read_checkpoint_{neglected}") is None
    assert sorted([each.thread_id async for each in saver.alist_threads()]) == [
        "delta",
        "transcript",
    ]
    assert (await state_of(echo(saver, graphs.DeltaLog), thread("delta")))[0]["log"] == log_of(5)
    assert len((await saver.aget_channels(thread("transcript"), ["messages"]))["messages"]) == 6


async def test_one_call_puts_a_neglected_year_right_as_its_dry_run_says(
    saver, other, sql, neglected
):
    before = await row_counts(sql)
    foreseen = await saver.amaintain(ttl=TTL, dry_run=True)
    assert (await row_counts(sql), await keys_of(sql)) == (before, [neglected])
    report = await saver.amaintain(ttl=TTL)
    assert report == foreseen
    assert report.expired_by_tenant == {None: ["idle"], "acme": ["idle"]}
    assert (report.moved, len(report.created), len(report.dropped)) == (2, 3, 1)
    await assert_put_right(other, sql, neglected)
    assert await saver.amaintain(ttl=TTL) == MaintenanceReport()


async def test_two_maintenances_at_once_both_succeed(saver, other, sql, neglected):
    both = saver.amaintain(ttl=TTL), other.amaintain(ttl=TTL)
    reports = await meeting_at(partitions, "create", *both)
    assert sum(len(report.expired) for report in reports) == 2
    await assert_put_right(other, sql, neglected)


@pytest.mark.parametrize(
    ("module", "step"),
    [(partitions, "create"), (partitions, "evacuate"), (locking, "lock"), (partitions, "drop")],
)
async def test_maintenance_is_safe_to_kill(saver, other, sql, neglected, monkeypatch, module, step):
    original = getattr(module, step)

    async def die_after(*arguments):
        await original(*arguments)
        asyncio.current_task().cancel()
        await asyncio.sleep(1)

    with monkeypatch.context() as patch, pytest.raises(asyncio.CancelledError):
        patch.setattr(module, step, die_after)
        await asyncio.create_task(saver.amaintain(ttl=TTL))
    await other.amaintain(ttl=TTL)
    await assert_put_right(other, sql, neglected)


async def test_reused_id_does_not_revive_rows_that_wait_for_a_drop(saver, neglected, monkeypatch):
    monkeypatch.setattr(partitions, "drop", lambda *_: asyncio.sleep(0, False))
    await saver.amaintain(ttl=TTL)
    assert [each async for each in saver.for_tenant("acme").alist(None)] == []
    assert (await turns(echo(saver), 1, thread("idle")))["log"] == log_of(1)


async def test_rows_wait_for_a_drop_that_is_near_and_their_id_starts_afresh(saver, other, sql):
    key = await only_partition_began(saver, days_ago=33)
    await turns(echo(saver, graphs.DeltaLog), 3)
    await age(sql, ["t"], 31)
    before = await row_counts(sql)
    report = await saver.amaintain(ttl=TTL)
    assert (report.expired, report.dropped) == (["t"], [])
    assert await row_counts(sql) == before | {"threads": 0}
    assert await sql.fetchval("SELECT is_open FROM partitions WHERE partition_key = $1", key)
    assert await listed(other.alist(None)) == []

    await turns(echo(saver, graphs.DeltaLog), 1)
    later = await saver.amaintain(ttl=TTL - timedelta(days=5))
    assert (later.moved, later.dropped) == (0, [partitions.began(key)])
    assert (await state_of(echo(other, graphs.DeltaLog)))[0]["log"] == log_of(1)
    assert (await row_counts(sql))["headers"] == 3


@pytest.mark.parametrize("reason", ["its drop is far off", "new threads go there", "a tenant asks"])
async def test_rows_do_not_wait_for_a_drop_if(saver, sql, monkeypatch, reason):
    await only_partition_began(saver, days_ago=29 if "far" in reason else 33)
    acme = saver.for_tenant("acme")
    await turns(echo(acme), 1)
    await age(sql, ["t"], 31)
    if "new threads" in reason:
        monkeypatch.setattr(partitions, "missing", lambda *_: asyncio.sleep(0, []))
    else:
        await saver.amaintain()
    assert (await (acme if "tenant" in reason else saver).amaintain(ttl=TTL)).expired == ["t"]
    assert await row_counts(sql) == dict.fromkeys(TABLES, 0)


@pytest.mark.single_server
async def test_partition_is_dropped_before_anything_takes_disk(saver, other, sql):
    """The disk is full for as long as the oldest partition exists."""
    oldest = await only_partition_began(saver, days_ago=120)
    await put(saver, on("idle"), {})
    for days_ago, name in ((90, "alive"), (20, "recent")):
        await partitions.create(saver.scope.database, oldest + (120 - days_ago) * 86_400)
        await put(saver, on(name), {"name": name})
    await age(sql, ["idle"], 100)
    await sql.execute(f"""
        CREATE FUNCTION take_disk() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT
        AS $$ BEGIN
            IF EXISTS (SELECT FROM partitions WHERE partition_key = {oldest}) THEN
                RAISE disk_full;
            END IF;
            RETURN NEW;
        END $$;
        CREATE TRIGGER t BEFORE INSERT ON partitions FOR EACH ROW EXECUTE FUNCTION take_disk();
        CREATE TRIGGER t BEFORE UPDATE ON threads FOR EACH ROW EXECUTE FUNCTION take_disk()""")
    report = await saver.amaintain(ttl=TTL)
    assert (report.expired, report.moved, report.unmoved) == (["idle"], 1, [])
    assert (len(report.created), len(report.dropped)) == (3, 2)
    assert await values(other, on("alive")) == {"name": "alive"}


@pytest.mark.single_server
async def test_threads_expire_though_no_partition_can_be_made(saver, sql, neglected):
    await sql.execute("ALTER TABLE partitions ADD CONSTRAINT no_more CHECK (false) NOT VALID")
    with pytest.raises(DatabaseError, match="no_more"):
        await saver.amaintain(ttl=TTL)
    assert (await row_counts(sql))["threads"] == 2


@pytest.mark.single_server
async def test_maintenance_goes_on_past_a_thread_that_cannot_be_moved(
    url, schema, saver, other, sql
):
    first = await only_partition_began(saver, days_ago=120)
    for name in "abc":
        await put(saver, on(name), {"name": name})
    await partitions.create(saver.scope.database, second := first + 86_400)
    for name in "defg":
        await put(saver, on(name), {"name": name})
    await sql.execute("ALTER TABLE threads ADD CONSTRAINT stuck CHECK (thread_id <> 'b') NOT VALID")
    report = await saver.amaintain(ttl=TTL)
    assert [(each.thread_id, "stuck" in each.error) for each in report.unmoved] == [("b", True)]
    assert (report.moved, report.dropped) == (6, [partitions.began(second)])
    assert report.postponed == [partitions.began(first)]
    for name in "abcdefg":
        assert await values(other, on(name)) == {"name": name}
    done = command(url, schema, "maintain", "--ttl", "30d")
    assert done.returncode == 1 and "Not moved" in done.stdout


async def test_partition_in_which_a_thread_lives_is_not_dropped(saver, sql, neglected):
    await sql.execute("UPDATE partitions SET is_open = false")
    assert not await partitions.drop(saver.scope.database, neglected)
    assert await values(saver, on("idle"))


async def test_drop_is_put_off_beside_a_dump_and_agents_do_not_stall(saver, other, sql, neglected):
    await sql.execute("BEGIN; LOCK headers, blobs, writes, transcripts IN ACCESS SHARE MODE")
    maintenance = asyncio.create_task(other.amaintain(ttl=TTL))
    longest = turn = 0
    while not maintenance.done():
        started = time.monotonic()
        await turns(echo(saver), 1, thread("idle agent"), turn)
        longest, turn = max(longest, time.monotonic() - started), turn + 1
    report = await maintenance
    assert (report.dropped, len(report.postponed), len(report.created)) == ([], 1, 3)
    assert longest < 2  # Not a speed: a drop that queued behind the dump would never end.
    await sql.execute("COMMIT")
    await saver.adelete_thread("idle agent")
    assert (await other.amaintain(ttl=TTL)).dropped == report.postponed
    await assert_put_right(other, sql, neglected)


async def test_agents_lose_nothing_while_their_partitions_are_retired(saver, other, sql):
    await only_partition_began(saver, days_ago=1_000)
    counts = dict.fromkeys(map(str, range(6)), 0)
    is_over = False

    async def converse(name):
        while not is_over:
            final = await turns(echo(saver, graphs.DeltaLog), 1, thread(name), counts[name])
            counts[name] += 1
            assert final["log"] == log_of(counts[name])

    agents = asyncio.gather(*map(converse, counts))
    for days_ago in range(900, 100, -100):
        await only_partition_began(other, days_ago)
    is_over = True
    await agents
    assert min(counts.values()) > 1
    assert len(await keys_of(sql)) == 1


async def test_cached_parent_is_built_on_after_its_thread_moved(saver, other):
    await only_partition_began(saver, days_ago=90)
    head = (await grow(saver, 3))[-1]
    assert (await other.amaintain(ttl=TTL)).moved == 1
    await put(saver, head, {"log": pages(4)})
    assert await values(other, on()) == {"log": pages(4)}


async def test_partition_width_can_be_changed_and_is_remembered(saver, sql):
    await only_partition_began(saver, days_ago=90)
    first, second, _ = (await saver.amaintain(partition_width=timedelta(hours=6))).created
    assert second - first == timedelta(hours=6)
    assert (await saver.amaintain()).created == []


@pytest.fixture
async def impatient(open_saver, sql):
    """A saver whose statements time out once they have deleted 10 rows from one table.

    A trigger counts the rows and raises the timeout's error, so that no clock decides the test.
    """
    await sql.execute("""
        CREATE FUNCTION time_out() RETURNS trigger LANGUAGE plpgsql AS $$
        DECLARE
            name text := 'rows.' || TG_TABLE_NAME || md5(statement_timestamp()::text);
            count integer := coalesce(nullif(current_setting(name, true), ''), '0')::integer + 1;
        BEGIN
            IF count > 10 THEN
                RAISE query_canceled;
            END IF;
            PERFORM set_config(name, count::text, true);
            RETURN OLD;
        END $$""")
    for table in ("threads", "headers"):
        await sql.execute(
            f"CREATE TRIGGER time_out BEFORE DELETE ON {table} "
            "FOR EACH ROW EXECUTE FUNCTION time_out()"
        )
    async with open_saver() as opened:
        yield opened


@pytest.mark.single_server
@pytest.mark.parametrize("partition_is_old", [True, False])
async def test_expiry_gets_through_under_a_statement_timeout(
    impatient, other, sql, partition_is_old
):
    if partition_is_old:
        await only_partition_began(impatient, days_ago=90)
    idle = [f"idle {number:02}" for number in range(60)]
    for name in idle:
        await grow(impatient, 2, on(name))
    await grow(impatient, 40, on("long"))
    await age(sql, idle, 31)
    report = await impatient.amaintain(ttl=TTL)
    assert sorted(report.expired) == idle
    assert report.moved == len(report.dropped) == partition_is_old
    history = [each.checkpoint["channel_values"]["log"] async for each in other.alist(None)]
    assert history == [pages(step) for step in range(40, 0, -1)]


@pytest.mark.single_server
async def test_many_threads_are_deleted_under_a_statement_timeout(impatient, sql):
    names = list(map(str, range(30)))
    for name in names:
        for each in (impatient, impatient.for_tenant("acme")):
            await put(each, on(name), {})
    assert (await impatient.adelete_tenant("acme")).checkpoints == 30
    assert (await impatient.aprune(names, strategy="delete")).checkpoints == 30
    assert await row_counts(sql) == dict.fromkeys(TABLES, 0)


@pytest.mark.parametrize("per_page", [1, 2, 5, 2_000])
async def test_every_idle_thread_is_found_once_whatever_the_page(saver, sql, monkeypatch, per_page):
    monkeypatch.setattr(locking, "_KEYS_PER_PAGE", per_page)
    ages = {"a": 31, "b": 31, "c": 31, "d": 40, "e": 50, "f": 30.0001, "g": 29.999, "h": 0}
    owners = {None: "abcdefgh", "acme": "gh", "globex": "adf", "initech": "e"}
    for tenant, names in owners.items():
        for name in names:
            await put(saver.for_tenant(tenant) if tenant else saver, on(name), {})
    await sql.execute("UPDATE threads SET status = 'error' WHERE thread_id IN ('b', 'd', 'h')")
    for name, days in ages.items():
        await age(sql, [name], days)
    due = {None: [*"abcdef"], "globex": [*"adf"], "initech": ["e"]}
    for tenant in ("acme", "globex"):
        report = await saver.for_tenant(tenant).amaintain(ttl=TTL, dry_run=True)
        assert sorted(report.expired) == due.get(tenant, [])
    found = (await saver.amaintain(ttl=TTL)).expired_by_tenant
    assert {tenant: sorted(names) for tenant, names in found.items()} == due


async def test_tenant_expires_only_its_own_threads(saver, neglected):
    report = await saver.for_tenant("acme").amaintain(ttl=TTL)
    assert report == MaintenanceReport(["idle"], {"acme": ["idle"]})
    assert await values(saver, on("idle"))


@pytest.mark.parametrize("ttl", [30, "30d", timedelta(days=-1)])
async def test_ttl_must_be_a_duration(saver, ttl):
    with pytest.raises((TypeError, ValueError), match="ttl"):
        await saver.amaintain(ttl=ttl)


@pytest.mark.single_server
async def test_reads_and_writes_touch_one_partition_of_100(url, schema, saver, sql):
    for key in range(1, 98):
        await partitions.create(saver.scope.database, key)
    assert len(await keys_of(sql)) == 100
    touched = """
        SELECT relname FROM pg_class WHERE relispartition AND relkind = 'r' AND (
            oid IN (SELECT relation FROM pg_locks WHERE pid = pg_backend_pid())
            OR pg_stat_get_xact_numscans(oid) > 0)"""

    async def keep_session(_):
        pass

    async def use_everything(saver, name):
        await play(graphs.delta_remembering_subgraph, saver, thread(name))
        await play(graphs.transcript, saver, thread(f"{name} transcript"))
        assert [each async for each in saver.alist(thread(name))]

    class InOneTransaction(asyncpg.Connection):
        async def _reset(self):
            """The pool would roll back, and with that let go of the locks."""

        async def execute(self, script, **options):
            """So would the end of one of the saver's own transactions."""
            script = (
                "SELECT"
                if script == "COMMIT"
                else script.replace("BEGIN ISOLATION LEVEL READ COMMITTED;", "")
            )
            return await super().execute(script, **options)

    options = {"reset": keep_session, "connection_class": InOneTransaction}
    async with asyncpg.create_pool(url, min_size=1, max_size=1, **options) as pool:
        for name, cache_bytes in (
            ("first calls", 10**6),
            ("after many calls", 10**6),
            ("uncached", 0),
        ):
            worker = AsyncHeaderSaver(pool, schema=schema, cache_bytes=cache_bytes)
            await pool.execute("BEGIN")
            await use_everything(worker, name)
            names = sorted(row[0].rpartition("_")[0] for row in await pool.fetch(touched))
            await pool.execute("END")
            assert names == ["blobs", "headers", "transcripts", "writes"]


@pytest.mark.single_server
async def test_no_read_looks_for_its_thread_among_all_of_its_partition(saver, sql, schema):
    """To the planner, a partition that is newer than the statistics holds one thread."""
    await put(saver, on(), {})
    key = saver.scope.thread("t").key
    scans = "SELECT pg_stat_get_xact_numscans('threads_by_partition'::regclass)"
    async with sql.transaction():
        for reader in ("blobs", "checkpoint", "checkpoints", "history", "transcript") * 7:
            assert await sql.fetch(
                "SELECT read($1, $2, 0, NULL, '{}', $3, $4)", key, reader, REVISION, schema
            )
        assert await sql.fetchval(scans) == 0


async def test_duration_longer_than_the_calendar_is_refused(saver):
    with pytest.raises(InvalidInputError, match="ttl cannot be longer"):
        await saver.amaintain(ttl=timedelta.max)
    assert (await saver.amaintain(ttl=timedelta(days=365_250))).expired == []
