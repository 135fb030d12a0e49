"""The size and age of the backlog, at a cost that is independent of the queue's and the history's size."""

from dataclasses import dataclass
from datetime import datetime
from itertools import product

from sqlalchemy import func, select

from notify.core import clock
from notify.db import bulk
from notify.db.base import NO_ID
from notify.db.transactions import get_connection
from notify.destinations import store
from notify.models.deliveries import Delivery, DeliveryPriority
from notify.models.events import Event
from notify.queue.predicates import IS_AWAITING_BUNDLE_BY_TIME, IS_CLAIMABLE, IS_UNFINISHED

MAX_PENDING_COUNT = 100_000
MAX_DISPLAYED_COUNT = 10_000  # for a screen: on PostgreSQL, counting 100,000 new rows takes over 50 ms

_QUEUES = bulk.build_rows_subquery("queues", destination_id=int, priority=int)
_MIN_DUE_AT = select(func.min(Delivery.due_at))
# A correlated subquery reads one index entry for each queue.
_MIN_DUE_AT_OF_QUEUE = _MIN_DUE_AT.where(
    IS_CLAIMABLE, Delivery.destination_id == _QUEUES.c.destination_id, Delivery.priority == _QUEUES.c.priority
)
_SELECT_DUE_TIMES = select(
    select(func.min(_MIN_DUE_AT_OF_QUEUE.correlate(_QUEUES).scalar_subquery()))
    .select_from(_QUEUES)
    .scalar_subquery(),
    _MIN_DUE_AT.where(IS_AWAITING_BUNDLE_BY_TIME).scalar_subquery(),
    select(Event.fan_out_at)
    .where(Event.fan_out_at.is_not(None))
    .order_by(Event.fan_out_at)
    .limit(1)
    .scalar_subquery(),
)


@dataclass(frozen=True, slots=True)
class QueueBacklog:
    pending_count: int  # due or not; capped at `max_count`
    oldest_due_at: datetime | None  # None when nothing is due now


def get_oldest_due_at() -> datetime | None:
    """Return the earliest due time of a pending delivery or a fan-out, or None if nothing is due."""
    queues = list(product((NO_ID, *store.get_destinations_by_id()), map(int, DeliveryPriority)))
    due_times = get_connection().execute(_SELECT_DUE_TIMES, {"queues": queues}).one()
    return min((due_at for due_at in due_times if due_at and due_at <= clock.now()), default=None)


def get_backlog(max_count: int = MAX_PENDING_COUNT) -> QueueBacklog:
    unfinished = select(Delivery.id).where(IS_UNFINISHED).limit(max_count).subquery()
    return QueueBacklog(
        get_connection().execute(select(func.count()).select_from(unfinished)).scalar_one(),
        get_oldest_due_at(),
    )
