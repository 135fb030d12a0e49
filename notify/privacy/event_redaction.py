"""Redacts an erased recipient from events. Functions run in the caller's `write_transaction()`."""

from collections.abc import Collection, Iterable, Set
from typing import Any

from sqlalchemy import ColumnElement, exists, func, literal, select, update

from notify.activity import emails
from notify.activity.actor import NO_ACTOR
from notify.catalog import event_types
from notify.core import clock
from notify.db import bulk
from notify.db.base import NO_ID, Timestamp, db
from notify.db.hints import disable_integer_index
from notify.db.transactions import get_connection
from notify.inbox import groups, invalidations
from notify.models.comments import DISCUSSIONS_PRODUCER
from notify.models.deliveries import Delivery, DeliveryStatus
from notify.models.events import Event
from notify.models.notices import Notice
from notify.models.reasons import DeliveryReason
from notify.privacy import ownership
from notify.privacy.identity import ERASED_PLACEHOLDER, DataSubject, redact_terms
from notify.publishing.withdrawal import lock_events, withdraw_event
from notify.queue.metadata import replace_attempt_log, replace_group_key
from notify.queue.predicates import UNINDEXED_STATUS, build_id_condition
from notify.queue.transitions import skip_pending_deliveries
from notify.routing.rules import matching

_AUTHOR_FIELDS = ("comment_author", "author_email")
_EMPTY_EVENT_VALUES: dict[str, Any] = {
    **dict.fromkeys(("title", "message", "link", "image_url"), ""),
    **dict.fromkeys(
        (
            "data",
            "actions",
            "resolution",
            "rule_matches",
            "content_hash",
            "amount",
            "group_key",
            "audience",
            "fan_out_at",
        )
    ),
    "needs_redaction": False,
}


def lock_events_by_id(event_ids: Iterable[int]) -> list[Event]:
    return list(lock_events(bulk.build_indexed_in(Event.id, bulk.select_integers(list(event_ids)))))


def redact_received_events(subject: DataSubject, terms: Set[str], events: list[Event]) -> None:
    """Empty and withdraw those `events` that are wholly the subject's. Redact `terms` from the others."""
    exclusive_ids = ownership.find_exclusive_event_ids(subject, events)
    _empty_events(subject, [event for event in events if event.id in exclusive_ids])
    redact_mentions(subject, terms, [event for event in events if event.id not in exclusive_ids])


def _empty_events(subject: DataSubject, events: list[Event]) -> None:
    if not events:
        return
    terms = subject.unambiguous_terms
    for event in events:
        _redact_keys(event, terms)
        _clear_id_keys(subject, event, is_owned=True)
    db.session.flush()
    event_ids = bulk.select_integers([event.id for event in events])
    withdrawn_at = func.coalesce(Event.withdrawn_at, literal(clock.now(), Timestamp))
    get_connection().execute(
        update(Event)
        .where(bulk.build_indexed_in(Event.id, event_ids))
        .values(**_EMPTY_EVENT_VALUES, withdrawn_at=withdrawn_at)
    )
    emails.delete_emails([event.id for event in events if event.has_email])
    # The ids are read first, because SQLite would otherwise scan the queue.
    delivery_query = select(Delivery.id).where(bulk.build_indexed_in(Delivery.event_id, event_ids))
    delivery_ids = list(get_connection().scalars(delivery_query))
    skip_pending_deliveries(build_id_condition(delivery_ids), DeliveryReason.ERASED)
    _redact_attempt_replies([event.id for event in events], terms)


def _build_required_mail_condition() -> ColumnElement[bool]:
    """Return the condition for an always-on event, such as a receipt, that others have yet to receive."""
    type_keys = [
        key
        for key, event_type in event_types.get_types_by_key().items()
        if event_type.declaration.always_on or event_type.declaration.sensitive
    ]
    has_unfinished_delivery = exists().where(
        Delivery.event_id == Event.id, UNINDEXED_STATUS.in_([DeliveryStatus.PENDING, DeliveryStatus.SENDING])
    )
    is_always_on = Event.type_key.in_(type_keys) & (Event.producer != DISCUSSIONS_PRODUCER)
    return is_always_on & (has_unfinished_delivery | Event.fan_out_at.is_not(None))


def withdraw_caused_events(event_ids: list[int]) -> None:
    """Withdraw `event_ids` from the inboxes of others. It commits in chunks, so use no transaction."""
    query = select(Event.id).where(
        bulk.build_indexed_in(Event.id, bulk.select_integers(event_ids)),
        exists().where(Notice.event_id == Event.id, ~Notice.withdrawn),
        ~_build_required_mail_condition(),
    )
    for event_id in get_connection().scalars(query).all():
        withdraw_event(event_id)


