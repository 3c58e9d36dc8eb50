"""A stand-in for an embedding model, and keys, for the tests of long-term memory."""

import random

from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

DIMS = 8


def embed(texts):
    """Each text has a direction of its own, so it is nearest to itself."""
    return [[each.gauss(0, 1) for _ in range(DIMS)] for each in map(random.Random, texts)]


INDEX = {"dims": DIMS, "embed": embed, "fields": ["text"]}


def encrypting(key=b"k" * 32):
    return EncryptedSerializer.from_pycryptodome_aes(key=key)


def keys(items):
    return [item.key for item in items]
