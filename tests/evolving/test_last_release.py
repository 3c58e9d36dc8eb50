import asyncio

from langgraph.types import Command

from tests.evolving import shop
from tests.support import released
from tests.support.graphs import thread

# The release lacks `Changes`, and so cannot import the shop's module as it is.
_ANSWER = """
import runpy, sys
import langgraph_checkpoint_headers as package
from langgraph.types import Command

assert not hasattr(package, "Changes")
package.Changes = dict
with package.HeaderSaver.from_conn_string(sys.argv[1], schema=sys.argv[2]) as saver:
    graph = runpy.run_path(sys.argv[3])["new_shop"](saver)
    config = {"configurable": {"thread_id": "t"}}
    [question] = saver.get_thread("t", with_interrupts=True).interrupts
    print(graph.invoke(Command(resume={question.id: "yes"}), config)["paid"])
    assert all("cart" not in each.checkpoint["channel_values"] for each in saver.list(config))
"""


async def test_worker_of_the_last_release_goes_on_with_an_evolved_thread(saver, url, schema):
    for given in ({"cart": ["tea"]}, Command(resume="visa")):
        await shop.shop(saver).ainvoke(given, thread())
    assert (await saver.aevolve(shop.graph, shop.changes)).changed == ["t"]
    arguments = "-c", _ANSWER, url, schema, shop.__file__
    printed = await asyncio.to_thread(released.run, *arguments, revision=released.LAST)
    assert printed.strip() == "[['tea'], 'visa', 'yes']"
