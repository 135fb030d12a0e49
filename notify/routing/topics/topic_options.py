"""Reads and changes the bundle window and hourly cap of all of a topic's subscriptions, for the rule form."""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import update

from notify.core.errors import InvalidInputError
from notify.db import bulk
from notify.db.transactions import get_connection, write_transaction
from notify.models.routing import Subscription
from notify.routing.topics import subscribers
from notify.routing.topics.subscriber_editing import MAX_SUBSCRIBERS_PER_REQUEST
from notify.routing.topics.subscribers import Subscriber

DEFAULT_OPTIONS = {"bundle_minutes": 0, "hourly_cap": None}


def _list_subscribers_by_option(topic: str) -> dict[str, list[Subscriber]]:
    """Return the subscribers of `topic` to which each option applies.

    Followers are left out if there are more than `MAX_SUBSCRIBERS_PER_REQUEST`: those are an audience.
    """
    page = subscribers.list_staff_subscribers(topic)
    staff = list(page.items)
    while page.next_cursor:
        page = subscribers.list_staff_subscribers(topic, int(page.next_cursor), MAX_SUBSCRIBERS_PER_REQUEST)
        staff += page.items
    followers = subscribers.list_followers(topic, limit=MAX_SUBSCRIBERS_PER_REQUEST)
    return {
        "bundle_minutes": [subscriber for subscriber in staff if subscriber.supports_bundling],
        "hourly_cap": staff if followers.next_cursor else [*staff, *followers.items],
    }


def get_common_options(topic: str) -> dict[str, Any]:
    """Return the options that all subscribers of `topic` share. One in which they differ is omitted."""
    values_by_option = {
        name: {getattr(subscriber, name) for subscriber in affected} or {DEFAULT_OPTIONS[name]}
        for name, affected in _list_subscribers_by_option(topic).items()
    }
    return {name: values.pop() for name, values in values_by_option.items() if len(values) == 1}


def update_options(topic: str, changes: Mapping[str, Any]) -> int:
    """Apply `changes` to the subscriptions of `topic`, and return how many they apply to.

    Raise InvalidInputError for an option that applies to no subscription, as it would be stored nowhere.
    """
    subscription_ids: set[int] = set()
    with write_transaction():
        subscribers_by_option = _list_subscribers_by_option(topic) if changes else {}
        for name, value in changes.items():
            ids = [subscriber.id for subscriber in subscribers_by_option[name]]
            if not ids and value != DEFAULT_OPTIONS[name]:
                raise InvalidInputError(
                    "Only alerts and chat are bundled, and this topic has no such subscriber. "
                    "Add one, or choose At once."
                    if name == "bundle_minutes"
                    else "A cap is stored with each subscriber. Add a subscriber, or leave the cap empty.",
                    field=name,
                )
            statement = update(Subscription).where(
                bulk.build_indexed_in(Subscription.id, bulk.select_integers(ids))
            )
            get_connection().execute(statement.values({name: value}))
            subscription_ids.update(ids)
    return len(subscription_ids)
