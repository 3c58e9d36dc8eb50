"""The rights that an application's role needs, or a backup's.

They last: each upgrade and each new partition extends them to what it adds.
"""

from ..errors import InvalidInputError
from ..limits import check_text
from ..postgres import schema, tables
from ..postgres.functions import CURRENT, dollar_quoted
from ..postgres.statements import text_of

# These run as the schema's owner, and can only make a partition or drop an empty one.
_FOR_MAINTENANCE = "attach_partition, specialize_functions, drop_partition"


def statements(name: str, role: str, *, may_maintain: bool, is_read_only: bool) -> list[str]:
    """They run with schema `name` as the search path."""
    check_text("The role", role, 63)
    if role in ("", "public") or not role.isprintable():
        raise InvalidInputError(f"{role!r} cannot be the name of a role.")
    if may_maintain and is_read_only:
        raise InvalidInputError("A role that only reads cannot maintain. Give one of the options.")
    grantee = '"' + role.replace('"', '""') + '"'
    settings = ", ".join(tables.SETTINGS)
    rights = [
        f"USAGE ON SCHEMA {schema.quote(name)}",
        f"SELECT ON {schema.VERSION_TABLE}, {settings}",
        # The other tables and the functions are shared out by the rights on this table.
        "SELECT ON blobs" if is_read_only else "SELECT, INSERT, UPDATE, DELETE ON blobs",
    ]
    if may_maintain:
        rights += [f"INSERT, UPDATE ON {settings}", f"EXECUTE ON FUNCTION {_FOR_MAINTENANCE}"]
    names, quoted = CURRENT.names, dollar_quoted(role)
    share_partitions = text_of("share_partitions_of_blobs", role=quoted)
    check = text_of(
        "check_grant",
        function_names=names,
        role=quoted,
        may_maintain=may_maintain,
        is_read_only=is_read_only,
    )
    return [
        text_of("require_owner", function_names=names),
        text_of("propagate_if_distributed"),
        # A partition that is being made would miss the role.
        "LOCK ONLY blobs IN SHARE UPDATE EXCLUSIVE MODE",
        text_of("mend_functions", function_names=names),
        *(f"GRANT {right} TO {grantee}" for right in rights),
        *([f"DO {dollar_quoted(share_partitions)}"] if is_read_only else []),
        text_of("share_functions_and_partitions", function_names=names),
        text_of("share_tables"),
        f"DO {dollar_quoted(check)}",
        text_of("hand_over_tables"),  # Last, since savers wait if there is one to hand over.
    ]
