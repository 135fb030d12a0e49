"""Admin actions on custom event types and custom data fields."""

from contextlib import AbstractContextManager

from notify.activity.actor import Actor
from notify.catalog import custom_types
from notify.catalog.custom_types import CustomFieldInput, CustomTypeDetails, CustomTypeInput
from notify.catalog.event_types import EventType
from notify.core.errors import ConflictError
from notify.db.transactions import write_transaction
from notify.models.event_types import VersionAction
from notify.operations.admin.templates import record_template_change
from notify.operations.editing import history, saving, type_settings
from notify.operations.editing.merging import ConflictToken
from notify.operations.editing.saving import SaveResult
from notify.operations.editing.template_document import TemplateDocument


def create_type(type_input: CustomTypeInput, actor: Actor) -> EventType:
    with write_transaction():
        event_type = custom_types.create_custom_type(type_input)
        record_template_change(event_type, "", "was created", actor)
    return event_type


def update_type_details(
    event_type: EventType, details: CustomTypeDetails, token: ConflictToken, actor: Actor
) -> SaveResult:
    document = TemplateDocument.from_site_locale(event_type)
    with write_transaction():
        document.acquire_lock()
        if not document.event_type.made_by_admin:
            raise ConflictError(custom_types.DECLARED_BY_SITE_MESSAGE)
        result = saving.save_values(document, type_settings.flatten_details(details), token, actor)
        if result.changed_names:
            record_template_change(document.event_type, "", "had its details changed", actor)
    return result


def _record_field_version(
    event_type: EventType, field_name: str, actor: Actor
) -> AbstractContextManager[None]:
    document = TemplateDocument.from_site_locale(event_type)
    return history.record_version(document, actor, VersionAction.EDIT, [f"field:{field_name}"])


def add_field(event_type: EventType, field_input: CustomFieldInput, actor: Actor) -> None:
    with _record_field_version(event_type, field_input.name, actor):
        custom_types.add_custom_field(event_type.key, field_input)
        record_template_change(event_type, "", f"got the field {field_input.name}", actor)


def remove_field(event_type: EventType, field_name: str, actor: Actor) -> None:
    """Remove the custom field `field_name`. Do nothing if `event_type` has no such custom field."""
    if field_name not in event_type.overrides.fields:
        return
    with _record_field_version(event_type, field_name, actor):
        custom_types.remove_custom_field(event_type.key, field_name)
        record_template_change(event_type, "", f"lost the field {field_name}", actor)
