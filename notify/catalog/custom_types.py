"""Event types and data fields that admins create."""

import re
import secrets
import unicodedata
from typing import Literal

from pydantic import Field

from notify.catalog import event_types, type_editing
from notify.catalog.declaration import DataField, FieldName, Section, TypeDeclaration
from notify.catalog.event_types import EventType
from notify.core.errors import ConflictError, InvalidInputError
from notify.core.validators import ShortText, Slug, StrictModel
from notify.db import config_cache
from notify.db.transactions import acquire_advisory_lock, write_transaction

DECLARED_BY_SITE_MESSAGE = "The site's code declares this type, so its details are changed there."


class CustomTypeDetails(StrictModel):
    title: ShortText = Field(min_length=1)
    section: Section = "General"
    description: ShortText = ""
    icon: Slug = "bell"
    channels: tuple[Literal["onsite", "email"], ...] = ("onsite", "email")
    always_on: bool = False


class CustomTypeInput(CustomTypeDetails):
    key: Slug | None = None  # None derives the key from `title`


class CustomFieldInput(StrictModel):
    name: FieldName
    label: ShortText = ""
    shape: Literal["value", "list"] = "value"
    sample: ShortText = ""  # for a list, its column names

    def to_data_field(self) -> DataField:
        if self.shape == "value":
            return DataField(label=self.label, sample=self.sample or None)
        if not (columns := re.findall(r"[^\s,;]+", self.sample)):
            raise InvalidInputError(
                "Name the list's columns, such as: name, quantity, total.", field="sample"
            )
        rows = [{column: f"{column} {number}" for column in columns} for number in (1, 2)]
        return DataField(label=self.label, sample=rows)


def _generate_type_key(title: str) -> str:
    ascii_title = unicodedata.normalize("NFKD", title).encode("ascii", "ignore").decode()
    return "_".join(re.findall(r"[a-z0-9]+", ascii_title.lower()))[:100] or f"type_{secrets.token_hex(3)}"


def _lock_event_type(key: str) -> EventType | None:
    """Lock the type `key` until the transaction ends. Return its current state, or None if it is missing."""
    acquire_advisory_lock(f"type:{key}")
    config_cache.clear_cached_revision()
    return event_types.get_types_by_key().get(key)


def create_custom_type(type_input: CustomTypeInput) -> EventType:
    key = type_input.key or _generate_type_key(type_input.title)
    with write_transaction():
        if existing := _lock_event_type(key):
            raise ConflictError(
                f"The key {key!r} is already used by {existing.declaration.title}. Choose another key.",
                field="key",
            )
        return type_editing.declare_type(
            key, TypeDeclaration(**type_input.model_dump(exclude={"key"})), by_admin=True
        )


def update_custom_type(key: str, details: CustomTypeDetails) -> EventType:
    with write_transaction():
        if not (event_type := _lock_event_type(key)) or not event_type.made_by_admin:
            raise ConflictError(DECLARED_BY_SITE_MESSAGE)
        return type_editing.declare_type(
            key, TypeDeclaration(**dict(event_type.declaration) | dict(details)), by_admin=True
        )


def add_custom_field(key: str, field_input: CustomFieldInput) -> EventType:
    with write_transaction():
        event_type = _lock_event_type(key) or event_types.get_event_type(key)
        if field_input.name in event_type.fields:
            raise ConflictError(f"This type has a field named {field_input.name} already.", field="name")
        return type_editing.update_overrides(
            key, fields=event_type.overrides.fields | {field_input.name: field_input.to_data_field()}
        )


def remove_custom_field(key: str, name: str) -> EventType:
    with write_transaction():
        fields = (_lock_event_type(key) or event_types.get_event_type(key)).overrides.fields
        return type_editing.update_overrides(
            key, fields={field_name: field for field_name, field in fields.items() if field_name != name}
        )
