"""Admin actions that retry, release or cancel deliveries.

A bulk action commits in batches, to release the write lock, and writes one audit log entry at the end.
"""

from dataclasses import dataclass

from sqlalchemy import ColumnElement

from notify.activity import audit_log
from notify.activity.actor import Actor
from notify.db import bulk
from notify.db.transactions import write_transaction
from notify.delivery import manual_retry, pending_counts, requeue
from notify.models.deliveries import Delivery, DeliveryStatus
from notify.models.reasons import DeliveryReason
from notify.operations.admin.suppressions import clear_suppression
from notify.queue.holds import IS_HELD
from notify.reporting.delivery_filters import DeliveryFilter, build_filter_condition

DeliverySelection = DeliveryFilter | list[int]  # a filter, or delivery ids


@dataclass(frozen=True, slots=True)
class BulkActionResult:
    delivery_count: int
    summary: str  # also the title of the audit log entry
    blocked_summary: str = ""  # which deliveries were left unchanged, and why


def _build_condition(selection: DeliverySelection, status: DeliveryStatus) -> ColumnElement[bool]:
    """Return the SQL condition for `selection`. `status` restricts a filter, but not a list of ids."""
    if isinstance(selection, DeliveryFilter):
        return build_filter_condition(selection) & (Delivery.status == status)
    return bulk.build_indexed_in(Delivery.id, bulk.select_integers(selection))


def _record_bulk_action(
    delivery_count: int, participle: str, actor: Actor, blocked_summary: str = ""
) -> BulkActionResult:
    subject = "delivery was" if delivery_count == 1 else "deliveries were"
    summary = f"{delivery_count:,} {subject} {participle}"
    if delivery_count:
        audit_log.record_audit_event("notify.queue_changed", summary, actor=actor)
    return BulkActionResult(delivery_count, summary, blocked_summary)


def retry_deliveries(selection: DeliverySelection, actor: Actor) -> BulkActionResult:
    """Requeue the deliveries with the given ids, or the failed deliveries that match the given filter.

    A filter on skipped deliveries retries those instead, but cancelled ones only if it names that reason.
    """
    if not (isinstance(selection, DeliveryFilter) and selection.status is DeliveryStatus.SKIPPED):
        return retry_matching_deliveries(_build_condition(selection, DeliveryStatus.FAILED), actor)
    condition = build_filter_condition(selection)
    if selection.reason is None:
        condition &= Delivery.reason != DeliveryReason.CANCELLED
    return retry_matching_deliveries(condition, actor)


def retry_matching_deliveries(condition: ColumnElement[bool], actor: Actor) -> BulkActionResult:
    result = manual_retry.retry_deliveries(condition)
    return _record_bulk_action(result.requeued_count, "queued again", actor, result.blocked_summary)


def release_deliveries(selection: DeliverySelection, actor: Actor) -> BulkActionResult:
    """Queue the deliveries in `selection` that the runaway guard holds, and exempt them from it."""
    result = manual_retry.retry_deliveries(_build_condition(selection, DeliveryStatus.PENDING) & IS_HELD)
    return _record_bulk_action(result.requeued_count, "released", actor, result.blocked_summary)


def count_cancellable_deliveries(selection: DeliverySelection) -> pending_counts.PendingCount:
    return pending_counts.count_pending(_build_condition(selection, DeliveryStatus.PENDING))


def cancel_deliveries(selection: DeliverySelection, actor: Actor) -> BulkActionResult:
    """Cancel the pending deliveries in `selection`."""
    cancelled_count = requeue.cancel_deliveries(_build_condition(selection, DeliveryStatus.PENDING))
    return _record_bulk_action(cancelled_count, "cancelled", actor)


def retry_delivery(delivery_id: int, actor: Actor, *, lift_suppression: bool = False) -> None:
    """Requeue one delivery. Raise ConflictError, with the reason, if it cannot be retried.

    With `lift_suppression`, a suppression that blocks it is deleted, provided that the retry then succeeds.
    """
    with write_transaction():
        if lift_suppression and (address := manual_retry.find_suppressed_address(delivery_id)):
            clear_suppression(address, actor)
        manual_retry.retry_delivery(delivery_id)
        audit_log.record_audit_event(
            "notify.queue_changed", f"Delivery {delivery_id} was queued again", actor=actor
        )
