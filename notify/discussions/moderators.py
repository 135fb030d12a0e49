"""Manages moderators: addresses with locked subscriptions to the two moderator event types."""

from typing import NamedTuple

from sqlalchemy import select

from notify.catalog import event_types
from notify.db import bulk, prepared
from notify.db.transactions import write_transaction
from notify.discussions import type_keys
from notify.models.recipients import Recipient
from notify.models.routing import Subscription
from notify.recipients import directory
from notify.routing.topics import subscriber_editing, subscriptions
from notify.routing.topics.subscriber_editing import NewSubscribers, SubscriptionFormat

_SUBSCRIBER_IDS = select(Subscription.recipient_id).where(
    bulk.build_indexed_in(Subscription.topic, bulk.select_strings("topics")),
    Subscription.locked | Subscription.staff,
)
_SELECT_MODERATORS = (
    select(Recipient.id, Recipient.email)
    .where(bulk.build_indexed_in(Recipient.id, _SUBSCRIBER_IDS))
    .order_by(Recipient.email_key)
)


class Moderator(NamedTuple):
    recipient_id: int
    address: str


def _list_moderator_topics() -> list[str]:
    return [event_types.get_event_type(key).topic for key in type_keys.MODERATOR_TYPE_KEYS]


def list_moderators() -> list[Moderator]:
    """Return the moderators, including recipients with a staff subscription to a moderator type."""
    rows = prepared.fetch_rows(_SELECT_MODERATORS, {"topics": _list_moderator_topics()})
    return [Moderator(*row) for row in rows]


def add_moderator(address: str) -> None:
    """Make `address` a moderator. An existing subscription keeps its minimum severity and hourly cap."""
    key = directory.build_guest_key(address)
    with write_transaction():
        recipient_id = directory.save_recipient(key, directory.RecipientDetails(email=address))
        for topic in _list_moderator_topics():
            subscriptions.add_follower(topic, recipient_id)
            subscriber_editing.add_subscribers(
                topic, NewSubscribers(recipients=[key], gets=SubscriptionFormat.TYPE_TEMPLATE, locked=True)
            )


def remove_moderator(recipient_id: int) -> None:
    with write_transaction():
        for topic in _list_moderator_topics():
            subscriptions.delete_subscription(topic, recipient_id=recipient_id)
