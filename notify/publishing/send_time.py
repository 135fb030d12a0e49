"""Moves a scheduled event to another time."""

from datetime import datetime

from notify.core import clock, wakeup
from notify.core.errors import ConflictError, InvalidInputError
from notify.db.transactions import run_after_commit, write_transaction
from notify.models.events import Event, EventState
from notify.publishing.event_rows import SENSITIVE_EVENT_TTL
from notify.publishing.withdrawal import build_not_found_error, lock_events

_CONFLICT_MESSAGES = {
    EventState.PUBLISHED: "The event has already started to send, so it cannot be moved.",
    EventState.WITHDRAWN: "The event was withdrawn. Publish it again with a new idempotency_key.",
    EventState.EXPIRED: "The event has expired. Publish it again with a new idempotency_key.",
}


def move_event(event_id: int, send_at: datetime, expires_at: datetime | None = None) -> None:
    """Set the `send_at` of the scheduled `event_id`. A time in the past sends it at once.

    Without `expires_at`, the expiry is unchanged, except that a sensitive event's default one moves too.
    """
    with write_transaction():
        if not (events := lock_events(Event.id == event_id)):
            raise build_not_found_error(event_id)
        event, send_at = events[0], max(send_at, clock.now())
        if message := _CONFLICT_MESSAGES.get(event.state):
            raise ConflictError(message)
        if event.sensitive and event.send_at and event.expires_at == event.send_at + SENSITIVE_EVENT_TTL:
            expires_at = expires_at or send_at + SENSITIVE_EVENT_TTL
        if (expires_at := expires_at or event.expires_at) and expires_at <= send_at:
            raise InvalidInputError(
                f"The event expires at {expires_at.isoformat()}. Pass a later expires_at as well.",
                field="send_at",
            )
        event.send_at = event.fan_out_at = send_at
        event.expires_at = expires_at
        run_after_commit(wakeup.wake_workers)
