"""Checkpoints made by hand, and ways to look at what is stored."""

import asyncio
import itertools
import secrets
from datetime import UTC, datetime, timedelta

import msgspec
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

from langgraph_checkpoint_headers.demo import corpus
from langgraph_checkpoint_headers.storage import envelope

TABLES = ("threads", "headers", "blobs", "writes", "transcripts")
_ids = itertools.count(1)


def on(thread_id="t", **more):
    return {"configurable": {"thread_id": thread_id, "checkpoint_ns": "", **more}}


def id_of(config):
    return config["configurable"]["checkpoint_id"]


def checkpoint(values, id=None, **fields):
    return {
        "v": 4,
        "id": id or f"{next(_ids):012}",
        "ts": datetime.now(UTC).isoformat(),
        "channel_values": values,
        "channel_versions": {name: f"{next(_ids):032}.{secrets.token_hex(4)}" for name in values},
        "versions_seen": {},
        "updated_channels": None,
    } | fields


async def put(saver, config, values, metadata=None, id=None, **fields):
    made = checkpoint(values, id, **fields)
    return await saver.aput(config, made, metadata or {}, made["channel_versions"])


async def values(saver, config):
    saved = await saver.aget_tuple(config)
    return saved and saved.checkpoint["channel_values"]


async def listed(items):
    return [each async for each in items]


async def ids(saver, config):
    return [id_of(each.config) async for each in saver.alist(config)]


def pages(count, start=0):
    return [corpus.prose(1_000 * number, 1_000) for number in range(start, start + count)]


async def grow(saver, steps, config=None):
    """Put a list that gains a page at each step, and return each checkpoint's config."""
    configs = [config or on()]
    for step in range(1, steps + 1):
        configs.append(await put(saver, configs[-1], {"log": pages(step), "step": step}))
    return configs[1:]


def encrypting(key=b"k" * 32):
    return EncryptedSerializer.from_pycryptodome_aes(key=key)


async def row_counts(sql):
    return {table: await sql.fetchval(f"SELECT count(*) FROM {table}") for table in TABLES}


async def decoded_bytes(sql):
    """All that is stored and not encrypted, decompressed."""
    found = []
    for table, column in zip(TABLES[1:], ("body", "data", "data", "data"), strict=True):
        for [data] in await sql.fetch(f"SELECT {column} FROM {table} WHERE {column} IS NOT NULL"):
            packed = data if table == "blobs" else data[4:]
            inner, _, cipher_name = msgspec.msgpack.decode(packed)
            found.append(inner if cipher_name else envelope.unpack(packed, None))
    return b"".join(found)


async def age(sql, thread_ids, days):
    moment = datetime.now(UTC) - timedelta(days=days)
    await sql.execute(
        "UPDATE threads SET updated_at = $2, active_minute = $3 WHERE thread_id = ANY ($1::text[])",
        thread_ids,
        moment,
        int(moment.timestamp() // 60),
    )


async def until(condition):
    async with asyncio.timeout(60):
        while not (found := await condition()):
            await asyncio.sleep(0.005)
    return found


async def mark_time(sql):
    """Return a function that puts every row back as it is now, as a failover would."""
    async with sql.transaction(isolation="repeatable_read"):
        rows = {table: await sql.fetch(f"TABLE {table}") for table in TABLES}

    async def rewind():
        async with sql.transaction():
            for table in TABLES:
                await sql.execute(f"DELETE FROM {table}")
            for table, found in rows.items():
                if found:
                    places = ", ".join(f"${n + 1}" for n in range(len(found[0])))
                    await sql.executemany(f"INSERT INTO {table} VALUES ({places})", found)

    return rewind
