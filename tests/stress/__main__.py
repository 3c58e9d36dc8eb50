"""Runs the stress scenarios, each on a server of its own. The suite runs short ones."""

import argparse
import asyncio
from functools import partial

from langgraph_checkpoint_headers import AsyncHeaderSaver
from langgraph_checkpoint_headers.demo.embedded import throwaway_postgres
from tests.stress import calls, claims, shapes

SCENARIOS = {
    "calls": (calls.stress, {}),
    "claims": (claims.stress, {}),
    "shapes": (shapes.stress, {}),
    "rewinds": (partial(shapes.stress, rewinds=True), shapes.FORGETFUL),
}


async def main(seed, seconds, only):
    for name in only or SCENARIOS:
        stress, settings = SCENARIOS[name]
        with throwaway_postgres(**settings) as server:
            async with AsyncHeaderSaver.from_conn_string(server.url, schema="stress") as saver:
                await saver.setup()
            print(name, dict(await stress(server.url, "stress", seed, seconds, server)), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=75, help="for each scenario")
    parser.add_argument("--only", action="append", choices=SCENARIOS)
    asyncio.run(main(**vars(parser.parse_args())))
