"""Removing history from a thread, and every byte that only that history used."""
