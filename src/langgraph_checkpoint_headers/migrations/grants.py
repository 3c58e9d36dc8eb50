"""The rights that an application's role needs.

They last: each upgrade and each new partition extends them to what it adds.
"""

from ..errors import InvalidInputError
from ..limits import check_text
from ..postgres import schema, tables
from ..postgres.functions import filled

# These run as the schema's owner, and can only make a partition or drop an empty one.
_FOR_MAINTENANCE = "attach_partition, specialize_functions, drop_partition"


def statements(name: str, role: str, *, may_maintain: bool) -> list[str]:
    """They run with schema `name` as the search path."""
    check_text("The role", role, 63)
    if role in ("", "public") or not role.isprintable():
        raise InvalidInputError(f"{role!r} cannot be the name of a role.")
    grantee = '"' + role.replace('"', '""') + '"'
    settings = ", ".join(tables.SETTINGS)
    rights = [
        f"USAGE ON SCHEMA {schema.quote(name)}",
        f"SELECT ON {schema.VERSION_TABLE}, {settings}",
        # `share_rights` gives a role that has these the other tables, and the functions.
        "SELECT, INSERT, UPDATE, DELETE ON blobs",
    ]
    if may_maintain:
        rights += [f"INSERT, UPDATE ON {settings}", f"EXECUTE ON FUNCTION {_FOR_MAINTENANCE}"]
    return [
        filled("require_owner"),
        filled("propagate_if_distributed"),
        # A partition that is being made would miss the role.
        "LOCK ONLY blobs IN SHARE UPDATE EXCLUSIVE MODE",
        *(f"GRANT {right} TO {grantee}" for right in rights),
        filled("share_rights"),
    ]
