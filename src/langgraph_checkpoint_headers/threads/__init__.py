"""Whole threads: locking, listing, deleting and rewriting them."""
