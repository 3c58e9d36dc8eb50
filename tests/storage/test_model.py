import copy
import random

import pytest

from tests.support.checkpoints import (
    checkpoint,
    decoded_bytes,
    encrypting,
    grow,
    id_of,
    on,
    pages,
    values,
)


def mutate(state, rng):
    text = pages(1, rng.randrange(300))[0][: rng.randrange(1_000)]
    log, files = state.setdefault("log", []), state.setdefault("files", {})
    at, name = rng.randrange(len(log) + 1), f"file{rng.randrange(5)}"
    rng.choice(
        [
            lambda: log.append(text),
            lambda: log.extend([text, text]),
            lambda: log.insert(at, {"nested": [text]}),
            lambda: log.__delitem__(slice(at, at + 2)),
            lambda: log.__delitem__(slice(1)),
            lambda: rng.shuffle(log),
            lambda: files.update({name: files.get(name, "")[:500] + text}),
            lambda: files.pop(name, None),
            lambda: state.update(scalar=rng.choice([None, b"", "", 0, False, 1.5, text])),
            lambda: state.pop(rng.choice(["scalar", "scalar", "files"]), None),
        ]
    )()


@pytest.mark.parametrize("seed", range(6))
async def test_random_puts_edits_forks_and_reopenings_match_deep_copies(open_saver, seed):
    rng = random.Random(seed)
    serde = encrypting() if seed % 3 == 0 else None
    model, parent = {}, None
    for _ in range(4):
        async with (
            open_saver(serde=serde) as one,
            open_saver(serde=serde, cache_bytes=9_000) as two,
        ):
            for _ in range(40):
                saver = rng.choice([one, one, one, two])
                if model and rng.random() < 0.15:
                    parent = rng.choice(list(model))
                if parent and rng.random() < 0.5:
                    assert (await saver.aget_tuple(on(checkpoint_id=parent))).checkpoint == (
                        model[parent]
                    )
                before = model.get(parent) or checkpoint({})
                state = copy.deepcopy(before["channel_values"])
                for _ in range(rng.randrange(4)):
                    mutate(state, rng)
                is_replacing = model and rng.random() < 0.08
                made = checkpoint(state, rng.choice(list(model)) if is_replacing else None)
                old = before["channel_values"]
                same = [
                    name for name in state if name in old and repr(old[name]) == repr(state[name])
                ]
                changed = {k: v for k, v in made["channel_versions"].items() if k not in same}
                made["channel_versions"] |= {k: before["channel_versions"][k] for k in same}
                await saver.aput(on(checkpoint_id=parent), made, {}, changed)
                model[parent := made["id"]] = copy.deepcopy(made)
            assert {id_of(e.config): e.checkpoint async for e in one.alist(on())} == model


async def test_storage_grows_with_what_changed(saver, sql):
    await grow(saver, 200)
    text = len("".join(pages(200)))
    assert text < len(await decoded_bytes(sql)) < 6 * text
    assert await sql.fetchval("SELECT max(octet_length(body)) FROM headers") < 400


async def test_checkpoint_needs_no_ancestor(saver, other, sql):
    head = (await grow(saver, 80))[-1]
    await sql.execute("DELETE FROM headers WHERE checkpoint_id <> $1", id_of(head))
    assert await values(other, on()) == {"log": pages(80), "step": 80}
