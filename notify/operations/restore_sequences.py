"""Prevents a restored database from assigning ids that the replaced database has already handed out."""

from collections.abc import Mapping

from sqlalchemy import text

from notify.db import schema
from notify.db.transactions import get_connection, is_sqlite, write_transaction
from notify.operations import schema_history

# Sites store their ids, or signed links contain them.
_EXPOSED_TABLES = ("recipients", "events", "notices", "deliveries")


def get_last_ids() -> dict[str, int]:
    """Return the highest id ever assigned, by table name."""
    if is_sqlite():
        return dict(get_connection().execute(text("SELECT name, seq FROM sqlite_sequence")).all())
    from notify.operations import postgres

    return postgres.get_sequence_values()


def _set_last_id(table_name: str, last_id: int) -> None:
    if is_sqlite():
        parameters = {"name": table_name, "last_id": last_id}
        get_connection().execute(text("DELETE FROM sqlite_sequence WHERE name = :name"), parameters)
        get_connection().execute(text("INSERT INTO sqlite_sequence VALUES (:name, :last_id)"), parameters)
        return
    from notify.operations import postgres

    postgres.set_sequence_value(table_name, last_id)


def skip_assigned_ids(replaced_last_ids: Mapping[str, int]) -> None:
    """Advance the id sequences to `replaced_last_ids`. The database can be at any known revision."""
    revision = schema.get_stored_revision() or ""
    with write_transaction():
        restored_last_ids = get_last_ids()
        for table_name in _EXPOSED_TABLES:
            stored_name = schema_history.get_stored_table_name(table_name, revision)
            last_id = replaced_last_ids.get(table_name, 0)
            if last_id > restored_last_ids.get(stored_name, 0):
                _set_last_id(stored_name, last_id)
