"""The version history of a document, and the author of each field's current value."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import Select, and_, or_, select

from notify.activity.actor import Actor
from notify.db.base import db
from notify.db.transactions import write_transaction
from notify.models.event_types import TemplateVersion, VersionAction
from notify.operations.editing.document import EditableDocument
from notify.operations.editing.merging import (
    FieldValues,
    compute_value_hash,
    include_removals,
    select_changes,
)

VERSIONS_PAGE_SIZE = 30
_MAX_SEARCHED_VERSIONS = 500


@dataclass(frozen=True, slots=True)
class FieldDifference:
    """A field's stored value beside another value, without the lines that they share."""

    name: str
    label: str
    stored_lines: list[str]
    other_lines: list[str]
    author: str = ""  # of the stored value; empty if no version records that change
    changed_at: datetime | None = None


def _select_versions(document: EditableDocument) -> Select[TemplateVersion]:
    query = select(TemplateVersion).filter_by(type_key=document.type_key, locale=document.locale)
    return query.order_by(TemplateVersion.id.desc())


def find_latest_version(document: EditableDocument) -> TemplateVersion | None:
    return db.session.scalar(_select_versions(document).limit(1))


def list_versions(
    document: EditableDocument, before: int | None = None
) -> tuple[list[TemplateVersion], int | None]:
    """Return a page of versions with an id below `before`, newest first, and the next page's cursor."""
    query = _select_versions(document)
    query = query.where(TemplateVersion.id < before) if before else query
    rows = list(db.session.scalars(query.limit(VERSIONS_PAGE_SIZE + 1)))
    next_cursor = rows[VERSIONS_PAGE_SIZE - 1].id if len(rows) > VERSIONS_PAGE_SIZE else None
    return rows[:VERSIONS_PAGE_SIZE], next_cursor


def list_versioned_locales(type_key: str) -> list[str]:
    return list(db.session.scalars(select(TemplateVersion.locale).filter_by(type_key=type_key).distinct()))


def _store_version(
    document: EditableDocument, values: FieldValues, version: TemplateVersion | None = None, **columns: Any
) -> TemplateVersion:
    version = version or TemplateVersion(type_key=document.type_key, locale=document.locale)
    document.fill_version(version, values)
    for name, value in columns.items():
        setattr(version, name, value)
    db.session.add(version)
    db.session.flush()
    return version


@contextmanager
def record_version(
    document: EditableDocument, actor: Actor, action: VersionAction, names: Collection[str] | None = None
) -> Iterator[None]:
    """Add a version for the changes that the block makes to the fields `names`, or to any if that is None.

    If one of those fields has a value that was set elsewhere, a snapshot first makes that restorable.
    """
    with write_transaction():
        document.acquire_lock()
        old_values, previous = document.load_values(), find_latest_version(document)
        recorded_values = document.get_default_values()
        if previous:
            recorded_values |= document.load_version_values(previous.id)
        if any(names is None or name in names for name in select_changes(recorded_values, old_values)):
            previous = _store_version(document, old_values, action=VersionAction.SNAPSHOT)
        yield
        new_values = document.load_values()
        if changes := select_changes(old_values, include_removals(old_values, new_values)):
            latest = find_latest_version(document)
            _store_version(
                document,
                new_values,
                None if latest is previous else latest,  # activating a template source has added the row
                author=actor.name or "",
                action=action,
                change_hashes={name: compute_value_hash(value) for name, value in changes.items()},
            )


def _find_authors(document: EditableDocument, values: FieldValues) -> dict[str, tuple[str, datetime]]:
    """Return the author and time of the latest version that set each field to its value in `values`.

    A type's settings can be changed from any locale, and a section's name from any type in the section.
    """
    version = TemplateVersion
    is_section_change = version.change_hashes["section"].as_string().is_not(None)
    query = select(version.type_key, version.change_hashes, version.author, version.created_at).where(
        or_(version.type_key == document.type_key, and_(version.locale == document.locale, is_section_change))
    )
    hashes = {name: compute_value_hash(value) for name, value in values.items()}
    authors: dict[str, tuple[str, datetime]] = {}
    for row in db.session.execute(query.order_by(version.id.desc()).limit(_MAX_SEARCHED_VERSIONS)):
        for name, value_hash in (row.change_hashes or {}).items():
            if hashes.get(name) == value_hash and (row.type_key == document.type_key or name == "section"):
                authors.setdefault(name, (row.author, row.created_at))
    return authors


def list_differences(
    document: EditableDocument, stored: FieldValues, other: FieldValues
) -> list[FieldDifference]:
    """Describe each field of `other` that differs from `stored`."""
    changes = select_changes(stored, other)
    authors = _find_authors(document, {name: stored.get(name) for name in changes}) if changes else {}
    differences = []
    for name in changes:
        sides = [
            document.format_value(name, values[name]) if values.get(name) not in (None, "", []) else []
            for values in (stored, other)
        ]
        if set(sides[0]) != set(sides[1]):  # otherwise only the order differs, which needs every line
            shared_lines = set(sides[0]) & set(sides[1])
            sides = [
                [line for line in lines if line not in shared_lines] or (["(nothing else)"] if lines else [])
                for lines in sides
            ]
        author, changed_at = authors.get(name, ("", None))
        label = document.get_field_label(name)
        differences.append(FieldDifference(name, label, sides[0], sides[1], author, changed_at))
    return differences
