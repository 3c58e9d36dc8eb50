"""The rows that a read returns, and the bytes that they rebuild to."""
