"""Admin actions on topics and their subscriptions."""

from notify.activity.actor import Actor
from notify.core.errors import InvalidInputError
from notify.db.transactions import write_transaction
from notify.operations.admin.audit import record_settings_change
from notify.routing.topics import subscriber_editing, subscriptions, topic_editing
from notify.routing.topics.subscriber_editing import (
    AddedSubscribers,
    AdminSubscriptionOptions,
    NewSubscribers,
)
from notify.routing.topics.subscribers import Subscriber
from notify.routing.topics.subscriptions import TopicLabel
from notify.routing.topics.topic_editing import NewTopic


def create_topic(new_topic: NewTopic, actor: Actor) -> None:
    with write_transaction():
        topic_editing.create_topic(new_topic)
        record_settings_change(f"The topic {new_topic.name} was created", actor)


def update_topic_label(topic: str, label: TopicLabel, actor: Actor) -> None:
    with write_transaction():
        subscriptions.upsert_topic(topic, label)
        record_settings_change(f"The title or link of the topic {topic} was changed", actor)


def delete_topic(topic: str, actor: Actor) -> None:
    """Delete `topic`. There is no enclosing transaction, because its subscriptions are deleted in batches."""
    topic_editing.delete_topic(topic)
    record_settings_change(f"The topic {topic} was deleted", actor)


def add_subscribers(topic: str, new_subscribers: NewSubscribers, actor: Actor) -> AddedSubscribers:
    """Subscribe `new_subscribers` to `topic`. At least one is required."""
    if new_subscribers.is_empty:
        raise InvalidInputError("Pick at least one destination, admin, recipient or address.")
    with write_transaction():
        result = subscriber_editing.add_subscribers(topic, new_subscribers)
        subscriber_editing.validate_options_apply(new_subscribers, result.list_all())
        if result.added:
            record_settings_change(f"Subscribers were added to the topic {topic}: {len(result.added)}", actor)
        if changed_count := len(result.enabled) + len(result.updated):
            record_settings_change(f"Subscriptions to the topic {topic} were changed: {changed_count}", actor)
    return result


def update_subscription(subscriber: Subscriber, options: AdminSubscriptionOptions, actor: Actor) -> None:
    with write_transaction():
        subscriber_editing.update_subscription(subscriber, options)
        record_settings_change(f"A subscription to the topic {subscriber.topic} was changed", actor)


def set_subscription_enabled(subscriber: Subscriber, enabled: bool, actor: Actor) -> None:
    state = "on" if enabled else "off"
    with write_transaction():
        subscriptions.set_subscriptions_enabled(subscriber.topic, enabled, subscriber.id)
        record_settings_change(f"A subscription to the topic {subscriber.topic} was switched {state}", actor)


def remove_subscription(subscriber: Subscriber, actor: Actor) -> None:
    with write_transaction():
        subscriptions.delete_subscription(
            subscriber.topic, recipient_id=subscriber.recipient_id, destination_id=subscriber.destination_id
        )
        record_settings_change(f"A subscription to the topic {subscriber.topic} was removed", actor)
