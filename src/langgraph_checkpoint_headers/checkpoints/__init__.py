"""Putting and getting checkpoints, and the readers that are built on that."""
