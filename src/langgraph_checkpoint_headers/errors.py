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

    def __init__(self, message: str = "", *, is_certain: bool = False) -> None:
        super().__init__(message)
        self.is_certain = is_certain
        """Whether it was found before anything was decrypted, and so cannot be a wrong key."""


class DecodingError(HeaderSaverError):
    """Stored bytes are whole, but this serializer or key cannot read them."""


class CheckpointRemovedError(HeaderSaverError, ValueError):
    """The call needs a checkpoint that was pruned, deleted or never stored."""


class ThreadConflictError(HeaderSaverError):
    """Another caller has changed, deleted or claimed the thread. The run stores nothing more."""

    def __init__(self, reason: str = "", input_was_stored: bool | None = False) -> None:
        super().__init__(reason, input_was_stored)
        self.input_was_stored = input_was_stored
        """Whether the run had taken its input into the thread. If not, send it again. None
        if the call was no run."""

    def __str__(self) -> str:
        if self.input_was_stored is None:
            return str(self.args[0])
        advice = "Its input was not stored: send it again if it still applies."
        if self.input_was_stored:
            advice = "Its input was stored: do not send it again, but look at the thread's state."
        return f"{self.args[0]} The run has stopped. {advice}"


class ThreadBusyError(ThreadConflictError):
    """Another caller holds the claim on the thread."""


class RunStoppedError(ThreadConflictError):
    """The run's claim was stopped with `astop`, or lost to another caller's takeover or delete."""


class ThreadExistsError(HeaderSaverError, ValueError):
    """The target of a copy already holds data."""


class TranscriptEntryExistsError(HeaderSaverError, TranscriptConflictError):
    """Another run appended to the transcript first. LangGraph answers by forking it."""


class TransferError(HeaderSaverError):
    """A thread could not be copied to or from the official saver's tables."""
