import pytest

from langgraph_checkpoint_headers import HeaderSaver
from langgraph_checkpoint_headers.demo.embedded import throwaway_postgres
from tests.stress import calls, claims, shapes


async def test_racing_calls_keep_the_invariants(url, schema):
    done = await calls.stress(url, schema, seed=1, seconds=6)
    assert min(done[name] for name in ("append", "fork", "prune", "killed backends")) > 0


async def test_killed_and_frozen_workers_lose_no_turn_and_repeat_no_stored_node(url, schema):
    done = await claims.stress(url, schema, seed=1, seconds=6)
    assert done["returned"] > len(claims.THREADS) and done["killed workers"]


@pytest.mark.parametrize(
    "ledger",
    [["returned lost"], ["asks h", "ran t plan h", "stored t plan h", "asks i", "ran t plan i"]],
)
def test_ledger_shows_a_lost_turn_and_a_repeated_node(ledger):
    with pytest.raises(AssertionError, match=r"missing|ran again"):
        claims.check([["t", *(f"t {node} h" for node in claims.NODES)]], ledger)


async def test_real_graphs_stay_exact_through_prunes_copies_and_tiny_caches(url, schema):
    done = await shapes.stress(url, schema, seed=1, seconds=4)
    assert done["converse"] and done["checkpoints checked"]


@pytest.mark.single_server
async def test_what_is_left_after_rewinds_reads_whole(postgres_version):
    with throwaway_postgres(postgres_version, **shapes.FORGETFUL) as server:
        with HeaderSaver.from_conn_string(server.url, schema="stress") as saver:
            saver.setup()
        done = await shapes.stress(server.url, "stress", 1, 5, server, rewinds=True)
    assert done["server crashes"] and done["checkpoints checked"]
