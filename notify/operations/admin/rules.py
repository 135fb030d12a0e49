"""Admin actions on rules."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from notify.activity.actor import Actor
from notify.db.transactions import write_transaction
from notify.models.routing import Rule
from notify.operations.admin.audit import record_settings_change
from notify.routing.rules import rule_editing
from notify.routing.rules.matching import RuleDefinition
from notify.routing.topics import subscriber_editing, topic_editing, topic_options
from notify.routing.topics.subscriber_editing import AddedSubscribers, NewSubscribers


class SavedRule(NamedTuple):
    rule: Rule
    added_subscribers: AddedSubscribers
    updated_subscription_count: int


def _record_change(rule: Rule, action: str, actor: Actor) -> None:
    record_settings_change(f"The rule “{rule.name}” was {action}", actor)


def save_rule(
    rule_id: int | None,
    definition: RuleDefinition,
    *,
    name: str,
    enabled: bool,
    create_topic: bool,
    new_subscribers: NewSubscribers,
    option_changes: Mapping[str, Any],
    actor: Actor,
) -> SavedRule:
    """Update the rule `rule_id`, or create one if it is None, and add `new_subscribers` to its topic.

    With `create_topic`, a new topic named after the rule replaces `definition.topic`. `option_changes`
    apply to all subscribers of the topic, and new subscribers get the options that the others share.
    """
    with write_transaction():
        if create_topic:
            definition = definition.model_copy(update={"topic": topic_editing.create_topic_from_title(name)})
        rule = rule_editing.save_rule(name, definition, rule_id, enabled=enabled)
        default_format = subscriber_editing.get_default_format(definition.topic)
        options = topic_options.DEFAULT_OPTIONS | topic_options.get_common_options(definition.topic)
        added_subscribers = subscriber_editing.add_subscribers(
            definition.topic, new_subscribers.model_copy(update={"gets": default_format, **options})
        )
        updated_count = topic_options.update_options(definition.topic, option_changes)
        _record_change(rule, "changed" if rule_id else "created", actor)
    return SavedRule(rule, added_subscribers, updated_count)


def set_rule_enabled(rule_id: int, enabled: bool, actor: Actor) -> None:
    with write_transaction():
        rule = rule_editing.set_rule_enabled(rule_id, enabled)
        _record_change(rule, "switched on" if enabled else "switched off", actor)


def delete_rule(rule_id: int, actor: Actor) -> None:
    with write_transaction():
        _record_change(rule_editing.delete_rule(rule_id), "deleted", actor)
