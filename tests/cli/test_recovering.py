"""`restore`, and `verify --repair`."""

from datetime import timedelta

import pytest
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

from langgraph_checkpoint_headers import AsyncHeaderSaver, HeaderSaverError
from tests.support import graphs
from tests.support.checkpoints import age, encrypting, grow, ids, listed, on, row_counts, values
from tests.support.commands import as_json
from tests.support.graphs import echo, log_of, play, state_of, thread, turns
from tests.support.partitions import only_partition_began

KEY, WRONG_KEY = b"k" * 32, b"w" * 32


class Unauthenticated:
    """With the wrong key, it returns nonsense and raises nothing."""

    def __init__(self, key):
        self.table = bytes(byte ^ key for byte in range(256))

    def encrypt(self, plaintext):
        return "xor", plaintext.translate(self.table)

    def decrypt(self, name, ciphertext):
        return ciphertext.translate(self.table)


XOR, WRONG_XOR = (EncryptedSerializer(Unauthenticated(key)) for key in (0x55, 0x2A))


@pytest.fixture
async def backup(url, schema, sql):
    """A saver on a second schema, whose partitions differ."""
    async with AsyncHeaderSaver.from_conn_string(
        url, schema=f"{schema}_b", serde=encrypting()
    ) as saver:
        await saver.setup()
        await only_partition_began(saver, days_ago=40)
        yield saver
    await sql.execute(f"DROP SCHEMA {schema}_b CASCADE")


@pytest.fixture
def restore(run, url, schema):
    return lambda line: run(f"restore --from {url} --from-schema {schema}_b --json {line}")


@pytest.mark.parametrize("script", [graphs.transcript, graphs.deltas, graphs.two_interrupts])
async def test_restored_thread_reads_as_in_the_backup(backup, restore, open_saver, run, script):
    await play(script, backup.for_tenant("acme"), thread(user_id="u1"))
    expected = await listed(backup.for_tenant("acme").alist(thread()))
    assert as_json(await restore("t --tenant acme"))["restored"] == {"t": len(expected)}
    async with open_saver(serde=encrypting()) as saver:
        assert await listed(saver.for_tenant("acme").alist(thread())) == expected
        [[before], [after]] = [
            await listed(each.for_tenant("acme").alist_threads()) for each in (backup, saver)
        ]
    for name in ("status", "metadata", "created_at"):
        assert getattr(after, name) == getattr(before, name)
    assert as_json(await run(f"verify --json --serde {__name__}:KEY"))["threads"] == 1


async def test_expired_thread_comes_back_goes_on_and_stays(
    backup, restore, open_saver, sql, schema
):
    await turns(echo(backup, graphs.DeltaLog), 3)
    await sql.execute(f"UPDATE {schema}_b.threads SET updated_at = '2001-01-01'")
    async with open_saver(serde=encrypting()) as saver:
        await turns(echo(saver, graphs.DeltaLog), 1)
        await age(sql, ["t"], 40)
        assert (await saver.amaintain(ttl=timedelta(days=30))).expired == ["t"]
        as_json(await restore("t"))
        assert (await saver.amaintain(ttl=timedelta(days=30))).expired == []
        await turns(echo(saver, graphs.DeltaLog), 1, thread(), 3)
    async with open_saver(serde=encrypting()) as other:
        assert (await state_of(echo(other, graphs.DeltaLog)))[0]["log"] == log_of(4)


async def test_restore_leaves_a_live_thread_alone_and_names_a_missing_one(
    backup, restore, saver, other, sql
):
    for name in ("live", "lost"):
        await grow(backup, 3, on(name))
    await grow(saver, 1, on("live"))
    report = as_json(await restore("live mistyped lost"), code=1)
    assert report["restored"] == {"lost": 3}
    assert [each["thread_id"] for each in report["failed"]] == ["live", "mistyped"]
    assert (await values(other, on("live")))["step"] == 1
    assert (await row_counts(sql))["threads"] == 2


async def test_backup_that_is_not_migrated_is_named(run, url):
    done = await run(f"restore --from {url} --from-schema nowhere t")
    assert done.returncode == 3 and "In the backup" in done.stderr


def spoil(table, column):
    return (
        f"UPDATE {table} SET {column} = set_byte({column}, 5, get_byte({column}, 5) # 1) WHERE {{}}"
    )


DAMAGE = {
    "lost blob": ("blobs", "chain, position", "DELETE FROM blobs WHERE {}"),
    "spoilt blob": ("blobs", "chain, position", spoil("blobs", "data").replace(", 5", ", 1")),
    "spoilt header": ("headers", "checkpoint_id", spoil("headers", "body")),
    "spoilt write": ("writes", "seq, call_id", spoil("writes", "data")),
}


