"""Copying a thread: the whole of it, or one branch."""
