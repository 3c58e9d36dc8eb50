"""Random operations give what `InMemoryStore` gives, in the official store's order."""

import random
from contextlib import suppress

import pytest
from langgraph.store.memory import InMemoryStore

from tests.support.memories import INDEX, encrypting

LABELS = ["a", "ab", "a_", "a%", "a-b", "a b", "é", "a\\", "(a", "*"]
KEYS = ["k", "K", "", "k.1", "'; --", "%"]
SCALARS = [0, 1, 2, 9, 10, 100, -1.5, 1.0, 1e20, float("inf"), True, False, None]
SCALARS += ["x", "X", "", "10", "1", "nan", "Inf", "a\0b", "é", '"']
NAMES = ["n", "m", "a.b", "it's", "\0"]
OPERATORS = ["$eq", "$ne", "$gt", "$gte", "$lt", "$lte"]


def namespace(dice, shortest=1, longest=3):
    labels = LABELS[:3] if dice.random() < 0.7 else LABELS
    return tuple(dice.choices(labels, k=dice.randint(shortest, longest)))


def fields(dice, leaf, most, depth=0):
    def part():
        kind = dice.random()
        if kind < 0.2 and depth < 2:
            return fields(dice, leaf, 2, depth + 1)
        return [leaf(dice) for _ in range(dice.randrange(3))] if kind < 0.3 else leaf(dice)

    return {name: part() for name in dice.sample(NAMES, dice.randint(0, most))}


def scalar(dice):
    return dice.choice(SCALARS)


def condition(dice):
    if dice.random() < 0.4:
        return scalar(dice)
    numbers = [1, 9, 9.5, 2, 1e20, float("inf")]
    chosen = dice.sample(OPERATORS, dice.randint(1, 2))
    return {name: dice.choice(SCALARS if name in OPERATORS[:2] else numbers) for name in chosen}


def like(dice, value):
    """A filter that is near a stored value, since few random ones match anything."""
    if isinstance(value, dict):
        return {name: like(dice, part) for name, part in value.items() if dice.random() < 0.4}
    return dice.choice([value, value, {dice.choice(OPERATORS[:2]): value}, condition(dice)])


def fits(value, filter):
    """The model's verdict on one item. Where it cannot compare, it raises, and we find no match."""
    model = InMemoryStore()
    model.put(("only",), "one", value)
    with suppress(TypeError, ValueError):
        return bool(model.search((), filter=filter))
    return False


def named(item):
    return item.namespace, item.key, item.value


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("serde", [None, encrypting()], ids=["in clear", "encrypted"])
async def test_it_agrees_with_the_in_memory_store(open_saver, pgvector, serde, seed):
    dice, model = random.Random(seed), InMemoryStore(index=INDEX)
    written = []  # Oldest first.
    hits = 0
    async with open_saver(serde=serde) as one, open_saver(serde=serde) as two:
        writer, reader = (each.store(index=INDEX, unencrypted_vectors=True) for each in (one, two))
        await writer.setup()
        for step in range(600):
            action = dice.random()
            name = namespace(dice), dice.choice(KEYS)
            if written and dice.random() < 0.4:
                name = dice.choice(written)
            limit, offset = dice.choice([0, 1, 3, 500, 500, 2_000]), dice.choice([0, 0, 1, 4])
            if action < 0.45:
                written = [each for each in written if each != name]
                model.delete(*name)  # Or the model would keep the old text's vector.
                if action < 0.05:
                    await writer.adelete(*name)
                    continue
                value = fields(dice, scalar, 5) | {"text": f"text {step}"}
                index = dice.choice([None, None, None, False])
                model.put(*name, value, index)
                await writer.aput(*name, value, index)
                written.append(name)
            elif action < 0.5:
                expected, found = model.get(*name), await reader.aget(*name)
                assert (found and named(found)) == (expected and named(expected))
            elif action < 0.9:
                prefix, filter = namespace(dice, 0, 1), fields(dice, condition, 2)
                if written and dice.random() < 0.5:
                    filter = like(dice, model.get(*dice.choice(written)).value)
                query = dice.choice([None, f"query {step}"])
                expected = [
                    item
                    for item in model.search(prefix, query=query, limit=1_000)
                    if fits(item.value, filter)
                ]
                expected.sort(key=lambda item: -written.index(named(item)[:2]))
                expected.sort(key=lambda item: 2 if item.score is None else -item.score)
                expected = expected[offset : offset + limit]
                found = await reader.asearch(
                    prefix, query=query, filter=filter, limit=limit, offset=offset
                )
                assert list(map(named, found)) == list(map(named, expected)), filter
                scores = [item.score for item in expected]
                assert [item.score for item in found] == pytest.approx(scores, abs=1e-5)
                hits += bool(filter and found)
            else:
                living = InMemoryStore()  # The model also lists namespaces that were only read.
                for each in written:
                    living.put(*each, {})
                asked = {"prefix": namespace(dice, 0, 2), "suffix": namespace(dice, 0, 1)}
                asked["max_depth"] = dice.choice([None, 0, 1, 2])
                everything = await reader.alist_namespaces(**asked, limit=1_000)
                assert sorted(everything) == living.list_namespaces(**asked, limit=1_000)
                page = await reader.alist_namespaces(**asked, limit=limit, offset=offset)
                assert page == everything[offset : offset + limit]
    assert hits > 15
