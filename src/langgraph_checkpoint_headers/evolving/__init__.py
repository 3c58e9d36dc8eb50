"""A graph that changes while its threads wait: finding what no longer fits, and rewriting it."""
