"""Edited templates: validation, saving, version history and reset."""

from collections.abc import Collection
from typing import Any

from notify.catalog import template_selection
from notify.catalog.event_types import EventType, get_event_type
from notify.catalog.required_links import find_missing_link_problems
from notify.core.errors import InvalidInputError, NotFoundError
from notify.core.i18n import iter_locale_fallbacks
from notify.db.base import db
from notify.db.transactions import acquire_advisory_lock, write_transaction
from notify.models.event_types import ActiveTemplate, TemplateVersion
from notify.rendering.template_source import TemplateSource
from notify.rendering.validation import TemplateProblem, find_template_problems
from notify.settings import stored_settings


def get_editable_type(key: str) -> EventType:
    if (event_type := get_event_type(key)).is_audit_only:
        raise NotFoundError(
            f"{event_type.declaration.title} is only written to the activity log, so it has no template."
        )
    return event_type


def list_edited_locales(event_type: EventType) -> list[str]:
    return list(template_selection.get_edited_locales_by_type().get(event_type.key, ()))


def list_template_locales(event_type: EventType) -> list[str]:
    """Return the locales that have their own template. The empty string is the default locale."""
    return sorted({"", *event_type.declaration.translations, *list_edited_locales(event_type)})


def resolve_site_locale(event_type: EventType) -> str:
    """Return the template locale that recipients with the site's locale get."""
    return next(
        (
            candidate
            for candidate in iter_locale_fallbacks(stored_settings.get_settings().locale)
            if candidate in list_template_locales(event_type)
        ),
        "",
    )


def get_current_source(event_type: EventType, locale: str) -> TemplateSource:
    """Return the source that the editor opens, even while edited templates are disabled."""
    return template_selection.resolve_template(event_type, locale).source


def find_draft_problems(
    event_type: EventType, locale: str, draft: TemplateSource, profile_fields: Collection[str]
) -> list[TemplateProblem]:
    """Return the problems of `draft` that the current and default templates do not also have.

    A tag that is already in use is accepted, because a site need not declare every field that it sends.
    """
    if not (problems := find_template_problems(draft, event_type.fields, profile_fields)):
        return []
    inherited = {
        problem.message
        for source in (
            get_current_source(event_type, locale),
            template_selection.get_default_source(event_type, locale),
        )
        for problem in find_template_problems(source, event_type.fields, profile_fields)
    }
    return [problem for problem in problems if problem.message not in inherited]


def _reject_removed_link(event_type: EventType, locale: str, draft: TemplateSource) -> None:
    """Raise `InvalidInputError` if `draft` lacks a required link that the current template has."""
    default = template_selection.get_default_source(event_type, locale)
    for problem in find_missing_link_problems(event_type, locale, draft, default):
        if problem not in find_missing_link_problems(
            event_type, locale, get_current_source(event_type, locale), default
        ):
            raise InvalidInputError(f"{problem.message} {problem.suggestion}")


def save_template(event_type: EventType, locale: str, draft: TemplateSource, author: str) -> bool:
    """Store `draft` as the active version, and return whether anything changed.

    Only the fields that differ from the default template are stored.
    """
    with write_transaction():
        acquire_advisory_lock(f"type:{event_type.key}")
        default = template_selection.get_default_source(event_type, locale)
        if (draft := draft.apply_defaults(default)) == get_current_source(event_type, locale):
            return False
        _reject_removed_link(event_type, locale, draft)
        changed_fields = {field for field, value in draft if value != getattr(default, field)}
        # A locale that must differ from its edited fallback locale needs a row, even an empty one.
        if (
            not changed_fields
            and template_selection.resolve_template(event_type, locale, excluded_locale=locale).version_id
            is None
        ):
            return reset_template(event_type, locale)
        activate_source(event_type, locale, draft.model_dump(mode="json", include=changed_fields), author)
    return True


def activate_source(event_type: EventType, locale: str, source: dict[str, Any], author: str) -> None:
    """Store `source` as a new, active version. Call this inside `write_transaction()`."""
    version = TemplateVersion(type_key=event_type.key, locale=locale, template_source=source, author=author)
    db.session.add(version)
    db.session.flush()
    db.session.merge(ActiveTemplate(type_key=event_type.key, locale=locale, version_id=version.id))


def reset_template(event_type: EventType, locale: str) -> bool:
    """Revert to the default template, and return whether an edited one was active.

    The versions are kept, so the reset can be undone.
    """
    with write_transaction():
        if row := db.session.get(ActiveTemplate, (event_type.key, locale), populate_existing=True):
            db.session.delete(row)
    return row is not None


def get_version(type_key: str, locale: str, version_id: int) -> TemplateVersion:
    row = db.session.get(TemplateVersion, version_id)
    if row is None or (row.type_key, row.locale) != (type_key, locale):
        raise NotFoundError("There is no such version.")
    return row


def find_inherited_locale(event_type: EventType, locale: str) -> str | None:
    """Return the other locale whose edited template recipients with `locale` get, if there is one."""
    version_id = template_selection.resolve_template(event_type, locale).version_id
    edited_ids = template_selection.get_edited_version_ids()
    return next((key[1] for key in edited_ids if edited_ids[key] == version_id and key[1] != locale), None)


def get_version_source(event_type: EventType, locale: str, version_id: int) -> TemplateSource:
    """Return the source of the version `version_id`, or the default source if it is 0."""
    if not version_id:
        return template_selection.get_default_source(event_type, locale)
    get_version(event_type.key, locale, version_id)
    return template_selection.load_template_version(event_type, version_id).source
