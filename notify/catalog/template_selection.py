"""Select the template for a type and locale: an edited one or the default, in the closest locale."""

from dataclasses import dataclass, replace

from sqlalchemy import select

from notify.catalog import built_in_translations, image_references, required_links
from notify.catalog.event_types import EventType
from notify.core.i18n import iter_locale_fallbacks
from notify.db import config_cache
from notify.db.base import db
from notify.models.event_types import ActiveTemplate, TemplateVersion
from notify.rendering.template_source import FALLBACK_SOURCE, TemplateSource
from notify.settings import stored_settings

_OVERRIDABLE_FIELDS = ("from_name", "reply_to", "steps", "email_delay_seconds", "only_if_unread")


@dataclass(frozen=True, slots=True)
class SelectedTemplate:
    source: TemplateSource
    version_id: int | None = None  # None for the type's default template


def get_default_source(event_type: EventType, locale: str) -> TemplateSource:
    """Return the declared template of `event_type`, merged with its translations for `locale`."""
    template_source = event_type.declaration.defaults
    if event_type.pack:
        language = locale or stored_settings.get_settings().locale
        template_source = built_in_translations.translate_source(template_source, language)
    template_source = template_source.apply_defaults(FALLBACK_SOURCE)
    for candidate in reversed(list(iter_locale_fallbacks(locale))):
        if translation := event_type.declaration.translations.get(candidate):
            template_source = translation.apply_defaults(template_source)
    return template_source


@config_cache.cache_per_revision
def get_edited_version_ids() -> dict[tuple[str, str], int]:
    """Return the active version id for each `(type key, locale)` that has an edited template."""
    query = select(ActiveTemplate.type_key, ActiveTemplate.locale, ActiveTemplate.version_id)
    return {(key, locale): version_id for key, locale, version_id in db.session.execute(query).all()}


@config_cache.cache_per_revision
def get_edited_locales_by_type() -> dict[str, list[str]]:
    locales_by_type: dict[str, list[str]] = {}
    for key, locale in get_edited_version_ids():
        locales_by_type.setdefault(key, []).append(locale)
    return locales_by_type


def list_overridden_parts(event_type: EventType) -> list[str]:
    """Return the parts of the declaration that an admin's edit replaces."""
    edited = get_edited_locales_by_type() if stored_settings.get_settings().edited_templates_on else {}
    locales = sorted(edited.get(event_type.key, ()))
    overrides = event_type.overrides.model_dump(exclude_defaults=True)
    return [
        *(f"translations.{locale}" if locale else "defaults" for locale in locales),
        *(name for name in _OVERRIDABLE_FIELDS if name in overrides),
    ]


@config_cache.cache_per_revision
def get_edited_bell_sources() -> dict[tuple[str, str], str | None]:
    """Return the bell line of each edited template by `(type key, locale)`, without its other fields."""
    query = select(
        ActiveTemplate.type_key, ActiveTemplate.locale, TemplateVersion.template_source["bell"].as_string()
    )
    rows = db.session.execute(query.join(TemplateVersion, TemplateVersion.id == ActiveTemplate.version_id))
    return {(type_key, locale): bell for type_key, locale, bell in rows}


def load_template_version(event_type: EventType, version_id: int) -> SelectedTemplate:
    row = db.session.get_one(TemplateVersion, version_id)
    return SelectedTemplate(
        TemplateSource(**row.template_source).apply_defaults(get_default_source(event_type, row.locale)),
        row.id,
    )


def resolve_template(
    event_type: EventType, locale: str, excluded_locale: str | None = None
) -> SelectedTemplate:
    """Return the edited or default template that is closest to `locale`.

    The edited template of `excluded_locale` is treated as missing.
    """
    for candidate in (*iter_locale_fallbacks(locale), ""):
        if candidate != excluded_locale and (
            version_id := get_edited_version_ids().get((event_type.key, candidate))
        ):
            return load_template_version(event_type, version_id)
        if candidate in event_type.declaration.translations:
            break
    return SelectedTemplate(get_default_source(event_type, locale))


@config_cache.cache_per_revision
def select_template(event_type: EventType, locale: str) -> SelectedTemplate:
    """Return the template to send with, which is the default while edited templates are disabled."""
    template = (
        resolve_template(event_type, locale)
        if stored_settings.get_settings().edited_templates_on
        else SelectedTemplate(get_default_source(event_type, locale))
    )
    source = image_references.omit_deleted_images(template.source)
    if template.version_id and event_type.declaration.sensitive:
        default = get_default_source(event_type, locale)
        source = required_links.append_missing_links(event_type, locale, source, default)
    return replace(template, source=source)
