import asyncio
from contextlib import suppress
from datetime import timedelta

import pytest
import typer
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

from langgraph_checkpoint_headers import DecodingError
from langgraph_checkpoint_headers.cli import arguments
from langgraph_checkpoint_headers.postgres.schema import REVISION
from tests.support import graphs
from tests.support.checkpoints import age, encrypting, grow, ids, on, put, values
from tests.support.commands import as_json
from tests.support.databases import psql
from tests.support.graphs import echo, log_of, play, state_of, thread, turns

OLD_KEY, NEW_KEY = b"o" * 32, b"n" * 32
DELTA_GRAPH = echo(None, graphs.DeltaLog)


class Rotating:
    """Writes with the new key, and reads with both."""

    old, new = encrypting(OLD_KEY).cipher, encrypting(NEW_KEY).cipher
    encrypt = new.encrypt

    def decrypt(self, name, data):
        with suppress(ValueError):
            return self.new.decrypt(name, data)
        return self.old.decrypt(name, data)


ROTATING = EncryptedSerializer(Rotating())


async def test_upgrade_migrates_or_prints_its_sql(run, url, sql, schema):
    script = (await run("upgrade --sql", url="", schema=f"{schema}_b")).stdout
    psql(url, script)
    assert as_json(await run("upgrade --json", schema=f"{schema}_b"))["before"] == REVISION
    await sql.execute(f"DROP SCHEMA {schema}_b CASCADE")


async def test_maintain_and_prune_have_dry_runs(run, saver, sql):
    for name in ("busy", "idle", "forgotten"):
        await grow(saver, 3, on(name))
    await age(sql, ["idle"], 8)
    await age(sql, ["forgotten"], 31)
    for option, left in (("--dry-run", 9), ("", 6)):
        assert as_json(await run(f"maintain --ttl 30d --json {option}"))["expired"] == ["forgotten"]
        assert len(await ids(saver, None)) == left
    for option, left in (("--dry-run", 6), ("", 4)):
        assert as_json(await run(f"prune --idle-for 1w --json {option}"))["checkpoints"] == 2
        assert len(await ids(saver, None)) == left
    report = as_json(await run("prune busy busy mistyped --keep 2 --json"), code=1)
    assert report["threads"] == 1
    assert (report["checkpoints"], report["failed"][0]["thread_id"]) == (1, "mistyped")


async def test_threads_filters_and_pages(run, saver):
    await turns(graphs.asking(saver), 1, thread("a", user_id="7", tier=2))
    await turns(echo(saver), 1, thread("b"))
    await turns(echo(saver.for_tenant("acme")), 1, thread("c"))

    async def names(options):
        return [each["thread_id"] for each in as_json(await run(f"threads --json {options}"))]

    assert await names("") == ["b", "a"]
    assert await names("--tenant acme") == ["c"]
    for options in ("--status Interrupted", "--filter user_id=7", """--filter '{"tier": 2}'"""):
        assert await names(options) == ["a"]
    hint = (await run("threads --limit 1")).stdout.partition("add ")[2]
    assert await names(hint) == ["a"]


async def test_show_gives_history_values_interrupts_and_errors(run, saver):
    await turns(graphs.asking(saver, graphs.DeltaLog), 1)
    found = as_json(await run("show t --json"))
    assert found["values"]["log"]["writes_since"] == [["turn 0"]]
    assert len(found["history"]) == 2 and "first?" in str(found["interrupts"])
    rebuilt = as_json(await run(f"show t --json --graph {__name__}:DELTA_GRAPH"))
    assert rebuilt["values"]["log"] == ["turn 0"]
    with suppress(RuntimeError):
        await turns(graphs.failing(saver), 1, thread("broken"))
    assert "the tool broke" in (await run("show broken")).stdout
    await play(graphs.transcript, saver, thread("talk"))
    assert as_json(await run("show talk --json"))["values"]["messages"][-2]["content"] == "c"
    assert (await run("show unknown")).exit_code == 1


async def test_users_text_is_not_interpreted_by_the_terminal(run, saver):
    hostile = "[/bold]\x1b[2J\x9b\u202e"
    await put(saver, on(hostile), {hostile: hostile}, {hostile: hostile})
    for line in ("threads", "status", f"show '{hostile}'", "threads --json", f"show 'x{hostile}'"):
        done = await run(line)
        assert "[/bold]" in done.output and not {"\x1b", "\x9b", "\u202e"} & set(done.output)


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM blobs WHERE position = 0",
        "DELETE FROM transcripts WHERE seq = 1",
        "DELETE FROM headers WHERE metadata->>'step' = '0'",
    ],
)
async def test_verify_lists_the_threads_that_do_not_rebuild(run, saver, sql, damage):
    await play(graphs.transcript, saver.for_tenant("acme"))
    await turns(echo(saver, graphs.DeltaLog), 5)
    await saver.acopy_thread("t", "pruned")
    await saver.aprune(["pruned"])
    report = as_json(await run("verify --json"))
    assert (report["threads"], report["checkpoints"]) == (3, 31)
    await sql.execute(damage)
    await grow(saver, 2, on("sound"))
    failed = {each["thread_id"] for each in as_json(await run("verify --json"), code=1)["failed"]}
    assert "t" in failed and "sound" not in failed


