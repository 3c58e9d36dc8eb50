"""Every error that the package raises."""

import asyncio

from langgraph.checkpoint.base import TranscriptConflictError


class HeaderSaverError(Exception):
    """The base of every error that this package raises."""


class InvalidInputError(HeaderSaverError, ValueError):
    """An argument has a value that cannot be used. Nothing was stored or removed."""


class InputTypeError(HeaderSaverError, TypeError):
    """An argument has the wrong type, or cannot be serialized. Nothing was stored or removed."""


class UsageError(HeaderSaverError, asyncio.InvalidStateError):
    """The saver was called where it cannot answer: closed, or on the wrong event loop."""


class SchemaError(HeaderSaverError):
    """The database schema is missing, too old or too new for this release."""


class DatabaseError(HeaderSaverError):
    """PostgreSQL refused a connection or a statement, and a retry would not help."""


class DatabaseUnavailableError(DatabaseError):
    """The database could not be reached before the retry deadline."""


class DamagedDataError(HeaderSaverError):
    """Stored bytes are missing, or do not match their checksum."""


class DecodingError(HeaderSaverError):
    """Stored bytes are whole, but this serializer or key cannot read them."""


class CheckpointRemovedError(HeaderSaverError, ValueError):
    """The call needs a checkpoint that was pruned, deleted or never stored."""


class ThreadConflictError(HeaderSaverError):
    """Someone else advanced or deleted the thread after this run loaded it."""


class ThreadExistsError(HeaderSaverError, ValueError):
    """The target of a copy already holds data."""


class TranscriptEntryExistsError(HeaderSaverError, TranscriptConflictError):
    """Another run appended to the transcript first. LangGraph answers by forking it."""


class TransferError(HeaderSaverError):
    """A thread could not be copied to or from the official saver's tables."""
