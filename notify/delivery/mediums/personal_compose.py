"""Prepares the renderers of a batch of push notifications, SMS or direct messages."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from notify.catalog import event_types, template_selection
from notify.catalog.event_content import build_event_content, build_group_content
from notify.catalog.event_types import EventType
from notify.catalog.template_selection import SelectedTemplate
from notify.channels.contract import Medium
from notify.delivery.batch_context import BatchContext
from notify.delivery.mediums.personal import PersonalEnvelope, build_personal_message
from notify.delivery.outbound import RenderedMessage
from notify.destinations.store import DestinationConfig
from notify.message import EventContent, SiteInfo
from notify.queue.rows import ClaimedDelivery
from notify.rendering.errors import TemplateError
from notify.rendering.tags import build_event_tags, build_recipient_tags
from notify.settings import signed_links, stored_settings
from notify.settings.signed_links import LinkPurpose
from notify.tenants.branding import apply_branding

TemplateSelector = Callable[[EventType, str], SelectedTemplate]


class PersonalComposer:
    def __init__(
        self,
        batch_context: BatchContext,
        destination: DestinationConfig,
        select_template: TemplateSelector = template_selection.select_template,
    ) -> None:
        self._context, self._destination, self._select_template = batch_context, destination, select_template
        self._site, self._types_by_key = stored_settings.get_settings().site, event_types.get_types_by_key()
        self._sites_by_tenant: dict[str | None, SiteInfo] = {}
        self._link_signer = signed_links.get_link_signer()
        self._event_tags: dict[tuple[int, int | None, str], dict[str, Any]] = {}

    def prepare_renderer(self, members: list[ClaimedDelivery]) -> Callable[[], RenderedMessage]:
        newest = max(members, key=lambda member: member.id)
        event_type = self._types_by_key[newest.type_key]
        recipient, _ = self._context.recipients[newest.type_key, newest.recipient_id]
        contact = self._context.personal_states[recipient.id].find_contact(newest.address_id)
        envelope = PersonalEnvelope(
            self._context.get_message_id(newest),
            self._destination,
            contact.address if contact else "",  # a preview can outlast the contact
            (contact and contact.push_keys) or {},
            self._context.events[newest.event_id],
            event_type.declaration.urgent,
            contact.updated_at if contact else None,
            self._link_signer.build_token(LinkPurpose.MARK_READ, recipient.id, str(newest.event_id)),
        )
        locale = recipient.locale or self._site.locale
        recipient_context = recipient.build_context()
        self._load_tenant_site(newest)
        build_tags = partial(self._get_event_tags, newest, locale)
        if newest.bundle_id:
            build_tags = partial(
                build_event_tags, self._get_site(newest), self._build_group(members, newest, locale)
            )
        template = self._select_template(event_type, locale)

        def render_message() -> RenderedMessage:
            tags = build_recipient_tags(build_tags(), recipient_context)
            try:
                message = build_personal_message(envelope, template.source, tags)
            except TemplateError as error:
                default_source = template_selection.get_default_source(event_type, locale)
                warning = f"The edited template failed, so the default template was used. {error}"
                return RenderedMessage(build_personal_message(envelope, default_source, tags), None, warning)
            return RenderedMessage(message, template.version_id)

        return render_message

    def _load_tenant_site(self, delivery: ClaimedDelivery) -> None:
        if (key := self._context.events[delivery.event_id].tenant) and key not in self._sites_by_tenant:
            tenant = self._context.tenants.get(key)
            self._sites_by_tenant[key] = apply_branding(stored_settings.get_settings(), key, tenant).site

    def _get_site(self, delivery: ClaimedDelivery) -> SiteInfo:
        return self._sites_by_tenant.get(self._context.events[delivery.event_id].tenant, self._site)

    def _build_content(self, delivery: ClaimedDelivery, locale: str) -> EventContent:
        event = self._context.events[delivery.event_id]
        return build_event_content(event, self._types_by_key[event.type_key], locale, delivery.rule_id)

    def _get_event_tags(self, delivery: ClaimedDelivery, locale: str) -> dict[str, Any]:
        if (key := (delivery.event_id, delivery.rule_id, locale)) not in self._event_tags:
            self._event_tags[key] = build_event_tags(
                self._get_site(delivery), self._build_content(delivery, locale)
            )
        return self._event_tags[key]

    def _build_group(
        self, members: list[ClaimedDelivery], newest: ClaimedDelivery, locale: str
    ) -> EventContent:
        """A push replaces the group's last one, so it counts the whole group, as the inbox does."""
        events, content = self._context.events, self._build_content(newest, locale)
        if self._destination.medium is Medium.PUSH:
            others_count, others_amount = self._context.group_totals.get(
                (newest.event_id, newest.recipient_id), (0, None)
            )
            if others_count >= len(members):
                amounts = [(events[newest.event_id].amount, 1), (others_amount, 1)]
                return replace(build_group_content(content, amounts), count=others_count + 1)
        return build_group_content(content, Counter(events[item.event_id].amount for item in members).items())
