"""Derives the dependencies from the stored configuration, so the index can never be stale."""

from collections.abc import Callable, Iterator
from functools import cached_property

from sqlalchemy import select

from notify.catalog import event_types, image_references
from notify.catalog.type_items import build_type_item
from notify.core.dependencies import Dependency, Item, ItemKind
from notify.core.validators import parse_mailbox
from notify.db import prepared
from notify.db.base import NO_ID, db
from notify.db.config_cache import cache_per_revision
from notify.db.transactions import get_connection
from notify.destinations import mail, personal, store
from notify.models.monitors import Monitor
from notify.models.routing import Rule, Subscription
from notify.models.tenants import Tenant
from notify.routing.rules import rule_editing
from notify.routing.rules.matching import RuleDefinition
from notify.routing.topics.topic_list import ALERTS_TOPIC
from notify.settings import stored_settings

ALERTS_ITEM = Item(ItemKind.ALERTS, label="The alert list")
MEDIUM_NAMES = {"push": "push", "sms": "SMS", "chat": "chat"}
_RULE_ADVICE = "Change or delete that rule first."
_MONITOR_ADVICE = "Change or delete that monitor first."
_MODERATOR_TYPE_KEY = "discussion.pending"
_PUBLISHES_TO_TOPIC = "publishes to this topic"
_SELECT_RULES = select(Rule).order_by(Rule.id)


@cache_per_revision
def list_rules() -> list[tuple[Item, Rule, RuleDefinition | None]]:
    """Return every rule with its definition, or None if that is invalid. The `Rule` is in no session."""
    return [
        (
            ALERTS_ITEM if rule.managed_by else Item.from_name(ItemKind.RULE, rule.id, rule.name),
            rule,
            rule_editing.parse_rule_definition(rule),
        )
        for rule in prepared.fetch_instances(Rule, _SELECT_RULES, {})
    ]


@cache_per_revision
def _list_rule_topic_dependencies() -> list[Dependency]:
    return [
        Dependency(
            item,
            topic,
            _PUBLISHES_TO_TOPIC,
            "Change it in Settings, Alerts." if topic == ALERTS_TOPIC else _RULE_ADVICE,
            rule.enabled,
        )
        for item, rule, _ in list_rules()
        if (topic := rule.definition.get("topic"))  # also of a definition that is invalid otherwise
    ]


class Configuration:
    """The monitors, loaded at most once. They have no revision, as they change with every check."""

    @cached_property
    def monitors(self) -> list[tuple[Item, Monitor]]:
        return [
            (Item.from_name(ItemKind.MONITOR, monitor.id, monitor.name), monitor)
            for monitor in db.session.scalars(select(Monitor).order_by(Monitor.id))
        ]


def _iter_topic_dependencies(configuration: Configuration) -> Iterator[Dependency]:
    relation = _PUBLISHES_TO_TOPIC
    yield from _list_rule_topic_dependencies()
    for item, monitor in configuration.monitors:
        if monitor.topic:
            yield Dependency(item, monitor.topic, relation, _MONITOR_ADVICE, monitor.enabled)
    for event_type in event_types.list_active_types():
        for topic in event_type.topics:
            yield Dependency(
                build_type_item(event_type), topic, relation, "Turn off its pack first, in Settings, Packs."
            )
    # A site may not moderate at all, so only existing moderators count.
    event_type = event_types.get_types_by_key()[_MODERATOR_TYPE_KEY]
    moderator_query = select(Subscription.id).filter_by(topic=event_type.topic).limit(1)
    if event_type.is_active and get_connection().scalar(moderator_query):
        item = Item(ItemKind.MODERATORS, label="The email to moderators")
        yield Dependency(item, event_type.topic, "goes to this topic")


