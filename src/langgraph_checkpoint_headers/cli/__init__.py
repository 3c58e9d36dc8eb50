"""The `checkpoint-headers` command."""

from . import (
    demonstrating,
    deploying,
    inspecting,
    memories,
    monitoring,
    moving,
    operating,
    recovering,
)
from .app import app

__all__ = [
    "demonstrating",
    "deploying",
    "inspecting",
    "main",
    "memories",
    "monitoring",
    "moving",
    "operating",
    "recovering",
]


def main() -> None:
    app(prog_name="checkpoint-headers")
