"""Finds the items that reach nobody or have lost something they depend on."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from notify.catalog import event_types, image_references
from notify.catalog.event_types import EventType
from notify.catalog.packs import ACCOUNT_MAIL_TYPE_KEYS, load_packs
from notify.catalog.type_items import build_type_item
from notify.core.dependencies import Item, ItemKind
from notify.destinations import personal
from notify.routing.dependencies import sources
from notify.routing.dependencies.index import DependencyIndex
from notify.routing.dependencies.sources import MEDIUM_NAMES
from notify.routing.topics import topic_list
from notify.settings import stored_settings


@dataclass(frozen=True, slots=True)
class DependencyProblem:
    item: Item
    state: str  # a verb phrase: "reaches nobody"
    advice: str
    fix_item: Item  # the item on whose page it is fixed
    is_active: bool = True  # False while `item` is switched off


def _iter_unreachable_publishers(
    index: DependencyIndex, kind: ItemKind | None
) -> Iterator[DependencyProblem]:
    publishers = [
        publisher
        for publisher, result in index.publishers
        if not result.is_reachable and kind in (None, publisher.dependent.kind)
    ]
    labels = topic_list.get_topic_labels({item.target_key for item in publishers}) if publishers else {}
    for publisher in publishers:
        item, topic = publisher.dependent, publisher.target_key
        if item.kind in (ItemKind.ALERTS, ItemKind.MODERATORS):
            if publisher.is_active:  # while Alerts is off, so are its subscriptions
                advice = "It has no address that can be emailed. Add one."
                yield DependencyProblem(item, "reaches nobody", advice, item)
        else:
            state = "reaches only the owners" if item in index.owner_notifying_monitors else "reaches nobody"
            advice = f"The topic “{labels[topic]}” has no subscriber who can be reached. Add one."
            yield DependencyProblem(item, state, advice, Item(ItemKind.TOPIC, topic), publisher.is_active)


def _build_pack_problem(
    item: Item, state: str, inactive_types: Iterable[EventType], is_active: bool
) -> DependencyProblem:
    titles = sorted({load_packs()[event_type.pack].title for event_type in inactive_types})
    subject = f"The {titles[0]} pack is" if len(titles) == 1 else f"The {' and '.join(titles)} packs are"
    advice = f"{subject} off, so Notify refuses those events."
    return DependencyProblem(item, state, advice, Item(ItemKind.PACK), is_active)


def _iter_rule_problems(index: DependencyIndex) -> Iterator[DependencyProblem]:
    types_by_key = event_types.get_types_by_key()
    for item, rule, definition in sources.list_rules():
        if definition is None:
            advice = "Its definition cannot be read. Build it again."
            yield DependencyProblem(item, "matches no event", advice, item, rule.enabled)
        elif definition.types or definition.sections:
            matched_types = list(filter(definition.matches_event_type, types_by_key.values()))
            inactive_types = [event_type for event_type in matched_types if not event_type.is_active]
            if not matched_types:
                advice = "Its types are now sensitive or in another section. Choose others."
                yield DependencyProblem(item, "matches no event", advice, item, rule.enabled)
            elif inactive_types == matched_types:
                yield _build_pack_problem(item, "matches no event", inactive_types, rule.enabled)
            elif named_types := [entry for entry in inactive_types if entry.key in definition.types]:
                yield _build_pack_problem(item, "matches only some of its types", named_types, rule.enabled)


def _iter_monitor_problems(index: DependencyIndex) -> Iterator[DependencyProblem]:
    for item, monitor in index.configuration.monitors:
        event_type = event_types.get_types_by_key().get(monitor.definition.get("type", ""))
        if event_type and not event_type.is_active:
            yield _build_pack_problem(item, "sees no event", [event_type], monitor.enabled)


def _iter_type_problems() -> Iterator[DependencyProblem]:
    for event_type in event_types.list_active_types():
        item, overrides = build_type_item(event_type), event_type.overrides
        if event_type.key in ACCOUNT_MAIL_TYPE_KEYS and not overrides.email:
            advice = "Its Email switch is off. An owner can turn it on."
            yield DependencyProblem(
                item, "reaches nobody", advice, Item(ItemKind.SWITCHES, event_type.declaration.section)
            )
        enabled_mediums = list(filter(event_type.is_medium_enabled, event_type.personal_mediums))
        missing_mediums = [name for name in enabled_mediums if name not in personal.get_active_destinations()]
        has_other_medium = (
            (event_type.has_onsite and overrides.onsite)
            or (event_type.has_email and overrides.email)
            or missing_mediums != enabled_mediums
        )
        # A declaration may list a medium for installations that have it. A step or a switch expects it.
        steps = event_type.declaration.steps if overrides.steps is None else overrides.steps
        for medium in missing_mediums:
            if (
                not has_other_medium
                or getattr(overrides, medium)
                or medium in {step.channel for step in steps}
            ):
                name = MEDIUM_NAMES[medium]
                state = f"skips its {name} step" if has_other_medium else "reaches nobody"
                advice = f"No destination sends {name} messages. Add one."
                yield DependencyProblem(item, state, advice, Item(ItemKind.DESTINATION))


def _iter_image_problems() -> Iterator[DependencyProblem]:
    for owner, usage, image_name, is_local in image_references.list_image_references():
        if is_local and image_name not in image_references.get_image_names():
            advice = f"The image in {usage} is no longer in the media library. Choose another."
            yield DependencyProblem(owner, "refers to a deleted image", advice, owner)


def _iter_tenant_problems(index: DependencyIndex) -> Iterator[DependencyProblem]:
    for domain, dependencies in index.get_dependencies_by_target(ItemKind.SENDER_DOMAIN).items():
        if not stored_settings.get_settings().is_allowed_sender(f"@{domain}"):
            advice = f"{domain} is not an allowed From domain, so its email comes from the site's sender."
            for item in dependencies:
                fix_item = Item(ItemKind.EMAIL_SETTINGS)
                yield DependencyProblem(item.dependent, "cannot use its sender", advice, fix_item)


def list_problems(index: DependencyIndex, kind: ItemKind | None = None) -> list[DependencyProblem]:
    """Return the problems of the items of `kind`, or of all items, including those that are switched off."""
    has_content = kind not in (ItemKind.ALERTS, ItemKind.MODERATORS, ItemKind.MONITOR, ItemKind.RULE)
    problems = (
        *_iter_unreachable_publishers(index, kind),
        *(_iter_rule_problems(index) if kind in (None, ItemKind.RULE, ItemKind.ALERTS) else ()),
        *(_iter_monitor_problems(index) if kind in (None, ItemKind.MONITOR) else ()),
        *(_iter_type_problems() if kind in (None, ItemKind.TYPE) else ()),
        *(_iter_image_problems() if has_content else ()),
        *(_iter_tenant_problems(index) if kind in (None, ItemKind.TENANT) else ()),
    )
    return [problem for problem in problems if kind in (None, problem.item.kind)]
