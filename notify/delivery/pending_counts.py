"""Counts the pending deliveries that an admin's action would skip."""

from typing import NamedTuple

from sqlalchemy import ColumnElement, case, exists, func, select

from notify.db.transactions import get_connection
from notify.models.deliveries import Delivery, DeliveryStatus
from notify.models.events import Event
from notify.routing.topics.subscribers import Subscriber

_IS_SENSITIVE = exists().where(Event.id == Delivery.event_id, Event.sensitive).correlate(Delivery)


class PendingCount(NamedTuple):
    total: int
    sensitive: int  # cancelling redacts their content, so they cannot be retried


def count_pending(condition: ColumnElement[bool]) -> PendingCount:
    """Count the pending deliveries that match `condition`."""
    query = select(func.count(), func.count(case((_IS_SENSITIVE, 1)))).select_from(Delivery)
    return PendingCount(
        *get_connection().execute(query.where(condition, Delivery.status == DeliveryStatus.PENDING)).one()
    )


def count_for_subscribers(subscribers: list[Subscriber]) -> PendingCount:
    """Count the pending deliveries whose current route is the subscription of one of `subscribers`."""
    return count_pending(Delivery.subscription_id.in_([subscriber.id for subscriber in subscribers]))
