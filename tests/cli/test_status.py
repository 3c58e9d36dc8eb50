from datetime import timedelta

from langgraph_checkpoint_headers.postgres.schema import REVISION
from tests.support import graphs
from tests.support.checkpoints import age, grow, on
from tests.support.commands import as_json
from tests.support.graphs import echo, thread, turns
from tests.support.partitions import only_partition_began


async def test_status_shows_sizes_and_whether_maintenance_is_overdue(run, saver):
    await grow(saver.for_tenant("acme"), 30, on("large"))
    await grow(saver, 1, on("small"))
    found = as_json(await run("status --json"))
    assert (found["revision"], found["threads"], found["maintenance_overdue"]) == (
        REVISION,
        2,
        False,
    )
    assert [(e["tenant"], e["thread_id"]) for e in found["largest_threads"]] == [
        ("acme", "large"),
        (None, "small"),
    ]
    assert found["bytes"] > found["partitions"][0]["bytes"] > found["largest_threads"][0]["bytes"]
    await only_partition_began(saver, days_ago=30)
    assert "overdue" in (await run("status")).stdout
    await run("maintain")
    assert "up to date" in (await run("status")).stdout


async def test_status_counts_threads_by_status_and_tenant(run, saver, sql):
    await turns(graphs.asking(saver), 1, thread("waiting"))
    for name in ("a", "b"):
        await turns(echo(saver.for_tenant("acme")), 1, thread(name))
    await age(sql, ["b"], 9)
    # As the first load of a run leaves it.
    await sql.execute("SELECT lock_or_create_thread(gen_random_uuid(), '', 'empty')")
    found = as_json(await run("status --json"))
    assert found["threads_by_status"] == {"done": 2, "interrupted": 1}
    assert found["threads_by_tenant"] == {"acme": 2, "": 1}
    assert (found["longest_idle"]["tenant"], found["longest_idle"]["thread_id"]) == ("acme", "b")
    assert "acme" in (await run("status")).stdout


async def test_status_says_when_maintenance_and_expiry_last_ran(run, saver):
    async def have_run():
        found = as_json(await run("status --json"))
        return bool(found["maintained_at"]), bool(found["expired_at"])

    await saver.amaintain(ttl=timedelta(days=30), dry_run=True)
    await saver.for_tenant("acme").amaintain(ttl=timedelta(days=30))
    assert await have_run() == (False, False)
    await saver.amaintain()
    assert await have_run() == (True, False)
    await saver.amaintain(ttl=timedelta(days=30))
    assert await have_run() == (True, True)


async def test_check_fails_while_something_needs_a_person(run, saver, sql):
    await turns(echo(saver, interrupt_before=["reply"]), 1)
    assert (await run("status --check")).returncode == 0
    await sql.execute(
        "UPDATE threads SET claim = 1, claim_attempt = 1, claimed_until = '2000-01-01'"
    )
    abandoned = await run("status --check")
    assert abandoned.returncode == 1 and "--status abandoned" in abandoned.stdout
    assert (await run("status")).returncode == 0
    await saver.adelete_thread("t")
    await only_partition_began(saver, days_ago=30)
    assert "overdue" in as_json(await run("status --check --json"), code=1)["problems"][0]
    assert (await run("status --check", schema="not_migrated")).returncode == 3


async def test_version_needs_no_database(run):
    assert f"revision {REVISION}" in (await run("--version", url="")).stdout