async def test_rekey_under_load_leaves_nothing_under_the_old_key(run, open_saver):
    scripts = graphs.chat, graphs.transcript, graphs.deltas
    async with open_saver(serde=encrypting(OLD_KEY)) as saver:
        for script in scripts:
            await play(script, saver.for_tenant("acme"), thread(script.__name__))
        await saver.for_tenant("acme").aprune(["deltas"])
        for name in "abcd":
            await turns(echo(saver, graphs.DeltaLog), 5, thread(name))
    counts = dict.fromkeys("abcd", 5)
    async with open_saver(serde=ROTATING) as saver:
        rekeying = asyncio.create_task(run(f"rekey --json --serde {__name__}:ROTATING"))

        async def converse(name):
            while not rekeying.done():
                await turns(echo(saver, graphs.DeltaLog), 1, thread(name), counts[name])
                counts[name] += 1

        await asyncio.gather(*map(converse, counts))
    assert as_json(await rekeying)["threads"] == 7 and min(counts.values()) > 5
    assert as_json(await run(f"verify --json --serde {__name__}:NEW_KEY"))["threads"] == 7
    async with open_saver(serde=encrypting(NEW_KEY)) as saver:
        for name, count in counts.items():
            state = await state_of(echo(saver, graphs.DeltaLog), thread(name))
            assert state[0]["log"] == log_of(count)
    async with open_saver(serde=encrypting(OLD_KEY)) as saver:
        with pytest.raises(DecodingError):
            await values(saver.for_tenant("acme"), on("chat"))


async def test_rekey_encrypts_threads_in_clear_only_when_asked(run, saver, open_saver):
    await play(graphs.transcript, saver.for_tenant("clear"))
    await turns(echo(saver), 1, thread("begun in clear"))
    async with open_saver(serde=encrypting(OLD_KEY)) as with_key:
        await turns(echo(with_key), 1, thread("begun in clear"), 1)
        await turns(echo(with_key), 1)

    async def rekey(options):
        report = as_json(await run(f"rekey --json --serde {__name__}:ROTATING {options}"))
        return report["threads"], report["left_in_clear_by_tenant"]

    async def verifies(options):
        return (await run(f"verify {options}")).exit_code == 0

    assert await rekey("--dry-run --include-clear") == (3, {})
    assert await verifies(f"--serde {__name__}:OLD_KEY")
    assert await rekey("") == (2, {"clear": 1})
    assert await verifies("--tenant clear") and await verifies(f"--serde {__name__}:NEW_KEY")
    assert "--include-clear" in (await run(f"rekey --serde {__name__}:NEW_KEY")).stdout
    assert await rekey("--include-clear") == (3, {})
    assert not await verifies("--tenant clear")


@pytest.mark.parametrize(
    "line",
    [
        "verify",
        "threads",
        "show t",
        "prune --idle-for 1d",
        "maintain --ttl 1d",
        f"rekey --serde {__name__}:NEW_KEY",
    ],
)
async def test_mistyped_tenant_is_an_error(run, saver, line):
    await grow(saver.for_tenant("acme"), 1)
    done = await run(f"{line} --tenant acne")
    assert done.exit_code == 2 and "'acne' has no threads" in done.stderr
    assert (await run(f"{line} --tenant acme")).exit_code == 0


async def test_demo_runs_to_its_prune_and_cleans_up(run, url, sql):
    report = as_json(await run(f"demo --turns 20 --json --url {url}"))
    assert report["messages"] == 80 and 0 < report["freed_bytes"] < report["stored_bytes"]
    assert not await sql.fetch("SELECT FROM pg_namespace WHERE nspname ~ '_demo_'")


@pytest.mark.parametrize(
    ("line", "code", "advice"),
    [
        ("status --url ''", 2, "DATABASE_URL"),
        ("status --url nonsense", 2, "postgresql://"),
        ("status --schema absent", 3, "checkpoint-headers upgrade"),
        ("maintain --ttl 30", 2, "30d"),
        ("maintain --ttl 6m", 2, "minutes or months"),
        ("prune", 2, "--idle-for"),
        ("prune --idle-for 1d --strategy delete", 2, "maintain"),
        ("threads --filter user", 2, "key=text"),
        ("dump --exclude user", 2, "--exclude takes key=text"),
        ("dump --exclude team=qa --exclude team=dev", 2, "'team' twice"),
        ("""threads --filter team=qa --filter '{{"team": 1}}'""", 2, "'team' twice"),
        ("upgrade --from 0001", 2, "--sql"),
        ("downgrade base --discard --from 0002", 2, "--sql"),
        ("verify --serde os:getenv", 2, "--serde"),
        ("threads --after 5", 2, "cursor"),
        ("threads --tenant ''", 2, "needs a name"),
        ("verify --serde absent:key", 2, "absent"),
        ("verify --serde os:sep", 2, "16, 24 or 32"),
        ("verify --serde os:environ", 2, "not a serializer"),
        ("rekey", 2, "--serde"),
        ("import --from {url}", 3, "setup()"),
    ],
)
async def test_mistake_gets_advice_and_an_exit_code(run, url, line, code, advice):
    done = await run(line.format(url=url))
    assert (done.exit_code, advice in done.stderr) == (code, True), done.stderr


@pytest.mark.parametrize(
    ("text", "hours"),
    [
        ("30d", 720),
        ("12H", 12),
        ("1h30m", 1.5),
        (" 2 weeks", 336),
        ("1.5 days", 36),
        ("90min", 1.5),
        ("59m60s", 1),
    ],
)
def test_durations_are_read_as_people_write_them(text, hours):
    assert arguments.duration(text) == timedelta(hours=hours)


@pytest.mark.parametrize(
    "text", ["", "30", "d", "-1d", "1M", "6m", "1y6m", "6m1h", "1 month", "1,5d", "999999999y"]
)
def test_unclear_duration_is_refused(text):
    with pytest.raises(typer.BadParameter):
        arguments.duration(text)
