"""Lists deliveries in pages, newest first, and explains why a delivery has not been sent."""

from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import Any
from zoneinfo import ZoneInfo

from sqlalchemy import case, func, select

from notify.catalog import event_types
from notify.catalog.steps import StepCondition
from notify.channels.contract import Outcome
from notify.core import clock
from notify.core.errors import NotFoundError
from notify.db.base import NO_ID
from notify.db.transactions import get_connection
from notify.delivery import circuit_breaker, rate_control
from notify.delivery.test_sends import direct_send
from notify.destinations import store
from notify.destinations.store import DestinationConfig
from notify.models.addresses import Address, OptOutScope
from notify.models.contact_points import ContactPoint
from notify.models.deliveries import Bundle, BundleKind, Delivery, DeliveryMedium, DeliveryStatus
from notify.models.destinations import REMOVED_SUFFIX
from notify.models.events import Event
from notify.models.reasons import DeliveryReason
from notify.models.recipients import Recipient
from notify.queue.restore_pause import PAUSE_MESSAGE, is_sending_paused
from notify.queue.rows import AttemptRecord
from notify.queue.transitions import IS_RETRYABLE
from notify.recipients.opt_outs import select_opt_out_time
from notify.reporting import delivery_matching
from notify.reporting.delivery_filters import (
    DeliveryFilter,
    build_filter_condition,
    build_query_plan,
)
from notify.reporting.delivery_row import DeliveryListRow
from notify.routing import pinned_addresses
from notify.settings import stored_settings

__all__ = [
    "DeliveryFilter",
    "DeliveryListPage",
    "DeliveryListRow",
    "build_filter_condition",
    "explain_delivery",
    "format_timestamp",
    "get_attempt_destination_title",
    "get_delivery",
    "list_deliveries",
    "load_rows",
]

SCAN_TIMEOUT_SECONDS = 0.04  # time limit for scanning rows that no index can exclude

_OUTCOME_EXPLANATIONS: dict[str | None, str] = {
    Outcome.BOUNCED: "The provider accepted it, but it bounced: the address does not exist.",
    Outcome.BLOCKED: "The provider accepted it, but the receiving server did not.",
    Outcome.COMPLAINED: "It arrived, and the reader reported it as spam.",
    Outcome.OPTED_OUT: "It arrived, and the reader used an unsubscribe link.",
    Outcome.UNSUBSCRIBED: "It arrived, and the reader unsubscribed at the provider.",
}
_STEP_CONDITIONS = {
    StepCondition.UNREAD: ", if it is still unread",
    StepCondition.UNDELIVERED: ", if it is still unread and no earlier step was sent",
}
_CAP_EXPLANATION = "The hourly cap was reached, so a last message saying so went in its place."


@dataclass(frozen=True, slots=True)
class DeliveryListPage:
    """A page of deliveries.

    If the scan timed out, a partial page has a `next_cursor`, and `oldest_scanned_at` is where it stopped.
    """

    rows: list[DeliveryListRow]
    next_cursor: int | None
    oldest_scanned_at: datetime | None = None
    is_exact_match: bool = False  # `q` identified a recipient or a delivery, so no text was scanned


_IS_FORMER_ADDRESS = Delivery.address_id.is_distinct_from(Recipient.email_address_id) & ~Address.is_erased
_SELECT_ROWS = (
    select(
        Delivery.__table__,
        IS_RETRYABLE.label("can_retry"),
        Bundle.kind.label("bundle_kind"),
        Recipient.key,
        Recipient.name,
        Recipient.email,
        select_opt_out_time(OptOutScope.ALL).label("all_emails_off_at"),
        select_opt_out_time(OptOutScope.TYPE, Delivery.type_key).label("opted_out_at"),
        Address.suppressed_at,
        case((_IS_FORMER_ADDRESS, Address.value)).label("former_address"),
        select(func.coalesce(func.nullif(ContactPoint.label, ""), ContactPoint.name))
        .where(ContactPoint.id == Delivery.device_id)
        .scalar_subquery()
        .label("device_label"),
    )
    .outerjoin(Bundle, Bundle.id == Delivery.bundle_id)
    .outerjoin(Recipient, Recipient.id == Delivery.recipient_id)
    .outerjoin(Address, Address.id == Delivery.address_id)
    .order_by(Delivery.id.desc())
)
_SELECT_EVENTS = select(
    Event.id,
    Event.title,
    Event.sensitive,
    Event.item_id,
    Event.amount,
    Event.currency,
    Event.withdrawn_at,
    Event.expires_at,
)


