"""Updates of delivery columns that leave the queue state unchanged, and so are not transitions."""

from collections.abc import Sequence

from sqlalchemy import ColumnElement, func, update

from notify.activity import status_events
from notify.activity.status_events import StatusTopic
from notify.channels.contract import Outcome
from notify.db.transactions import get_connection
from notify.models.deliveries import Delivery
from notify.models.reports import CountedTable
from notify.queue.rows import AttemptRecord
from notify.statistics.stale_blocks import mark_rows_changed

# An outcome replaces only those before it in this list, so the order in which reports arrive is irrelevant.
_OUTCOME_PRECEDENCE = [
    Outcome.BLOCKED,
    Outcome.DELIVERED,
    Outcome.OPTED_OUT,
    Outcome.UNSUBSCRIBED,
    Outcome.COMPLAINED,
    Outcome.BOUNCED,
]
_STATUS_TOPICS = {
    Outcome.BLOCKED: StatusTopic.FAILED,
    Outcome.DELIVERED: StatusTopic.DELIVERED,
    Outcome.COMPLAINED: StatusTopic.COMPLAINED,
    Outcome.BOUNCED: StatusTopic.BOUNCED,
}


def update_outcome(condition: ColumnElement[bool], outcome: Outcome) -> int:
    """Set `outcome` where `condition` holds and the stored one has lower precedence. Return the row count."""
    lower_outcomes = _OUTCOME_PRECEDENCE[: _OUTCOME_PRECEDENCE.index(outcome)]
    is_replaceable = Delivery.outcome.is_(None) | Delivery.outcome.in_(lower_outcomes)
    delivery_ids = _set_outcome(condition & is_replaceable, outcome)
    if topic := _STATUS_TOPICS.get(outcome):
        status_events.record_delivery_statuses(topic, delivery_ids)
    return len(delivery_ids)


def undo_opt_out_outcome(delivery_id: int) -> None:
    _set_outcome((Delivery.id == delivery_id) & (Delivery.outcome == Outcome.OPTED_OUT), Outcome.DELIVERED)


def _set_outcome(condition: ColumnElement[bool], outcome: Outcome) -> Sequence[int]:
    statement = update(Delivery).where(condition).values(outcome=outcome).returning(Delivery.id)
    delivery_ids = get_connection().scalars(statement).all()
    mark_rows_changed(CountedTable.DELIVERIES, delivery_ids)
    return delivery_ids


def replace_group_key(event_id: int, old_key: str, new_key: str) -> None:
    """Replace `old_key` with `new_key` inside the `bundle_key` of the deliveries of `event_id`."""
    bundle_key = func.replace(Delivery.bundle_key, old_key, new_key)
    get_connection().execute(update(Delivery).filter_by(event_id=event_id).values(bundle_key=bundle_key))


def replace_attempt_log(delivery_id: int, attempt_log: list[AttemptRecord]) -> None:
    get_connection().execute(update(Delivery).filter_by(id=delivery_id).values(attempt_log=attempt_log))
