"""Threads that langgraph 0.2 and 0.3 stored, whose channels and sends are laid out otherwise."""

from langgraph.graph import START, StateGraph

from langgraph_checkpoint_headers import Changes
from tests.support.commands import as_json, command
from tests.support.graphs import Messages, thread
from tests.switching.test_old_threads import BOTH_VERSIONS, WAITING, fill


def build(saver, draft, send, *, is_joined):
    builder = StateGraph(Messages)
    for name in (draft, "other", send):
        builder.add_node(name, lambda state: None)
    builder.add_edge(START, draft).add_edge([draft, "other"] if is_joined else draft, send)
    return builder.compile(checkpointer=saver)


@BOTH_VERSIONS
async def test_waiting_threads_are_found_and_evolved(saver, old, old_url, url, schema, version):
    await fill(old, version)
    as_json(command(url, schema, "import", "--from", old_url, "--json"))
    for name in WAITING:
        is_joined = name == "before a join"
        before = build(saver, "draft", "send", is_joined=is_joined)
        after = build(saver, "write", "post", is_joined=is_joined)
        due = (await before.aget_state(thread(name))).next
        assert due and not [each async for each in saver.acheck_graph(before, [name])]
        assert {each.kind async for each in saver.acheck_graph(after, [name])} == {"node"}

        nodes = {"draft": "write", "send": "post"}
        assert (await saver.aevolve(after, Changes(nodes=nodes), [name])).changed == [name]
        assert (await after.aget_state(thread(name))).next == tuple(nodes[each] for each in due)
        assert not [each async for each in saver.acheck_graph(after, [name])]
