"""Skips a type's pending deliveries when the switch of their medium is turned off."""

from sqlalchemy import ColumnElement, exists

from notify.catalog.event_types import EventType
from notify.db.base import NO_ID
from notify.db.transactions import write_transaction, yield_write_lock
from notify.delivery import pending_counts, queues, requeue
from notify.models.deliveries import Delivery, DeliveryStatus
from notify.models.reasons import DeliveryReason
from notify.models.routing import Subscription
from notify.queue import transitions
from notify.queue.predicates import build_id_condition
from notify.routing import replanning

_RESPECTS_PREFERENCES = ~exists().where(
    Subscription.id == Delivery.subscription_id, Subscription.staff | Subscription.locked
)


def _build_condition(event_type: EventType, medium: str) -> ColumnElement[bool]:
    """Return the condition for the deliveries to which the `medium` switch of `event_type` applies."""
    is_of_type = Delivery.type_key == event_type.key
    if medium == "email":
        return queues.IS_MAIL & is_of_type & _RESPECTS_PREFERENCES
    return (Delivery.medium == medium) & (Delivery.recipient_id != NO_ID) & is_of_type


def count_pending_deliveries(event_type: EventType, medium: str) -> pending_counts.PendingCount:
    """Count the pending deliveries to which the `medium` switch of `event_type` applies."""
    return pending_counts.count_pending(_build_condition(event_type, medium))


def skip_pending_mail(event_type: EventType) -> int:
    """Skip the pending mail of `event_type`. Return the row count.

    Mail that also has a staff or locked subscription is still sent: the switch does not apply to those.
    """
    condition = _build_condition(event_type, "email")
    multi_route_ids = replanning.list_ids_with_alternatives(
        condition & (Delivery.status == DeliveryStatus.PENDING)
    )
    skipped_count = 0
    for start in range(0, len(multi_route_ids), requeue.BATCH_SIZE):
        with write_transaction():  # so that a crash cannot leave them skipped
            delivery_ids = multi_route_ids[start : start + requeue.BATCH_SIZE]
            transitions.skip_pending_deliveries(build_id_condition(delivery_ids), DeliveryReason.SWITCHED_OFF)
            replanned = replanning.replan_deliveries(delivery_ids)
        skipped_count += sum(plan.reason is DeliveryReason.SWITCHED_OFF for plan in replanned.values())
        yield_write_lock()
    return skipped_count + requeue.cancel_deliveries(condition, DeliveryReason.SWITCHED_OFF)


def skip_pending_messages(event_type: EventType, medium: str) -> int:
    """Skip the pending deliveries of `event_type` by the personal `medium`. Return the row count."""
    return requeue.cancel_deliveries(_build_condition(event_type, medium), DeliveryReason.SWITCHED_OFF)