def list_deliveries(
    delivery_filter: DeliveryFilter,
    cursor: int | None = None,
    limit: int = 50,
    timeout_seconds: float = SCAN_TIMEOUT_SECONDS,
) -> DeliveryListPage:
    """Return up to `limit` deliveries that match `delivery_filter`. `cursor` is a page's `next_cursor`."""
    plan = build_query_plan(delivery_filter)
    if cursor is not None:
        plan.end_id = min(plan.end_id, cursor)
    ids, last_scanned_id = delivery_matching.find_matching_ids(plan, limit + 1, timeout_seconds)
    if len(ids) > limit:
        return DeliveryListPage(load_rows(ids[:limit]), ids[limit - 1], is_exact_match=plan.is_exact_match)
    oldest_scanned_at = last_scanned_id and get_connection().scalar(
        select(Delivery.created_at).where(Delivery.id == last_scanned_id)
    )
    return DeliveryListPage(load_rows(ids), last_scanned_id, oldest_scanned_at or None, plan.is_exact_match)


def get_delivery(delivery_id: int) -> DeliveryListRow:
    for row in load_rows([delivery_id]):
        return row
    raise NotFoundError(
        f"There is no delivery with the id {delivery_id}. Its retention period may have ended."
    )


def _find_attempt_destination(attempt: AttemptRecord) -> DestinationConfig | None:
    """Return the destination of `attempt`, or None if it was removed. A new one can have the same key."""
    destination = store.find_destination(attempt["destination"])
    return (
        destination
        if destination and destination.created_at <= datetime.fromisoformat(attempt["at"])
        else None
    )


def _describe_removed_destination(key: str | None) -> str:
    return key + REMOVED_SUFFIX if key else ""


def get_attempt_destination_title(attempt: AttemptRecord) -> str:
    destination = _find_attempt_destination(attempt)
    return destination.title if destination else _describe_removed_destination(attempt["destination"])


def _format_item_summary(event: Any) -> str:
    return " · ".join(filter(None, [event.item_id, event.amount and f"{event.amount} {event.currency}"]))


def load_rows(ids: list[int]) -> list[DeliveryListRow]:
    if not ids:
        return []
    rows = get_connection().execute(_SELECT_ROWS.where(Delivery.id.in_(ids))).all()
    event_query = _SELECT_EVENTS.where(Event.id.in_({row.event_id for row in rows}))
    events = {event.id: event for event in get_connection().execute(event_query)}
    pauses = {pause.destination.id: pause for pause in circuit_breaker.list_pauses()}
    send_delays = rate_control.get_send_delays()
    types_by_key = event_types.get_types_by_key()
    get_mail_destination = cache(direct_send.get_mail_destination)

    def resolve_destination(row: Any) -> DestinationConfig | None:
        if row.destination_id:
            return store.get_destinations_by_id().get(row.destination_id)
        if row.status in (DeliveryStatus.PENDING, DeliveryStatus.SENDING):
            return get_mail_destination(types_by_key.get(row.type_key))
        return _find_attempt_destination(row.attempt_log[-1]) if row.attempt_log else None

    def build_row(row: Any, event: Any, destination: DestinationConfig | None) -> DeliveryListRow:
        last_attempt, event_type = (
            row.attempt_log[-1] if row.attempt_log else {},
            types_by_key.get(row.type_key),
        )
        is_pending = row.status is DeliveryStatus.PENDING
        send_delay = send_delays.get(destination.id) if destination and is_pending else None
        if send_delay and send_delay.next_send_at <= row.due_at:
            send_delay = None
        return DeliveryListRow(
            id=row.id,
            event_id=row.event_id,
            type_key=row.type_key,
            type_title=event_type.declaration.title if event_type else row.type_key,
            title="" if event.sensitive else event.title,
            item_summary="" if event.sensitive else _format_item_summary(event),
            sensitive=event.sensitive,
            is_mail=row.destination_id == NO_ID,
            medium=row.medium,
            covered_by_id=row.covered_by_id if row.reason is DeliveryReason.DUPLICATE_ADDRESS else None,
            recipient_id=row.recipient_id,
            recipient_key=row.key,
            recipient_name=row.name or "",
            address=(None if is_pending else last_attempt.get("address")) or _get_address_label(row),
            new_address=_get_new_address(row),
            destination_key=destination.key if destination else last_attempt.get("destination"),
            destination_title=destination.title
            if destination
            else _describe_removed_destination(last_attempt.get("destination")),
            is_destination_removed=destination is None and bool(last_attempt),
            status=row.status,
            reason=row.reason,
            reason_at=_get_reason_timestamp(row, event),
            outcome=row.outcome,
            attempts=row.attempts,
            attempt_log=row.attempt_log or [],
            bundle_id=row.bundle_id,
            is_cap_note=row.bundle_kind is BundleKind.CAP_WARNING,
            created_at=row.created_at,
            due_at=send_delay.next_send_at if send_delay else row.due_at,
            send_delay=send_delay,
            finished_at=row.finished_at,
            pause=pauses.get(destination.id) if destination and is_pending else None,
            can_retry=bool(row.can_retry),
        )

    return [
        build_row(row, events[row.event_id], resolve_destination(row))
        for row in rows
        if row.event_id in events
    ]


