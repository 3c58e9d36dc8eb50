"""Keeping the database in order: expiry, partitions, Citus and the status report."""
