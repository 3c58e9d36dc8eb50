"""A shop's graph, before and after a deploy that renames much of it."""

from collections import Counter
from dataclasses import dataclass
from typing import TypedDict

from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

from langgraph_checkpoint_headers import Changes

ran = Counter()


@dataclass
class Order:
    item: str


def chain(state, saver=None, **nodes):
    """A graph of these nodes, one after another."""
    builder = StateGraph(state).add_sequence([*nodes.items()])
    return builder.add_edge(START, next(iter(nodes))).compile(checkpointer=saver)


def state_with(**keys):
    return TypedDict("State", keys, total=False)


def shop(saver=None, billing="billing", pay="pay", cart="cart", *, remembers=None):
    state = state_with(**{cart: list, "paid": list})

    def counted(name):
        return lambda values: ran.update([name])

    def ask(values):
        return {"paid": [values[cart], interrupt("Which card?"), interrupt("Sure?")]}

    inner = chain(state, remembers, quote=counted("quote"), **{pay: ask})
    return chain(state, saver, pick=counted("pick"), **{billing: inner})


def new_shop(saver=None, **options):
    return shop(saver, "payments", "charge", "basket", **options)


graph = new_shop()
builder = graph.builder
changes = Changes(nodes={"billing": "payments", "billing|pay": "charge"}, keys={"cart": "basket"})
