"""Helpers that create rules and subscribers and read the event log."""

from notify.activity import event_log
from notify.recipients import directory
from notify.routing.rules import rule_editing
from notify.routing.rules.matching import RuleDefinition
from notify.routing.topics import subscriber_editing, topic_list


def add_rule(topic, *conditions, name="A rule", **definition):
    """Save and return a rule for `topic`. Each of `conditions` is `(subject, comparison, value)`."""
    rows = [dict(zip(("subject", "comparison", "value"), condition, strict=True)) for condition in conditions]
    return rule_editing.save_rule(name, RuleDefinition(topic=topic, conditions=rows, **definition))


def add_subscribers(topic, **subscriber_fields):
    subscriber_editing.add_subscribers(topic, subscriber_editing.NewSubscribers(**subscriber_fields))


def list_event_titles(type_key="notify.settings_changed"):
    """Return the titles of the events of `type_key`, oldest first."""
    return [
        event.title
        for event in reversed(event_log.search_events(event_log.EventLogQuery(types=[type_key])).items)
    ]


def list_topics(key):
    page = topic_list.list_recipient_subscriptions(directory.get_recipient(key).id)
    return sorted(subscription.topic for subscription in page.items)
