"""Whole threads: locking, listing, copying, rewriting and verifying them."""
