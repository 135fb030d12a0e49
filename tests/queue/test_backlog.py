from datetime import timedelta

from sqlalchemy import update

from notify.core import clock
from notify.db.transactions import get_connection, write_transaction
from notify.models.deliveries import Delivery
from notify.queue import backlog
from tests.support.database import on_both_databases
from tests.support.sending import add_destination, build_recipients, list_deliveries, publish_event


@on_both_databases
def test_oldest_due_time_covers_every_destination_and_priority(outbox, endpoint):
    assert backlog.get_oldest_due_at() is None
    add_destination("crm", "webhook", {"url": endpoint.url}, topic="type:general")
    publish_event(to=build_recipients(2))
    deliveries = list_deliveries()
    assert len({delivery.destination_id for delivery in deliveries}) == 2
    for priority, delivery in enumerate(deliveries):
        due_at = clock.now() - timedelta(hours=priority + 1)
        with write_transaction():
            get_connection().execute(
                update(Delivery).filter_by(id=delivery.id).values(due_at=due_at, priority=priority)
            )
        assert backlog.get_oldest_due_at() == due_at
