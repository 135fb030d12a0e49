"""Admin actions on an event type's template.

A function that takes a `token` or a `stamp` raises `EditConflictError` if it would overwrite a field that has
changed since the form was loaded.
"""

from collections.abc import Collection, Mapping, Sequence, Set
from dataclasses import dataclass, replace

from notify.activity import audit_log
from notify.activity.actor import Actor
from notify.catalog import (
    labels,
    media_library,
    samples,
    step_settings,
    template_selection,
    templates,
)
from notify.catalog.declaration import TypeOverrides
from notify.catalog.event_types import EventType
from notify.catalog.labels import TranslatedLabels
from notify.catalog.language_names import get_language_name
from notify.catalog.send_settings import TypeSendSettings
from notify.catalog.steps import Step
from notify.core.errors import InvalidInputError
from notify.db.transactions import write_transaction
from notify.models.event_types import VersionAction
from notify.operations.admin.audit import record_settings_change
from notify.operations.editing import history, saving, type_settings
from notify.operations.editing.merging import ConflictToken
from notify.operations.editing.saving import SaveResult
from notify.operations.editing.template_document import LOCALIZED_FIELDS, TemplateDocument
from notify.rendering.template_source import TemplateSource
from notify.routing.topics import type_destinations
from notify.settings import stored_settings


@dataclass(frozen=True, slots=True)
class TemplateEdit:
    """Everything that one save in the template editor stores."""

    source: TemplateSource
    label_changes: Mapping[str, str]  # by field of TranslatedLabels
    send_settings: TypeSendSettings
    destination_keys: Set[str]
    # If the step builder offered any mediums, `steps` replaces the timing in `send_settings`.
    step_mediums: Sequence[str] = ()
    steps: Sequence[Step] = ()

    def to_overrides(self, event_type: EventType) -> TypeOverrides:
        if not self.step_mediums:
            return self.send_settings.to_overrides(event_type)
        stepped_type = step_settings.apply_steps(event_type, self.step_mediums, self.steps)
        timing = stepped_type.overrides.model_dump(include={"email_delay_seconds", "only_if_unread"})
        return self.send_settings.to_overrides(stepped_type).model_copy(update=timing)


@dataclass(frozen=True, slots=True)
class BellLineEdit:
    text: str
    icon: str  # "type", "picture", "site" or "media"
    image: str  # `media:<name>`; read only if `icon` is "media"


def record_template_change(event_type: EventType, locale: str, change: str, actor: Actor) -> None:
    """Write an audit log entry whose title ends with `change`, such as "was edited"."""
    language_suffix = f" ({get_language_name(locale)})" if locale else ""
    audit_log.record_audit_event(
        "notify.template_changed",
        f"The {event_type.declaration.title} template{language_suffix} {change}",
        actor=actor,
        data={"type": event_type.key, "locale": locale},
    )


def merge_label_changes(event_type: EventType, locale: str, changes: Mapping[str, str]) -> TranslatedLabels:
    """Return the stored label overrides for `locale` with `changes` applied. Nothing is stored."""
    return TranslatedLabels(**{**dict(labels.get_label_overrides(event_type, locale)), **changes})


def _flatten_edit(document: TemplateDocument, edit: TemplateEdit) -> dict[str, object]:
    event_type = document.event_type
    new_labels = merge_label_changes(event_type, document.locale, edit.label_changes)
    destination_keys = type_destinations.get_subscribed_destination_keys(event_type) | edit.destination_keys
    return {
        **document.flatten_source(edit.source),
        **new_labels.model_dump(),
        **type_settings.flatten_send_settings(replace(event_type, overrides=edit.to_overrides(event_type))),
        **{f"post:{key}": key in edit.destination_keys for key in sorted(destination_keys)},
    }


def save_template(
    document: TemplateDocument, edit: TemplateEdit, token: ConflictToken, actor: Actor
) -> SaveResult:
    """Store `edit` atomically, with one audit log entry for each part that changed."""
    with write_transaction():
        document.acquire_lock()
        result = saving.save_values(document, _flatten_edit(document, edit), token, actor)
        event_type, names = document.event_type, set(result.changed_names)
        post_names = {name for name in names if name.startswith("post:")}
        if names & LOCALIZED_FIELDS:
            record_template_change(event_type, document.locale, "was edited", actor)
        if names - LOCALIZED_FIELDS - post_names:
            record_template_change(event_type, "", "had its sending settings changed", actor)
        if post_names:
            record_template_change(event_type, "", "had its webhooks and chats changed", actor)
    return result


def reset_template(document: TemplateDocument, stamp: str, actor: Actor) -> bool:
    """Reset the source and the labels, except the section's, which other types share.

    Return whether anything changed.
    """
    with write_transaction():
        document.acquire_lock()
        event_type, locale = document.event_type, document.locale
        fallback = template_selection.resolve_template(event_type, locale, excluded_locale=locale).source
        values = document.flatten_source(fallback) | {"title": "", "description": ""}
        changes = saving.lock_for_replacement(document, values, stamp)
        with history.record_version(document, actor, VersionAction.RESET, changes):
            section = labels.get_label_overrides(event_type, locale).section
            labels.save_label_overrides(event_type, locale, TranslatedLabels(section=section))
            has_changed = templates.reset_template(event_type, locale) or bool(changes)
        if has_changed:
            record_template_change(event_type, locale, "was reset to its default", actor)
    return has_changed


def get_template_source(event_type: EventType, locale: str, version_id: int | None) -> TemplateSource:
    """Return the source of `version_id`. None selects the current version and 0 the default."""
    if version_id is None:
        return templates.get_current_source(event_type, locale)
    return templates.get_version_source(event_type, locale, version_id)


def restore_version(
    document: TemplateDocument, version_id: int, names: Collection[str] | None, stamp: str, actor: Actor
) -> list[str]:
    with write_transaction():
        if restored_labels := saving.restore_version(document, version_id, names, stamp, actor):
            change = "was restored to an earlier version"
            record_template_change(document.event_type, document.locale, change, actor)
    return restored_labels


def _resolve_icon(edit: BellLineEdit) -> str:
    if edit.icon != "media":
        return edit.icon
    if not (image_name := edit.image.removeprefix("media:")):
        raise InvalidInputError("Choose an image from the media library.", field="icon")
    return f"media:{media_library.get_image(image_name).name}"


def save_bell_line(
    document: TemplateDocument, edit: BellLineEdit, token: ConflictToken, actor: Actor
) -> SaveResult:
    """Store the bell line and icon of `edit`. The template's other fields are unchanged."""
    bell_source = TemplateSource(bell=edit.text)
    with write_transaction():
        document.acquire_lock()
        event_type, locale = document.event_type, document.locale
        profile_fields = samples.build_sample_profile()
        if problems := templates.find_draft_problems(event_type, locale, bell_source, profile_fields):
            raise InvalidInputError(f"{problems[0].message} {problems[0].suggestion}", field="bell")
        submitted = {"bell": document.flatten_source(bell_source)["bell"], "icon": _resolve_icon(edit)}
        if (result := saving.save_values(document, submitted, token, actor)).changed_names:
            record_template_change(event_type, locale, "had its bell line changed", actor)
    return result


def set_edited_templates_enabled(is_enabled: bool, actor: Actor) -> None:
    with write_transaction():
        if stored_settings.update_settings(edited_templates_on=is_enabled):
            record_settings_change(f"Edited templates were turned {'on' if is_enabled else 'off'}", actor)
