"""Converts between the settings that all locales of a type share and the fields of its document."""

from typing import Any

from notify.catalog import custom_types, step_settings, type_editing
from notify.catalog.custom_types import CustomTypeDetails
from notify.catalog.event_types import EventType
from notify.catalog.send_settings import TypeSendSettings
from notify.catalog.steps import Step, StepCondition
from notify.core.errors import InvalidInputError
from notify.destinations import personal, store
from notify.models.recipients import PERSONAL_MEDIUMS
from notify.operations.editing.field_values import validate_image_reference
from notify.operations.editing.merging import FieldValues
from notify.routing.topics import type_destinations

_TIMING_INPUTS = {"delay", "delay_unit", "only_if_unread"}


def flatten_send_settings(event_type: EventType) -> dict[str, Any]:
    """Return the fields of the editor's Settings and Steps tabs.

    The email step's timing has its own fields, because it is also edited without the step builder. `steps`
    holds only the index of that step.
    """
    email_step = event_type.get_step("email")
    steps = [
        step.model_dump(mode="json", include={"channel"} if step.channel == "email" else None)
        for step in step_settings.list_editable_steps(event_type, PERSONAL_MEDIUMS)
    ]
    return TypeSendSettings.from_event_type(event_type).model_dump(mode="json", exclude=_TIMING_INPUTS) | {
        "email_delay": email_step.delay_seconds,
        "email_condition": email_step.condition.value,
        "steps": steps,
    }


def flatten_details(details: CustomTypeDetails) -> dict[str, Any]:
    return {f"details.{name}": value for name, value in details.model_dump(mode="json").items()}


def flatten_type_settings(event_type: EventType) -> dict[str, Any]:
    """Return every setting but the subscribed destinations, which `event_type` does not hold."""
    values = flatten_send_settings(event_type) | {"icon": event_type.overrides.icon}
    for name, field in event_type.overrides.fields.items():
        values[f"field:{name}"] = field.model_dump(mode="json")
    if event_type.made_by_admin:
        details = event_type.declaration.model_dump(mode="json", include=set(CustomTypeDetails.model_fields))
        values |= {f"details.{name}": value for name, value in details.items()}
    return values


def _select_prefixed(values: FieldValues, prefix: str) -> dict[str, Any]:
    return {name.removeprefix(prefix): value for name, value in values.items() if name.startswith(prefix)}


def store_details(event_type: EventType, changes: FieldValues) -> None:
    if changed_details := _select_prefixed(changes, "details."):
        details = _select_prefixed(flatten_type_settings(event_type), "details.") | changed_details
        custom_types.update_custom_type(event_type.key, CustomTypeDetails(**details))


def _build_steps(event_type: EventType, values: FieldValues) -> list[Step]:
    email_step = Step(
        channel="email", delay_seconds=values["email_delay"], condition=values["email_condition"]
    )
    steps = [email_step if step["channel"] == "email" else Step(**step) for step in values["steps"]]
    if not event_type.has_email:
        return [step for step in steps if step is not email_step]
    return steps if email_step in steps else [*steps, email_step]


def _store_send_settings(event_type: EventType, changes: FieldValues) -> None:
    values = {**flatten_send_settings(event_type), **changes}
    inputs = {name: value for name, value in changes.items() if name in TypeSendSettings.model_fields}
    for reference in changes.get("provider_template", ()):
        if not store.find_destination(key := reference.partition("/")[0]):
            raise InvalidInputError(f"The destination {key} was removed.", field="provider_template")
    if changes.keys() & {"email_delay", "email_condition", "steps"}:
        if "steps" in changes or (event_type.has_email and personal.list_active_mediums()):
            steps = _build_steps(event_type, values)
            event_type = step_settings.apply_steps(event_type, PERSONAL_MEDIUMS, steps)
        else:
            inputs |= {
                "delay": values["email_delay"],
                "delay_unit": "seconds",
                "only_if_unread": values["email_condition"] == StepCondition.UNREAD,
            }
    elif not inputs:
        return
    send_settings = TypeSendSettings(**dict(TypeSendSettings.from_event_type(event_type)) | inputs)
    overrides = dict(send_settings.to_overrides(event_type))
    if "delay" not in inputs:
        overrides |= event_type.overrides.model_dump(include={"email_delay_seconds", "only_if_unread"})
    type_editing.update_overrides(event_type.key, **overrides)


def store_type_settings(event_type: EventType, changes: FieldValues) -> None:
    """Store those of `changes` that are settings, other than details."""
    if changed_fields := _select_prefixed(changes, "field:"):
        fields = {**event_type.overrides.fields, **changed_fields}
        event_type = type_editing.update_overrides(
            event_type.key, fields={name: field for name, field in fields.items() if field}
        )
    if icon := changes.get("icon"):
        validate_image_reference(icon, "icon", "Bell icon")
        event_type = type_editing.update_overrides(event_type.key, icon=icon)
    _store_send_settings(event_type, changes)
    if posts := _select_prefixed(changes, "post:"):
        added_keys = {key for key, is_subscribed in posts.items() if is_subscribed}
        type_destinations.update_type_destinations(event_type, posts.keys() - added_keys, added_keys)
