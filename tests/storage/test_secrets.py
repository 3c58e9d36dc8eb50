import secrets

import pytest
from langgraph.types import Command, interrupt
from pydantic import BaseModel, SecretStr

from langgraph_checkpoint_headers import DecodingError
from langgraph_checkpoint_headers.storage import metadata
from tests.support import graphs
from tests.support.checkpoints import TABLES, decoded_bytes, encrypting, on, put, row_counts, values
from tests.support.graphs import echo, thread
from tests.support.proxy import proxy_to

SECRET = "my PIN is 8841"


async def store_the_secret_everywhere(saver):
    graph = echo(saver, node=lambda _: {"log": [interrupt(SECRET)]})
    await graph.ainvoke({"log": [SECRET], "goal": SECRET}, thread())
    await graph.ainvoke(Command(resume=SECRET), thread())
    said = {"messages": [("user", SECRET)]}
    await graphs.talking(saver, graphs.Transcript).ainvoke(said, thread("transcript"))
    await put(saver, on("extras"), {"raw": SECRET.encode()}, pending_sends=[SECRET])


@pytest.mark.parametrize("is_encrypted", [True, False])
async def test_with_a_cipher_no_state_reaches_the_database(url, open_saver, sql, is_encrypted):
    serde = encrypting() if is_encrypted else None
    async with proxy_to(url) as proxy, open_saver(proxy.url, serde=serde) as saver:
        await store_the_secret_everywhere(saver)
        stored = await decoded_bytes(sql)
        for table in TABLES:
            stored += str(await sql.fetch(f"SELECT t::text FROM {table} t")).encode()
        await saver.aprune(["t", "transcript"])
    for place in (stored, await decoded_bytes(sql), b"".join(proxy.requests)):
        assert (b"PIN is" in place) != is_encrypted


class Login(BaseModel):
    user: str
    password: str


async def test_credentials_that_a_server_repeats_in_metadata_are_not_stored(saver, other, sql):
    configurable = {
        "openai_api_key": SECRET,
        "service": {"host": "h", "password": SECRET, "hooks": [{"url": "u", "auth": SECRET}]},
        "login": Login(user="u1", password=SECRET),
        "wrapped": SecretStr(SECRET),
        "user_id": "u1",
    }
    await put(saver, on(**configurable), {}, configurable)
    assert (await other.aget_tuple(on())).metadata == {
        "service": {"host": "h", "hooks": [{"url": "u"}]},
        "login": {"user": "u1"},
        "user_id": "u1",
    }
    stored = await decoded_bytes(sql)
    for table in ("threads", "headers"):
        stored += str(await sql.fetch(f"SELECT metadata FROM {table}")).encode()
    assert b"user_id" in stored and b"PIN is" not in stored
    assert configurable["service"]["password"] == SECRET


async def test_each_dropped_name_is_logged_once_and_its_value_never(saver, caplog):
    name = f"api_key_{secrets.token_hex(4)}"
    await graphs.turns(echo(saver), 2, thread(**{name: SECRET}))
    assert caplog.text.count(name) == 1 and SECRET not in caplog.text


def test_import_drops_every_doubtful_name_but_those_it_is_told_to_keep():
    own = {
        "writes": {"login": {"password": "state"}},
        "parents": {"auth": "1"},
        "counters_since_delta_snapshot": {"secrets": [1, 1]},
    }
    given = own | {"account_key": "A", "page_token": "p", "service": {"password": "x", "port": 1}}
    assert metadata.split_imported(given, keep=["page_token"]) == (
        own | {"page_token": "p", "service": {"port": 1}},
        {"account_key", "password"},
    )


async def test_equal_plaintexts_leave_no_equal_checksum(open_saver, sql):
    async with open_saver(serde=encrypting()) as saver:
        for name in "ab":
            await put(saver, on(name), {"pin": SECRET})
    assert len({row[0] for row in await sql.fetch("SELECT manifest->'pin'->>2 FROM headers")}) == 2


@pytest.mark.parametrize("serde", [None, encrypting(b"w" * 32)], ids=["no key", "wrong key"])
async def test_wrong_key_raises_and_removes_nothing(open_saver, sql, serde):
    async with open_saver(serde=encrypting()) as saver, open_saver(serde=serde) as stranger:
        await store_the_secret_everywhere(saver)
        before = await row_counts(sql)
        for call in (values(stranger, on()), stranger.aprune(["t"])):
            with pytest.raises(DecodingError, match="key"):
                await call
        assert await row_counts(sql) == before
