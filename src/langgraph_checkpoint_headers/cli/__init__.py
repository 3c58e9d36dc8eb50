"""The `checkpoint-headers` command."""

from . import (
    demonstrating,
    deploying,
    dumping,
    evolving,
    inspecting,
    memories,
    monitoring,
    moving,
    operating,
    recovering,
    redacting,
    stopping,
)
from .app import app

__all__ = [
    "demonstrating",
    "deploying",
    "dumping",
    "evolving",
    "inspecting",
    "main",
    "memories",
    "monitoring",
    "moving",
    "operating",
    "recovering",
    "redacting",
    "stopping",
]


def main() -> None:
    app(prog_name="checkpoint-headers")
