"""Stores and deletes the declarations of event types, and the admins' overrides."""

from typing import Any

from sqlalchemy import delete, select

from notify.catalog.declaration import MAIL_ROUTING_FIELDS, TypeDeclaration, TypeOverrides
from notify.catalog.event_types import EventType, get_event_type, is_built_in
from notify.catalog.packs import load_packs
from notify.core.errors import InvalidInputError
from notify.core.validators import parse_mailbox
from notify.db.base import db
from notify.db.transactions import acquire_advisory_lock, write_transaction
from notify.models.event_types import ActiveTemplate, EventTypeRecord, TemplateVersion
from notify.rendering.validation import AllowedNames, find_line_problems, find_template_problems


def _lock_type_record(key: str) -> EventTypeRecord:
    """Lock the type `key` and return its record, which is created if it does not exist."""
    acquire_advisory_lock(f"type:{key}")
    row = db.session.get(EventTypeRecord, key, populate_existing=True) or EventTypeRecord(
        key=key, overrides={}
    )
    db.session.add(row)
    return row


def _is_sensitive(row: EventTypeRecord) -> bool:
    if row.declaration is not None:
        return bool(row.declaration.get("sensitive"))
    return any(pack.types[row.key].sensitive for pack in load_packs().values() if row.key in pack.types)


def _discard_admin_edits(row: EventTypeRecord) -> None:
    """Remove the mail routing overrides and active templates of a type that becomes sensitive.

    Any editor may have made them. The template versions are kept for an owner to review and restore.
    """
    row.overrides = {name: value for name, value in row.overrides.items() if name not in MAIL_ROUTING_FIELDS}
    for template in db.session.scalars(select(ActiveTemplate).filter_by(type_key=row.key)).all():
        db.session.delete(template)


def validate_from_name(source: str, fields: AllowedNames, profile_fields: AllowedNames) -> None:
    for problem in find_line_problems(source, fields, profile_fields):
        raise InvalidInputError(str(problem), field="from_name")


def validate_reply_to(source: str, fields: AllowedNames, profile_fields: AllowedNames) -> None:
    for problem in find_line_problems(source, fields, profile_fields):
        raise InvalidInputError(str(problem), field="reply_to")
    if source and "{" not in source:
        try:
            parse_mailbox(source)
        except ValueError as error:
            raise InvalidInputError(str(error), field="reply_to") from None


def declare_type(key: str, declaration: TypeDeclaration, *, by_admin: bool = False) -> EventType:
    """Create or replace the declaration of the type `key`, and return the type.

    This is idempotent. The admins' edits are preserved, unless `declaration` makes the type sensitive.
    """
    if key.startswith("notify."):
        raise InvalidInputError(
            f"The key prefix 'notify.' is reserved for Notify's own types; got {key!r}. Choose another key.",
            field="key",
        )
    sources_by_field = {"defaults": declaration.defaults} | {
        f"translations.{locale}": template_source
        for locale, template_source in declaration.translations.items()
    }
    for field, template_source in sources_by_field.items():
        for problem in find_template_problems(template_source, None, None):
            raise InvalidInputError(str(problem), field=field)
    validate_from_name(declaration.from_name, None, None)
    validate_reply_to(declaration.reply_to, None, None)
    with write_transaction():
        row = _lock_type_record(key)
        if declaration.sensitive and not _is_sensitive(row):
            _discard_admin_edits(row)
        row.declaration = declaration.model_dump(mode="json")
        row.is_custom = by_admin
    return get_event_type(key)


def delete_declaration(key: str) -> None:
    """Delete the declaration of the type `key`, which restores a built-in type with the same key.

    `routing.type_removal` handles the other references to a type.
    """
    with write_transaction():
        row = _lock_type_record(key)
        if is_built_in(key):
            was_sensitive = _is_sensitive(row)
            row.declaration, row.is_custom = None, False
            if _is_sensitive(row) and not was_sensitive:
                _discard_admin_edits(row)
        else:
            for model in (ActiveTemplate, TemplateVersion):
                db.session.execute(delete(model).filter_by(type_key=key))
            db.session.delete(row)


def update_overrides(key: str, **changes: Any) -> EventType:
    """Merge `changes`, which are `TypeOverrides` fields, into the overrides of the type `key`."""
    with write_transaction():
        row = _lock_type_record(get_event_type(key).key)
        row.overrides = TypeOverrides(**row.overrides | changes).model_dump(
            mode="json", exclude_defaults=True
        )
    return get_event_type(key)
