"""Render template previews from a sample or a recent event, with the renderer that sending uses."""

from dataclasses import dataclass, field
from typing import Any

from notify.catalog import samples, template_selection, templates
from notify.catalog.event_content import build_event_content, build_group_content
from notify.catalog.event_types import EventType
from notify.catalog.required_links import find_missing_link_problems
from notify.db import config_cache
from notify.message import SiteInfo
from notify.rendering.errors import TemplateError
from notify.rendering.frame import RenderedMail
from notify.rendering.layout import MailLayout
from notify.rendering.mail import prepare_mail
from notify.rendering.plain_text import render_line, render_text
from notify.rendering.tags import build_event_tags, build_recipient_tags
from notify.rendering.template_source import SHORT_MESSAGE_FIELDS, TemplateSource
from notify.rendering.validation import TemplateProblem, get_clipping_warning
from notify.settings import stored_settings
from notify.tenants import store as tenant_store
from notify.tenants.branding import apply_branding

SAMPLE_GROUP_SIZE = 3


@dataclass(frozen=True, slots=True)
class TemplatePreview:
    problems: list[TemplateProblem]  # these prevent saving
    warning: str = ""  # does not prevent saving
    mail: RenderedMail | None = None
    preheader: str = ""
    bell: str = ""
    # What `mail` was rendered from.
    source: TemplateSource = field(default_factory=TemplateSource)
    tags: dict[str, Any] = field(default_factory=dict)


def build_sample_tags(event_type: EventType, locale: str, event_id: int | None = None) -> dict[str, Any]:
    return _build_preview_tags(event_type, locale, event_id, samples.build_sample_profile())


def _build_preview_tags(
    event_type: EventType,
    locale: str,
    event_id: int | None,
    profile: dict[str, Any],
    as_group: bool = False,
    site: SiteInfo | None = None,
) -> dict[str, Any]:
    site = site or stored_settings.get_settings().site
    locale = locale or site.locale
    content = (
        build_event_content(samples.get_previewable_event(event_type, event_id), event_type, locale)
        if event_id
        else samples.build_sample_content(event_type, locale)
    )
    if as_group:
        content = build_group_content(
            content, [(None if content.amount is None else str(content.amount), SAMPLE_GROUP_SIZE)]
        )
    return build_recipient_tags(
        build_event_tags(site, content), samples.build_sample_recipient(event_type, locale, profile)
    )


def render_preview(
    event_type: EventType,
    locale: str,
    draft: TemplateSource,
    event_id: int | None = None,
    layout: MailLayout | None = None,
    *,
    as_group: bool = False,
    tenant: str = "",
) -> TemplatePreview:
    """Render `draft` with the event `event_id`, or with the type's sample data.

    With `as_group`, the event represents a group of `SAMPLE_GROUP_SIZE` identical events.
    """
    settings, profile = stored_settings.get_settings(), samples.build_sample_profile()
    if tenant_row := tenant_store.load_tenants([tenant]).get(tenant):
        settings = apply_branding(settings, tenant, tenant_row)
    problems = templates.find_draft_problems(event_type, locale, draft, profile)
    problems = problems or find_missing_link_problems(
        event_type, locale, draft, template_selection.get_default_source(event_type, locale)
    )
    tags, merged_source = (
        _build_preview_tags(event_type, locale, event_id, profile, as_group, settings.site),
        draft.apply_defaults(templates.get_version_source(event_type, locale, 0)),
    )
    try:
        mail = prepare_mail(merged_source, layout or settings.layout, locale or settings.locale).render_mail(
            tags
        )
        lines = render_line(merged_source.preheader, tags), render_line(merged_source.bell, tags)
        for name in SHORT_MESSAGE_FIELDS:
            render_text(getattr(merged_source, name), tags)
    except TemplateError as error:
        warning = f"With this data the template fails, and the default template would be used. {error}"
        return TemplatePreview(problems, "" if problems else warning)
    warning = f"No tenant has the id {tenant!r}." if tenant and not tenant_row else get_clipping_warning(mail)
    return TemplatePreview(problems, warning, mail, *lines, merged_source, tags)


@config_cache.cache_per_revision
def get_sample_bell_line(event_type: EventType) -> str:
    """Return the bell line of the type's sample event, in the site's locale."""
    locale = templates.resolve_site_locale(event_type)
    source = (
        template_selection.get_edited_bell_sources().get((event_type.key, locale))
        or template_selection.get_default_source(event_type, locale).bell
    )
    try:
        return render_line(source, _build_preview_tags(event_type, locale, None, {}))
    except TemplateError as error:
        return str(error)
