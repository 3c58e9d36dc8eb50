"""How threads, namespaces and runs are named in keys."""

import os
import random
import sys
from collections.abc import Mapping
from functools import lru_cache
from hashlib import blake2b
from typing import Any

from langchain_core.runnables import RunnableConfig
from msgspec import Struct

from .conventions import RUNTIME
from .errors import InputTypeError, InvalidInputError
from .limits import MAX_KEY_BYTES, check_text

NO_TENANT = ""
ROOT_KEY = 0
# The run of writes that outlive their own, because a DeltaChannel is rebuilt from them.
DELETED_RUN = "0" * 32
_RECENT_NAMES = 256
_MAPPING = (dict, Mapping)  # The first is quicker to test for.
_A_CONFIG = '{"configurable": {"thread_id": "chat-1"}}'

CheckpointKey = tuple[int, str]
"""Names a checkpoint in its thread: the key of its namespace, and its id."""

# Our own, since applications seed the shared one.
_random = random.Random()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_random.seed)


class Thread(Struct, frozen=True, gc=False):
    tenant: str
    id: str
    key: str

    @classmethod
    def named(cls, tenant: str, thread_id: object) -> Thread:
        if thread_id is None:
            raise InvalidInputError(f"A thread id is needed: pass a config such as {_A_CONFIG}.")
        if isinstance(thread_id, dict) and "configurable" in thread_id:
            raise InputTypeError('A thread id is needed, such as "chat-1", and not a config.')
        return _thread(tenant, str(thread_id))

    def check_writable(self) -> None:
        """An empty id is one that was never set, and all who made that mistake would share it."""
        if not self.id:
            raise InvalidInputError(
                "thread_id is empty: give each conversation an id of its own. A thread that is "
                "already stored under the empty id can be read, deleted, or copied to another id."
            )


@lru_cache(maxsize=_RECENT_NAMES)
def _thread(tenant: str, name: str) -> Thread:
    # Neither part can hold a NUL, so no two pairs give the same bytes.
    return Thread(tenant, name, _uuid(tenant.encode() + b"\0" + check_text("thread_id", name)))


class Address(Struct, frozen=True, gc=False):
    """A checkpoint, or with no id the latest one of a namespace."""

    thread: Thread
    namespace: str
    ns_key: int
    checkpoint_id: str | None

    @classmethod
    def of(cls, tenant: str, config: RunnableConfig) -> Address:
        given = configurable_of(config)
        thread = Thread.named(tenant, given.get("thread_id"))
        if RUNTIME in given:
            thread.check_writable()  # At the run's first read, so that no node starts.
        namespace = given.get("checkpoint_ns") or ""
        return cls(thread, namespace, namespace_key(namespace), checkpoint_id_of(config))

    def __str__(self) -> str:
        namespace = f", namespace {self.namespace!r}" if self.namespace else ""
        return f"thread {self.thread.id!r}{namespace}, checkpoint {self.checkpoint_id!r}"


def check_tenant(name: object, own: str) -> str:
    """Return the tenant's name, if the saver of tenant `own` may act for it."""
    if name is None or name == NO_TENANT:
        raise InvalidInputError("A tenant needs a name.")
    tenant = str(name)
    check_text("A tenant's name", tenant, MAX_KEY_BYTES)
    if own not in (NO_TENANT, tenant):
        raise InvalidInputError(f"The saver of tenant {own!r} cannot act for tenant {tenant!r}.")
    return tenant


def configurable_of(config: object) -> Mapping[str, Any]:
    """The part of a config that names a checkpoint."""
    if isinstance(config, _MAPPING):
        given = config.get("configurable") or {}
        # A misplaced thread id must not pass for none, which lists every thread.
        if isinstance(given, _MAPPING) and ("thread_id" in given or "thread_id" not in config):
            return given
    raise InputTypeError(f"A config is needed, such as {_A_CONFIG}.")


def checkpoint_id_of(config: RunnableConfig) -> str | None:
    given = configurable_of(config).get("checkpoint_id")
    return check_checkpoint_id(given) if given else None


def check_checkpoint_id(given: object) -> str:
    checkpoint_id = str(given)
    check_text("checkpoint_id", checkpoint_id, MAX_KEY_BYTES)
    return checkpoint_id


def make_config(thread_id: str, namespace: str, checkpoint_id: str | None) -> RunnableConfig:
    return {
        "configurable": {
            "thread_id": thread_id,
            "checkpoint_ns": namespace,
            "checkpoint_id": checkpoint_id,
        }
    }


def namespace_key(namespace: str) -> int:
    return short_key(check_text("checkpoint_ns", namespace)) if namespace else ROOT_KEY


def short_key(name: bytes) -> int:
    """A 64-bit hash, for names that need to differ only within one thread."""
    return int.from_bytes(blake2b(name, digest_size=8).digest(), signed=True)


def run_key(run_id: object) -> str | None:
    return None if run_id is None else _uuid(str(run_id).encode(errors="replace"))


def random_id() -> int:
    """A positive bigint."""
    return _random.getrandbits(63) or 1


def _uuid(name: bytes) -> str:
    return blake2b(name, digest_size=16).hexdigest()
