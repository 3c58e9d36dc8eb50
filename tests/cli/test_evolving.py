import pytest
from langgraph.checkpoint.memory import InMemorySaver

from tests.evolving.shop import chain, new_shop, shop, state_with
from tests.support.checkpoints import encrypting
from tests.support.commands import as_json
from tests.support.graphs import thread

CHECK = "check --graph tests.evolving.shop:graph"
EVOLVE = "evolve --graph tests.evolving.shop:builder --changes tests.evolving.shop:changes"
WITH_KEY = new_shop(InMemorySaver(serde=encrypting()))


async def test_check_stops_a_deploy_until_every_tenant_is_evolved(run, saver):
    for number in range(4):
        await shop(saver).ainvoke({"cart": []}, thread(f"t{number}"))
    await shop(saver.for_tenant("acme")).ainvoke({"cart": []}, thread("t0"))
    other_graph = {"metadata": {"graph": "other"}}
    await chain(state_with(x=int), saver, node=lambda _: None).ainvoke(
        {"x": 1}, thread() | other_graph
    )

    found = as_json(await run(f"{CHECK} --json"), 1)
    assert found["threads"] == 6
    assert [(e["kind"], e["name"], e["threads"], len(e["examples"])) for e in found["misfits"]] == [
        ("key", "cart", 5, 3),
        ("key", "x", 1, 1),
        ("node", "billing", 5, 3),
    ]
    assert as_json(await run(f"{CHECK} --filter graph=other --json"), 1)["threads"] == 1
    assert "t0 (of acme)" in (await run(f"{CHECK} --tenant acme --no-classes")).stdout
    await saver.adelete_thread("t")

    assert "Would change 5 of 5 threads" in (await run(f"{EVOLVE} --dry-run")).stdout
    async with saver.aclaim("t1"):
        done = as_json(await run(f"{EVOLVE} --json"), 1)
    assert (done["changed"], [e["thread_id"] for e in done["busy"]]) == (4, ["t1"])
    assert as_json(await run(f"{EVOLVE} --json"))["changed"] == 1
    assert as_json(await run(f"{CHECK} --json")) == {"threads": 5, "misfits": [], "unseen": []}


async def test_key_comes_from_the_option_or_else_from_the_graph(run, open_saver):
    async with open_saver(serde=encrypting()) as saver:
        await shop(saver).ainvoke({"cart": []}, thread())
    without = await run(CHECK)
    assert without.returncode == 1 and "encrypted" in without.stderr
    [failed] = as_json(await run(f"{EVOLVE} --json"), 1)["failed"]
    assert "encrypted" in failed["error"]
    assert as_json(await run(f"check --graph {__name__}:WITH_KEY --json"), 1)["misfits"]
    with_key = "--serde tests.support.checkpoints:encrypting"
    assert as_json(await run(f"{EVOLVE} t {with_key} --json"))["changed"] == 1


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("check --graph tests.evolving.shop:changes", "must name a graph"),
        (f"{CHECK} absent", "does not exist"),
        (f"{CHECK} --tenant acne", "spelling"),
        (EVOLVE.replace(":changes", ":graph"), "Changes("),
    ],
)
async def test_mistake_in_the_arguments_is_named(run, line, advice):
    done = await run(line)
    assert done.returncode == 2 and advice in done.stderr


async def test_demo_has_a_check_that_stops_a_deploy_and_an_approval_that_survives(run, url):
    report = as_json(await run(f"demo --turns 4 --json --url {url}"))
    assert (report["misfits"], report["payments"], report["messages"]) == (1, 1, 16)