def redact_caused_events(subject: DataSubject, events: list[Event]) -> None:
    """Empty `events`, whose actor is `subject`. One with always-on mail to send is emptied after that."""
    query = select(Event.id).where(
        bulk.build_indexed_in(Event.id, bulk.select_integers([event.id for event in events])),
        _build_required_mail_condition(),
    )
    required_mail_ids = set(get_connection().scalars(query))
    _clear_actor(subject.unambiguous_terms | subject.names, events)
    for event in events:
        if event.id in required_mail_ids:
            _clear_id_keys(subject, event, is_owned=True)
            event.needs_redaction, event.rule_matches = True, matching.strip_match_text(event)
        elif event.group_key:
            _change_group_key(event, f"{ERASED_PLACEHOLDER}{event.id}")
    _empty_events(subject, [event for event in events if event.id not in required_mail_ids])


def redact_mentions(subject: DataSubject, terms: Set[str], events: list[Event]) -> None:
    """Redact `terms` and the subject's ids from `events`, whose other content is kept."""
    mentioning_events = []
    for event in events:
        if mentions := ownership.find_event_mentions(subject, set(terms), event):
            if mentions.keys() & {"actor_id", "actor_name"} and event.actor_id not in subject.keys:
                _clear_actor(terms, [event])
            redact_event(event, terms)
            _clear_id_keys(subject, event, is_owned=False)
            mentioning_events.append(event)
    _redact_attempt_replies([event.id for event in mentioning_events], terms)


def _clear_id_keys(subject: DataSubject, event: Event, *, is_owned: bool) -> None:
    """Clear the keys and topics of `event` that contain the subject's id, such as `welcome:u7`."""
    if event.producer == DISCUSSIONS_PRODUCER:  # its keys are comment ids
        return
    for name in ("idempotency_key", "item_id"):
        if subject.find_ids_in_key(getattr(event, name), is_owned=is_owned):
            setattr(event, name, None)
    if subject.find_ids_in_key(event.group_key):
        _change_group_key(event, f"{ERASED_PLACEHOLDER}{event.id}")
    if event.topics:
        event.topics = [topic for topic in event.topics if not subject.find_ids_in_key(topic)] or None


def _clear_actor(terms: Set[str], events: list[Event]) -> None:
    for event in events:
        if event.data:
            event.data = event.data | dict.fromkeys(event.data.keys() & _AUTHOR_FIELDS, "")
        redact_event(
            event, terms | {event.actor_name, event.actor_url, event.actor_avatar_url, event.actor_ip}
        )
        for name, empty_value in NO_ACTOR.to_column_values().items():
            setattr(event, name, empty_value)
    _redact_attempt_replies([event.id for event in events], terms)


def redact_event(event: Event, terms: Collection[str]) -> None:
    event.title, event.message, event.data = redact_terms(terms, [event.title, event.message, event.data])
    for name in ("link", "image_url"):
        if redact_terms(terms, getattr(event, name)) != getattr(event, name):
            setattr(event, name, "")
    event.resolution = redact_terms(terms, event.resolution)
    if event.actions:
        event.actions = [
            action | {"label": redact_terms(terms, action["label"])}
            for action in event.actions
            if redact_terms(terms, [action["id"], action["url"]]) == [action["id"], action["url"]]
        ]
    if event.rule_matches:
        event.rule_matches = [
            match | redact_terms(terms, {"title": match["title"], "message": match["message"]})
            for match in event.rule_matches
        ]
    addresses = [term for term in terms if "@" in term[1:]]
    _redact_keys(event, addresses)
    if (group_key := redact_terms(addresses, event.group_key)) != event.group_key:
        _change_group_key(event, group_key)


def _change_group_key(event: Event, group_key: str) -> None:
    """Set `event.group_key`, and update the copies in its notices and pending deliveries."""
    old_key = groups.build_group_key(event)
    event.group_key = group_key
    new_key = groups.build_group_key(event)
    get_connection().execute(
        update(Notice).filter_by(event_id=event.id, group_key=old_key).values(group_key=new_key)
    )
    if old_key and new_key:
        replace_group_key(event.id, old_key, new_key)
    groups.recompute_listed_notices([event])
    invalidations.invalidate_inboxes_for_events(event.id)


def _redact_keys(event: Event, terms: Collection[str]) -> None:
    """Clear the keys and topics of `event` that contain `terms`, such as `welcome:kim@example.com`.

    Other keys are kept, so that replays are still detected.
    """
    for name in ("idempotency_key", "item_id"):
        if redact_terms(terms, getattr(event, name)) != getattr(event, name):
            setattr(event, name, None)
    if event.topics:
        event.topics = [topic for topic in event.topics if redact_terms(terms, topic) == topic] or None


def _redact_attempt_replies(event_ids: list[int], terms: Collection[str]) -> None:
    """Redact `terms` from the attempt logs of `event_ids`, because a response can echo the request."""
    if not event_ids:
        return
    query = select(Delivery.id, Delivery.attempt_log).where(
        bulk.build_indexed_in(Delivery.event_id, bulk.select_integers(event_ids)),
        disable_integer_index(Delivery.recipient_id) == NO_ID,
    )
    for delivery_id, attempt_log in get_connection().execute(query).all():
        redacted_log = [
            attempt | {"reply": redact_terms(terms, attempt["reply"])} for attempt in attempt_log or ()
        ]
        if attempt_log and redacted_log != attempt_log:
            replace_attempt_log(delivery_id, redacted_log)
