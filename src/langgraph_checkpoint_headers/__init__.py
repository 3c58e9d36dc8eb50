"""A PostgreSQL checkpoint saver for LangGraph that stores what changed."""

from .directory import ThreadSummary
from .errors import (
    CheckpointRemovedError,
    DamagedDataError,
    DatabaseError,
    DatabaseUnavailableError,
    DecodingError,
    HeaderSaverError,
    InputTypeError,
    InvalidInputError,
    SchemaError,
    ThreadConflictError,
    ThreadExistsError,
    TranscriptEntryExistsError,
    TransferError,
    UsageError,
)
from .listing import CheckpointHeader
from .progress import Progress
from .retention import MaintenanceReport
from .saver import AsyncHeaderSaver
from .switching.shadow import ShadowSaver
from .sync_saver import HeaderSaver
from .threads import Removed

__all__ = [
    "AsyncHeaderSaver",
    "CheckpointHeader",
    "CheckpointRemovedError",
    "DamagedDataError",
    "DatabaseError",
    "DatabaseUnavailableError",
    "DecodingError",
    "HeaderSaver",
    "HeaderSaverError",
    "InputTypeError",
    "InvalidInputError",
    "MaintenanceReport",
    "Progress",
    "Removed",
    "SchemaError",
    "ShadowSaver",
    "ThreadConflictError",
    "ThreadExistsError",
    "ThreadSummary",
    "TranscriptEntryExistsError",
    "TransferError",
    "UsageError",
]
