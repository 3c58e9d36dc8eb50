"""One migrated schema that serves test after test, since to migrate costs more than most tests."""

import secrets
import threading

import psycopg

# Every change to a row gives it a new xmin, except the sizes that VACUUM and ANALYZE record.
# pg_depend has a row for whatever is in the schema or refers to it, such as a trigger or a view.
_CATALOG = """
    WITH namespace AS (SELECT oid, xmin FROM pg_namespace WHERE nspname = %(name)s),
    members AS (
        SELECT classid, objid, xmin FROM pg_depend
        WHERE refclassid = 'pg_namespace'::regclass AND refobjid = (SELECT oid FROM namespace)),
    tables AS (SELECT array(SELECT objid FROM members WHERE classid = 'pg_class'::regclass) oids),
    indexes AS (
        SELECT indexrelid, xmin FROM pg_index WHERE indrelid = ANY ((TABLE tables)::oid[])),
    relations AS (SELECT oids || array(SELECT indexrelid FROM indexes) FROM tables)
    SELECT md5(string_agg(fact, ' ' ORDER BY fact)) FROM (
        SELECT namespace::text FROM namespace
        UNION ALL SELECT members::text FROM members
        UNION ALL SELECT indexes::text FROM indexes
        UNION ALL SELECT (oid, xmin, relpages, reltuples)::text FROM pg_class
            WHERE oid = ANY ((TABLE relations)::oid[])
        UNION ALL SELECT xmin::text FROM pg_attribute
            WHERE attrelid = ANY ((TABLE tables)::oid[])
        UNION ALL SELECT xmin::text FROM pg_constraint
            WHERE conrelid = ANY ((TABLE tables)::oid[])
        UNION ALL SELECT xmin::text FROM pg_depend
            WHERE refclassid = 'pg_class'::regclass AND refobjid = ANY ((TABLE tables)::oid[])
        UNION ALL SELECT xmin::text FROM pg_proc WHERE oid = ANY (
            array(SELECT objid FROM members WHERE classid = 'pg_proc'::regclass))
        -- A new schema's partitions begin with the present one.
        UNION ALL SELECT (now() AT TIME ZONE 'UTC')::date::text
    ) facts (fact)"""
_TABLES = """
    SELECT oid::regclass::text AS name FROM pg_class
    WHERE relnamespace = to_regnamespace(%(name)s) AND relkind = 'r'"""
# In one WHERE, the server may ask for the size first, which locks the tables of other schemas.
_WRITTEN = f"""
    WITH tables AS MATERIALIZED ({_TABLES}) SELECT name FROM tables WHERE pg_relation_size(name) > 0
"""
_LARGE = f"{_WRITTEN} AND pg_relation_size(name) > 1e6"
_RESET_COUNTERS = """
    SELECT count(pg_stat_reset_single_table_counters(oid)) FROM pg_class
    WHERE relnamespace = to_regnamespace(%(name)s)"""


def new_name():
    return f"test_{secrets.token_hex(6)}"


class ReusedSchema:
    def __init__(self, url, session):
        self.name = None
        self._failures, self._threads = 0, set()
        self._session = session
        self._connection = psycopg.connect(url, autocommit=True)
        self._connection.execute("SET lock_timeout = '60s'")

    def keep(self, name):
        """Take a schema that has just been migrated."""
        self.name = name
        self._tables = self._column(_TABLES)
        self._filled_by_migration = self._column(_WRITTEN)
        self._expected = self._state()
        self._failures, self._threads = self._session.testsfailed, set(threading.enumerate())

    def make_ready(self, truncate=False):
        """Empty the schema for the next test. Return False if that test needs a new one."""
        # A thread that is left, or whatever a failed test did not stop, may still write.
        if self._session.testsfailed > self._failures or set(threading.enumerate()) - self._threads:
            self.drop()
        if not self.name:
            return False
        if written := self._column(_WRITTEN) - self._filled_by_migration:
            # TRUNCATE has every backend plan its statements again. DELETE leaves dead rows.
            if truncate or self._column(_LARGE):
                self._connection.execute(f"TRUNCATE {', '.join(written)} CASCADE")
                self._expected = self._state()
            else:
                self._connection.execute(";".join(f"DELETE FROM {each}" for each in written))
        self._column(_RESET_COUNTERS)
        return True

    def drop_if_changed(self):
        # Such as the official saver's tables. Without them, the schema may be as it was.
        tables = self._column(_TABLES)
        if added := tables - self._tables:
            self._connection.execute(f"DROP TABLE {', '.join(added)} CASCADE")
        if not self._tables <= tables or self._state() != self._expected:
            self.drop()

    def drop(self):
        name, self.name = self.name, None
        if name:
            self._connection.execute(f"DROP SCHEMA IF EXISTS {name} CASCADE")

    def close(self):
        with self._connection:
            self.drop()

    def _state(self):
        rows = (f"SELECT each::text FROM {table} each" for table in self._filled_by_migration)
        return self._column(_CATALOG), self._column(" UNION ALL ".join(rows))

    def _column(self, query):
        return {value for [value] in self._connection.execute(query, {"name": self.name})}
