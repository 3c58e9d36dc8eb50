"""Damaged and lost threads: verifying them, repairing them, and restoring them from a backup."""
