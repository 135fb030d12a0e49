"""Answers what depends on an item, and what its removal would leave without a recipient."""

from collections.abc import Iterable
from functools import cached_property

from notify.core.dependencies import Dependency, Item, ItemKind
from notify.core.errors import ConflictError
from notify.routing.dependencies import reachability, sources
from notify.routing.dependencies.reachability import Audience, Reachability
from notify.settings.stored_settings import Settings, get_settings

MAX_NAMED_ITEMS = 5


def format_items(items: Iterable[Item]) -> str:
    """Return the labels of `items` as a list for the middle of a sentence, or "" if there are none."""
    labels = [item.label[0].lower() + item.label[1:] for item in dict.fromkeys(items)]
    if len(labels) > MAX_NAMED_ITEMS + 1:
        labels[MAX_NAMED_ITEMS:] = [f"{len(labels) - MAX_NAMED_ITEMS:,} more"]
    return " and ".join(filter(None, (", ".join(labels[:-1]), *labels[-1:])))


class DependencyIndex:
    """A snapshot that loads each kind of dependency on first use. Create one per request or transaction."""

    def __init__(self) -> None:
        self.configuration = sources.Configuration()
        self._dependencies: dict[ItemKind, dict[str, list[Dependency]]] = {}

    def get_dependencies_by_target(self, kind: ItemKind) -> dict[str, list[Dependency]]:
        if kind not in self._dependencies:
            by_target: dict[str, list[Dependency]] = {}
            for dependency in dict.fromkeys(sources.SOURCES_BY_TARGET_KIND[kind](self.configuration)):
                by_target.setdefault(dependency.target_key, []).append(dependency)
            self._dependencies[kind] = by_target
        return self._dependencies[kind]

    def list_dependents(self, kind: ItemKind, key: str) -> list[Dependency]:
        return self.get_dependencies_by_target(kind).get(key, [])

    def get_removal_error(self, kind: ItemKind, key: str) -> str:
        """Return the reason why the item cannot be removed, or "" if it can."""
        blockers = (item for item in self.list_dependents(kind, key) if item.removal_advice)
        return next((f"{item.summary} {item.removal_advice}" for item in blockers), "")

    def require_removable(self, kind: ItemKind, key: str) -> None:
        if error_message := self.get_removal_error(kind, key):
            raise ConflictError(error_message)

    @cached_property
    def publishers(self) -> list[tuple[Dependency, Reachability]]:
        """Everything that publishes to a topic, with the reachability of that topic's subscribers."""
        audiences = [
            (item, Audience(topic, item.dependent.key if item.dependent.kind is ItemKind.TYPE else ""))
            for topic, dependencies in self.get_dependencies_by_target(ItemKind.TOPIC).items()
            for item in dependencies
        ]
        results = reachability.load_reachability({audience for _, audience in audiences})
        return [(item, results[audience]) for item, audience in audiences]

    @cached_property
    def owner_notifying_monitors(self) -> set[Item]:
        return {item for item, monitor in self.configuration.monitors if monitor.notifies_owners}

    def format_sole_dependents(self, **subscriber_id: int) -> str:
        """Return the list of items that reach only one subscriber, or "" if there are none.

        The one keyword is `subscription_id`, `recipient_id` or `destination_id`.
        """
        ((field_name, value),) = subscriber_id.items()
        return format_items(
            publisher.dependent
            for publisher, result in self.publishers
            if publisher.is_active
            and getattr(result, field_name) == value
            and publisher.dependent not in self.owner_notifying_monitors
        )

    def format_loss_warning(self, **subscriber_id: int) -> str:
        names = self.format_sole_dependents(**subscriber_id)
        return names and f"After this, {names} will reach nobody."

    def format_usage_warning(self, kind: ItemKind, key: str) -> str:
        """Return a sentence that names the active dependents of the item, or "" if it has none."""
        names = format_items(item.dependent for item in self.list_dependents(kind, key) if item.is_active)
        return names and f"It is used by {names}."

    def list_lost_senders(self, new_settings: Settings) -> list[Item]:
        """Return the tenants whose From domain is allowed now, but not by `new_settings`."""
        return [
            item.dependent
            for domain, dependencies in self.get_dependencies_by_target(ItemKind.SENDER_DOMAIN).items()
            if get_settings().is_allowed_sender(f"@{domain}")
            and not new_settings.is_allowed_sender(f"@{domain}")
            for item in dependencies
        ]