def _get_new_address(row: Any) -> str:
    has_changed = row.medium is DeliveryMedium.EMAIL and row.former_address and row.email
    is_pinned = has_changed and pinned_addresses.is_pinned(event_types.get_types_by_key()[row.type_key])
    return row.email if is_pinned else ""


def _get_address_label(row: Any) -> str:
    """Return the address to show. A device is shown by its name, because its token is a credential."""
    if row.medium is DeliveryMedium.PUSH:
        return row.device_label or ""
    if row.medium is DeliveryMedium.CHAT:
        return str(row.former_address or "").partition(":")[2]
    return row.former_address or (row.medium is DeliveryMedium.EMAIL and row.email) or ""


def _get_reason_timestamp(row: Any, event: Any) -> datetime | None:
    timestamp: datetime | None = {
        DeliveryReason.OPTED_OUT: None if row.destination_id else row.opted_out_at,
        DeliveryReason.STOPPED: row.suppressed_at,
        DeliveryReason.ALL_EMAILS_OFF: row.all_emails_off_at,
        DeliveryReason.BOUNCED: row.suppressed_at,
        DeliveryReason.COMPLAINED: row.suppressed_at,
        DeliveryReason.SUPPRESSED: row.suppressed_at,
        DeliveryReason.WITHDRAWN: event.withdrawn_at,
        DeliveryReason.EXPIRED: event.expires_at,
        DeliveryReason.CANCELLED: row.finished_at,
    }.get(row.reason)
    # A change made after the delivery was skipped cannot be its cause.
    return timestamp if timestamp and timestamp <= (row.finished_at or row.created_at) else None


def format_timestamp(timestamp: datetime) -> str:
    local = timestamp.astimezone(ZoneInfo(stored_settings.get_settings().timezone))
    return f"{local.day} {local:%b %Y at %H:%M %Z}"


def explain_delivery(row: DeliveryListRow) -> str:
    """Return why `row` was not sent or is pending, or "" for a normal send."""
    if row.status is DeliveryStatus.SENT and row.outcome == Outcome.BLOCKED and not row.is_mail:
        return "The provider accepted it, but could not deliver it."
    if row.status is DeliveryStatus.SENT:
        return _OUTCOME_EXPLANATIONS.get(row.outcome, _CAP_EXPLANATION if row.is_cap_note else "")
    if row.status is DeliveryStatus.SENDING:
        return "A worker is sending it."
    if row.status is DeliveryStatus.PENDING:
        return _explain_pending_delivery(row)
    if row.reason is DeliveryReason.OUTAGE and row.sensitive and not row.can_retry:
        return "Its destination was down for every attempt, and its sensitive content has been redacted."
    explanation = row.reason.explain_for_medium(row.medium) if row.reason else ""
    return f"{explanation} That was on {format_timestamp(row.reason_at)}." if row.reason_at else explanation


def _explain_pending_delivery(row: DeliveryListRow) -> str:
    if row.reason is DeliveryReason.HELD:
        return row.reason.explanation
    if row.send_delay:
        state = "throttled" if row.send_delay.is_throttle else "failing"
        return f"{row.destination_title} is {state}. The next attempt is on {format_timestamp(row.due_at)}."
    is_due = row.due_at <= clock.now()
    if is_due and is_sending_paused():
        return PAUSE_MESSAGE
    if row.pause and is_due:
        title, paused_at = row.pause.destination.title, format_timestamp(row.pause.paused_at)
        return f"It is pending for {title}, which has been paused since {paused_at}."
    if is_due:
        return "It is due, and is queued for a worker."
    if row.reason is DeliveryReason.RETRYING:
        return f"The last attempt failed. The next is on {format_timestamp(row.due_at)}."
    explanation = row.reason.explain_for_medium(row.medium) if row.reason else ""
    is_step = row.is_personal or (row.medium is DeliveryMedium.EMAIL and row.reason is DeliveryReason.DELAYED)
    step = event_types.get_types_by_key()[row.type_key].get_step(row.medium) if is_step else None
    condition = _STEP_CONDITIONS.get(step.condition, "") if step else ""
    return f"{explanation} It will be sent on {format_timestamp(row.due_at)}{condition}.".strip()
