"""An event's row is stored whole, whichever of its columns are empty."""

import pytest
from sqlalchemy import select

from notify.catalog import event_types
from notify.db.transactions import get_connection, write_transaction
from notify.models.events import Event
from notify.publishing import event_rows
from notify.publishing.new_event import NewEvent
from tests.support.database import on_both_databases

VALUES_BY_TYPE = {"TEXT": "text", "BOOLEAN": True, "JSON": ["item"]}


@on_both_databases
@pytest.mark.usefixtures("engine")
def test_each_column_is_stored_when_it_is_the_only_one_set_in_a_batch():
    event_type = event_types.get_event_type("general")

    def build_row():
        return event_rows.build_event_row(NewEvent(type="general"), event_type)

    empty_names = [name for name, value in build_row().items() if not value and name != "fan_out_cursor"]
    for name in empty_names:
        rows = [build_row(), build_row()]
        rows[1][name] = VALUES_BY_TYPE.get(str(Event.__table__.c[name].type), rows[1]["created_at"])
        with write_transaction():
            ids = [event.id for event in event_rows.insert_events(rows, [event_type] * 2)]
        for event_id, row in zip(ids, rows, strict=True):
            stored = get_connection().execute(select(Event).filter_by(id=event_id)).one()
            assert {key: getattr(stored, key) for key in row} == row, name
    assert {"title", "actor_ip", "topics", "sensitive", "send_at"} < set(empty_names)
