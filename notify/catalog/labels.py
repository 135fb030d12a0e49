"""The admins' translations of the type labels that recipients see in their preferences."""

from dataclasses import replace

from notify.catalog import type_editing
from notify.catalog.declaration import TypeLabels
from notify.catalog.event_types import EventType
from notify.core.validators import ShortText
from notify.db import config_cache
from notify.db.transactions import acquire_advisory_lock, write_transaction
from notify.settings import stored_settings


class TranslatedLabels(TypeLabels):
    """A type's labels in one locale. An empty field inherits from the declaration."""

    section: ShortText = ""  # shared by every type in the section


def get_label_overrides(event_type: EventType, locale: str) -> TranslatedLabels:
    labels = event_type.overrides.labels.get(locale, TypeLabels())
    return TranslatedLabels(**dict(labels), section=event_type.section_names.get(locale, ""))


def apply_label_overrides(event_type: EventType, locale: str, labels: TranslatedLabels) -> EventType:
    """Return a copy of `event_type` with `labels` applied for `locale`. Nothing is stored."""
    labels_by_locale = event_type.overrides.labels | {
        locale: TypeLabels(title=labels.title, description=labels.description)
    }
    non_empty = {
        label_locale: type_labels
        for label_locale, type_labels in labels_by_locale.items()
        if type_labels != TypeLabels()
    }
    return replace(
        event_type,
        overrides=event_type.overrides.model_copy(update={"labels": non_empty}),
        section_names={**event_type.section_names, locale: labels.section},
    )


def get_default_labels(event_type: EventType, locale: str) -> TranslatedLabels:
    """Return the labels that apply in `locale` when it has no override."""
    without_overrides = apply_label_overrides(event_type, locale, TranslatedLabels())
    return TranslatedLabels(
        **{field: without_overrides.get_label(field, locale) for field in TranslatedLabels.model_fields}
    )


def save_label_overrides(event_type: EventType, locale: str, labels: TranslatedLabels) -> bool:
    """Store `labels` for `locale`. Return whether anything changed."""
    if labels == (current := get_label_overrides(event_type, locale)):
        return False
    with write_transaction():
        if labels.section != current.section:
            _save_section_name(event_type.declaration.section, locale, labels.section)
        type_editing.update_overrides(
            event_type.key, labels=apply_label_overrides(event_type, locale, labels).overrides.labels
        )
    return True


def _save_section_name(section: str, locale: str, name: str) -> None:
    acquire_advisory_lock("settings")
    config_cache.clear_cached_revision()
    stored = stored_settings.get_settings().section_translations
    others = [
        translation
        for translation in stored
        if (translation.section, translation.locale) != (section, locale)
    ]
    replacement = (
        [stored_settings.SectionTranslation(section=section, locale=locale, name=name)] if name else []
    )
    stored_settings.update_settings(section_translations=others + replacement)
