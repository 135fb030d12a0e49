"""The shared layout as an editable document. Each translated footer note and link list is a field."""

from typing import Any

from notify.catalog import layout, templates
from notify.catalog.language_names import get_language_name
from notify.db import config_cache
from notify.db.transactions import acquire_advisory_lock
from notify.models.event_types import LAYOUT_TYPE_KEY, TemplateVersion
from notify.operations.editing.document import EditableDocument
from notify.operations.editing.field_values import format_lines, validate_image_reference
from notify.operations.editing.merging import FieldValues, include_removals
from notify.rendering.layout import MailLayout
from notify.settings import stored_settings

_ALIGNMENT_TEXTS = {"start": "Left", "center": "Centre", "end": "Right"}


def flatten_layout(mail_layout: MailLayout) -> dict[str, Any]:
    values = mail_layout.model_dump(mode="json")
    for footer in values.pop("footer_translations"):
        values |= {f"footer_{part}:{footer['locale']}": footer[part] for part in ("note", "links")}
    return values


def build_layout(values: FieldValues) -> MailLayout:
    """Return the layout that `flatten_layout` flattens to `values`, without its empty translations."""
    footers: dict[str, dict[str, Any]] = {}
    for name, value in values.items():
        part, _, locale = name.removeprefix("footer_").partition(":")
        if locale and value:
            footers.setdefault(locale, {"locale": locale})[part] = value
    fields = {name: value for name, value in values.items() if name in MailLayout.model_fields}
    return MailLayout.model_validate(fields | {"footer_translations": list(footers.values())})


class LayoutDocument(EditableDocument):
    type_key = LAYOUT_TYPE_KEY
    locale = ""

    def acquire_lock(self) -> None:
        acquire_advisory_lock("settings")
        config_cache.clear_cached_revision()

    def load_values(self) -> dict[str, Any]:
        return flatten_layout(stored_settings.get_settings().layout)

    def get_default_values(self) -> dict[str, Any]:
        return flatten_layout(MailLayout())

    def store_changes(self, changes: FieldValues) -> None:
        for name, value in changes.items():
            if name.endswith("_url"):
                validate_image_reference(value, name, self.get_field_label(name))
        new_layout = build_layout({**self.load_values(), **changes})
        stored_settings.update_settings(layout=layout.validate_layout(new_layout))

    def load_version_values(self, version_id: int) -> dict[str, Any]:
        values = self.get_default_values()
        if version_id:
            values |= templates.get_version(self.type_key, self.locale, version_id).settings or {}
        return include_removals(self.load_values(), values)

    def fill_version(self, version: TemplateVersion, values: FieldValues) -> None:
        version.template_source, version.settings = {}, dict(values)

    def get_field_label(self, name: str) -> str:
        field_name, _, locale = name.partition(":")
        field = MailLayout.model_fields.get(field_name)
        label = (field and field.title) or field_name
        return f"{label} in {get_language_name(locale)}" if locale else label

    def format_value(self, name: str, value: Any) -> list[str]:
        if name.startswith("footer_links"):
            return [f"{link['label']}: {link['url']}" for link in value]
        if name == "logo_align":
            return [_ALIGNMENT_TEXTS[value]]
        return format_lines(value.capitalize() if name in ("font", "logo_row") else value)
