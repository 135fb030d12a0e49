"""The template globals through which screens read the dependency index. See `admin/dependencies.html`."""

from functools import cache
from typing import Any

from flask import Blueprint, request, url_for

from notify.accounts import admins
from notify.core.dependencies import Item, ItemKind
from notify.models.accounts import Admin
from notify.recipients import directory, suppressions
from notify.routing.dependencies import problems
from notify.routing.dependencies.index import DependencyIndex
from notify.routing.dependencies.problems import DependencyProblem
from notify.routing.rules import matching
from notify.web.middleware.access import can_access_endpoint

blueprint = Blueprint("dependencies", __name__)
blueprint.add_app_template_global(matching.find_existing_rule_ids)
blueprint.add_app_template_global(suppressions.get_suppressions_by_address)

# For each kind, the endpoint of an item's page and the name of its parameter for `Item.key`.
_ENDPOINTS = {
    ItemKind.ALERTS: ("alerts.show_alert_settings", ""),
    ItemKind.DESTINATION: ("destinations.list_destinations", ""),
    ItemKind.EMAIL_SETTINGS: ("email.edit_email_settings", ""),
    ItemKind.LAYOUT: ("templates.layout.show_layout", ""),
    ItemKind.MODERATORS: ("discussions.show_discussion_settings", ""),
    ItemKind.MONITOR: ("monitors.show_monitor", "monitor_id"),
    ItemKind.PACK: ("packs.list_packs", ""),
    ItemKind.RULE: ("rules.show_rule", "rule_id"),
    ItemKind.SITE_SETTINGS: ("site.edit_site_settings", ""),
    ItemKind.SWITCHES: ("switches.show_section", "section"),
    ItemKind.TENANT: ("tenants.list_tenants", "q"),
    ItemKind.TOPIC: ("topics.show_topic", "topic"),
    ItemKind.TYPE: ("templates.editor.show_editor", "key"),
}


class RequestDependencies(DependencyIndex):
    """The index for one page, which runs each query once however many rows the page has."""

    def __init__(self) -> None:
        super().__init__()
        self._get_problems_by_item = cache(self._group_problems)
        self._get_admin_recipient_ids = cache(
            lambda: directory.get_recipient_ids(list(map(admins.get_recipient_key, admins.list_admins())))
        )

    def _group_problems(self, kind: ItemKind) -> dict[Item, list[DependencyProblem]]:
        problems_by_item: dict[Item, list[DependencyProblem]] = {}
        for problem in problems.list_problems(self, kind):
            problems_by_item.setdefault(problem.item, []).append(problem)
        return problems_by_item

    def list_item_problems(self, kind: str, key: object = "") -> list[DependencyProblem]:
        item = Item(ItemKind(kind), str(key))
        return self._get_problems_by_item(item.kind).get(item, [])

    def list_active_problems(self) -> list[DependencyProblem]:
        return [problem for problem in problems.list_problems(self) if problem.is_active]

    def get_recipient_id(self, admin: Admin) -> int:
        """Return the recipient id of `admin`, or -1, which no subscription has, if there is none."""
        return self._get_admin_recipient_ids().get(admins.get_recipient_key(admin), -1)


@blueprint.app_template_global()
def get_dependencies() -> RequestDependencies:
    index: RequestDependencies = request.environ.setdefault("notify.dependencies", RequestDependencies())
    return index


@blueprint.app_template_global()
def build_item_url(item: Item) -> str:
    """Return the URL of the page of `item`, or "" if the signed-in admin may not open it."""
    endpoint, parameter = _ENDPOINTS[item.kind]
    values: dict[str, Any] = {parameter: item.key} if parameter else {}
    return url_for(endpoint, **values) if can_access_endpoint(endpoint) else ""
