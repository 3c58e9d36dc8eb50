"""A PostgreSQL checkpoint saver for LangGraph that stores what changed."""

from .checkpoints.items import Page
from .checkpoints.listing import CheckpointHeader
from .checkpoints.progress import Progress
from .errors import (
    CheckpointRemovedError,
    DamagedDataError,
    DatabaseError,
    DatabaseUnavailableError,
    DecodingError,
    HeaderSaverError,
    InputTypeError,
    InvalidInputError,
    RunStoppedError,
    SchemaError,
    ThreadBusyError,
    ThreadConflictError,
    ThreadExistsError,
    TranscriptEntryExistsError,
    TransferError,
    UsageError,
)
from .evolving.applying import EvolveReport
from .evolving.changes import Changes
from .evolving.checking import Misfit
from .maintenance.expiry import MaintenanceReport
from .maintenance.health import Health
from .savers.async_saver import AsyncHeaderSaver
from .savers.claiming import Claim
from .savers.stores import AsyncHeaderStore, HeaderStore
from .savers.sync_saver import HeaderSaver
from .switching.shadow import ShadowSaver
from .threads.directory import ThreadSummary
from .threads.locking import Removed

__all__ = [
    "AsyncHeaderSaver",
    "AsyncHeaderStore",
    "Changes",
    "CheckpointHeader",
    "CheckpointRemovedError",
    "Claim",
    "DamagedDataError",
    "DatabaseError",
    "DatabaseUnavailableError",
    "DecodingError",
    "EvolveReport",
    "HeaderSaver",
    "HeaderSaverError",
    "HeaderStore",
    "Health",
    "InputTypeError",
    "InvalidInputError",
    "MaintenanceReport",
    "Misfit",
    "Page",
    "Progress",
    "Removed",
    "RunStoppedError",
    "SchemaError",
    "ShadowSaver",
    "ThreadBusyError",
    "ThreadConflictError",
    "ThreadExistsError",
    "ThreadSummary",
    "TranscriptEntryExistsError",
    "TransferError",
    "UsageError",
]
