from tests.stress import stress


async def test_short_stress_run_keeps_the_invariants(url, schema):
    done = await stress(url, schema, seed=1, seconds=8)
    assert min(done[name] for name in ("append", "fork", "prune", "killed backends")) > 0