async def readable_states(graph, checkpoints):
    """By checkpoint id. This asks LangGraph, and so knows nothing of how a repair decides."""
    found = {}
    for checkpoint_id in checkpoints:
        try:
            state = await graph.aget_state(on(checkpoint_id=checkpoint_id))
        except HeaderSaverError:
            continue
        found[checkpoint_id] = state.values, state.next
    return found


@pytest.mark.single_server
@pytest.mark.parametrize("state", [graphs.Log, graphs.DeltaLog])
@pytest.mark.parametrize("kind", DAMAGE)
async def test_repair_keeps_what_was_readable_and_the_thread_goes_on(
    run, open_saver, sql, state, kind
):
    table, order, statement = DAMAGE[kind]
    async with open_saver(cache_bytes=0) as saver:
        graph = echo(saver, state)
        for share in (0.3, 0.6, 1):
            await saver.adelete_thread("t")
            for turn in range(4):
                await graph.ainvoke({"log": [f"turn {turn} " * 200]}, thread())
            checkpoints = await ids(saver, on())
            whole = await readable_states(graph, checkpoints)
            place = int(share * (await sql.fetchval(f"SELECT count(*) FROM {table}") - 1))
            chosen = f"ctid = (SELECT ctid FROM {table} ORDER BY {order} OFFSET {place} LIMIT 1)"
            await sql.execute(statement.format(chosen))
            readable = await readable_states(graph, checkpoints)
            assert readable != whole

            before = await row_counts(sql)
            [foreseen] = as_json(await run("verify --repair t --dry-run --json"))["repairs"]
            assert await row_counts(sql) == before
            assert as_json(await run("verify --repair t --json"))["repairs"] == [foreseen]
            kept = await ids(saver, on())
            assert (foreseen["removed"], foreseen["latest"]) == (12 - len(kept), kept[0])
            assert await readable_states(graph, kept) == {id: whole[id] for id in kept}
            if state is graphs.Log or table == "blobs":
                assert kept == [*readable]
            as_json(await run("verify --json"))
            log = whole[kept[0]][0].get("log", [])
            assert (await graph.ainvoke({"log": ["again"]}, thread()))["log"][: len(log)] == log


@pytest.mark.parametrize(
    "damage",
    ["DELETE FROM transcripts WHERE seq = 4", spoil("transcripts", "data").format("seq = 4")],
)
async def test_repair_goes_back_to_before_a_transcripts_damage(run, saver, other, sql, damage):
    for turn in range(3):
        await graphs.talking(saver, graphs.Transcript).ainvoke({"messages": f"{turn}"}, thread())
    await sql.execute(damage)
    [done] = as_json(await run("verify --repair t --json"))["repairs"]
    graph = graphs.talking(other, graphs.Transcript)
    assert len((await graph.aget_state(on(checkpoint_id=done["latest"]))).values["messages"]) == 3
    assert len((await graph.ainvoke({"messages": "again"}, thread()))["messages"]) == 5
    as_json(await run("verify --json"))


async def test_repair_removes_what_replays_a_missing_checkpoint(run, saver, other, sql):
    await turns(echo(saver, graphs.DeltaLog), 1)
    await sql.execute("DELETE FROM headers WHERE metadata->>'step' = '0'")
    [done] = as_json(await run("verify --repair t --json"))["repairs"]
    assert (done["removed"], done["kept"]) == (1, 1)
    as_json(await run("verify --json"))


@pytest.mark.parametrize(
    ("right", "wrong"), [("KEY", None), ("KEY", "WRONG_KEY"), ("XOR", "WRONG_XOR")]
)
async def test_repair_never_takes_a_wrong_key_for_damage(run, open_saver, sql, right, wrong):
    async with open_saver(serde=encrypting() if right == "KEY" else XOR) as saver:
        await grow(saver, 4)
        await turns(echo(saver), 2, thread("small"))
    await sql.execute(
        spoil("headers", "body").format(
            "checkpoint_id = "
            + repr(await sql.fetchval("SELECT head_id FROM threads WHERE thread_id = 't'"))
        )
    )
    before = await row_counts(sql)
    option = f"--serde {__name__}:{wrong}" if wrong else ""
    report = as_json(await run(f"verify --repair t small --json {option}"), code=1)
    assert all("key" in each["error"] for each in report["failed"]) and not report["repairs"]
    assert await row_counts(sql) == before
    report = as_json(await run(f"verify --repair t small --json --serde {__name__}:{right}"))
    assert [each["removed"] for each in report["repairs"]] == [1, 0]


async def test_repair_must_be_told_which_threads(run):
    assert (await run("verify --repair")).returncode == 2
