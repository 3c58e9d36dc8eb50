"""The `checkpoint-headers` command."""

from . import demonstrating, deploying, inspecting, monitoring, moving, operating
from .app import app

__all__ = ["demonstrating", "deploying", "inspecting", "main", "monitoring", "moving", "operating"]


def main() -> None:
    app(prog_name="checkpoint-headers")