def _iter_destination_dependencies(configuration: Configuration) -> Iterator[Dependency]:
    settings, destinations = stored_settings.get_settings(), store.get_destinations_by_id()
    email_item = Item(ItemKind.EMAIL_SETTINGS, label="Email")
    advice = "Choose another under Settings, Email, or turn email off." if mail.is_email_enabled() else ""
    for key, role in ((settings.mail_destination, ""), (settings.mail_backup_destination, " as its backup")):
        if destination := store.find_destination(key):
            yield Dependency(email_item, key, f"depends on {destination.title}{role}", advice)
    for event_type in event_types.get_types_by_key().values():
        if event_type.overrides.provider_template and mail.find_mail_destination(
            event_type.overrides.provider
        ):
            relation, advice = "uses a template of this provider", "Change that under Templates."
            yield Dependency(build_type_item(event_type), event_type.overrides.provider, relation, advice)
    for medium, by_channel in personal.get_active_destinations().items():
        medium_count = sum(
            personal.RECIPIENT_MEDIUMS.get(item.medium) is medium for item in destinations.values()
        )
        relation = f"has a step for {MEDIUM_NAMES[medium]}, which " + (
            "no other destination can send" if medium_count == 1 else "uses this destination"
        )
        for event_type in event_types.list_active_types():
            if event_type.is_medium_enabled(medium):
                yield from (
                    Dependency(build_type_item(event_type), item.key, relation)
                    for item in by_channel.values()
                )
    subscription_query = select(Subscription.topic, Subscription.destination_id).filter_by(recipient_id=NO_ID)
    destination_keys: dict[str, list[str]] = {}
    for topic, destination_id in get_connection().execute(subscription_query.filter_by(enabled=True)):
        if destination_id in destinations:
            destination_keys.setdefault(topic, []).append(destinations[destination_id].key)
    for publisher in _iter_topic_dependencies(configuration):
        for key in destination_keys.get(publisher.target_key, ()):
            yield Dependency(publisher.dependent, key, "sends to this destination", "", publisher.is_active)
    for event_type in event_types.list_active_types():
        for key in destination_keys.get(event_type.topic, ()):
            yield Dependency(build_type_item(event_type), key, "sends to this destination")


def _iter_type_dependencies(configuration: Configuration) -> Iterator[Dependency]:
    keys_by_section: dict[str, list[str]] = {}
    for event_type in event_types.get_types_by_key().values():
        keys_by_section.setdefault(event_type.declaration.section, []).append(event_type.key)
    # Rules are not edited automatically: a rule left with no types would apply to every event.
    for item, rule, definition in list_rules():
        for key in definition.types if definition else ():
            yield Dependency(item, key, "names this type", _RULE_ADVICE, rule.enabled)
        for section in definition.sections if definition else ():
            keys = keys_by_section.get(section, [])
            suffix, advice = (", which has no other type", _RULE_ADVICE) if len(keys) == 1 else ("", "")
            for key in keys:
                yield Dependency(item, key, f"names the section {section}{suffix}", advice, rule.enabled)
    for item, monitor in configuration.monitors:
        if key := monitor.definition.get("type", ""):
            yield Dependency(item, key, "watches this type", _MONITOR_ADVICE, monitor.enabled)


def _iter_pack_dependencies(configuration: Configuration) -> Iterator[Dependency]:
    for dependency in _iter_type_dependencies(configuration):
        if pack := event_types.get_types_by_key()[dependency.target_key].pack:
            yield Dependency(dependency.dependent, pack, "uses a type of this pack", "", dependency.is_active)


def _iter_image_dependencies(_configuration: Configuration) -> Iterator[Dependency]:
    for reference in image_references.list_image_references():
        yield Dependency(reference.owner, reference.image_name, f"uses this image as {reference.usage}")


def _iter_sender_domain_dependencies(_configuration: Configuration) -> Iterator[Dependency]:
    query = select(Tenant.key, Tenant.name, Tenant.mail_from).where(Tenant.mail_from != "")
    for key, name, mail_from in get_connection().execute(query.order_by(Tenant.id)):
        domain = (
            mail_from.rpartition("@")[2].rstrip("> ").lower()
        )  # parsing takes too long for 10,000 tenants
        domain = domain if domain.isascii() else parse_mailbox(mail_from).address.rpartition("@")[2]
        yield Dependency(Item.from_name(ItemKind.TENANT, key, name or key), domain, f"sends from {domain}")


SOURCES_BY_TARGET_KIND: dict[ItemKind, Callable[[Configuration], Iterator[Dependency]]] = {
    ItemKind.DESTINATION: _iter_destination_dependencies,
    ItemKind.IMAGE: _iter_image_dependencies,
    ItemKind.PACK: _iter_pack_dependencies,
    ItemKind.SENDER_DOMAIN: _iter_sender_domain_dependencies,
    ItemKind.TOPIC: _iter_topic_dependencies,
    ItemKind.TYPE: _iter_type_dependencies,
}
