"""A chat whose messages are a `DeltaChannel`."""

from typing import Annotated, TypedDict

from langgraph.channels.delta import DeltaChannel
from langgraph.graph import add_messages


def add_all(messages, writes):
    for write in writes:
        messages = add_messages(messages, write)
    return messages


class DeltaMessages(TypedDict):
    messages: Annotated[list, DeltaChannel(add_all, snapshot_frequency=5)]
