"""Saves a form into a document, or restores a version, without discarding a concurrent edit."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from notify.activity.actor import Actor
from notify.core.errors import ConflictError
from notify.db.transactions import write_transaction
from notify.models.event_types import VersionAction
from notify.operations.editing import history, merging
from notify.operations.editing.document import EditableDocument
from notify.operations.editing.history import FieldDifference
from notify.operations.editing.merging import ConflictToken, FieldValues


def describe_changes(differences: Sequence[FieldDifference]) -> str:
    """Return a clause such as "Ana changed Subject and From name"."""
    labels_by_author: dict[str, list[str]] = {}
    for difference in differences:
        labels_by_author.setdefault(difference.author or "Someone", []).append(difference.label)
    return "; ".join(
        f"{author} changed {' and '.join(filter(None, [', '.join(labels[:-1]), labels[-1]]))}"
        for author, labels in labels_by_author.items()
    )


class EditConflictError(ConflictError):
    """The fields in `differences` were changed after the form was loaded. `stamp` is the stored state's."""

    def __init__(self, differences: list[FieldDifference], stamp: str) -> None:
        super().__init__(f"{describe_changes(differences)} after you opened this page.", field="stamp")
        self.differences = differences
        self.stamp = stamp


@dataclass(frozen=True, slots=True)
class SaveResult:
    changed_names: Collection[str]
    kept_changes: list[FieldDifference]  # concurrent edits, which the form does not display
    stamp: str  # of the values that the form displays


def compute_current_stamp(document: EditableDocument) -> str:
    return merging.compute_stamp(document.load_values())


def _raise_for_conflicts(
    document: EditableDocument, stored: FieldValues, submitted: FieldValues, names: Collection[str]
) -> None:
    if names:
        differences = history.list_differences(document, stored, {name: submitted[name] for name in names})
        raise EditConflictError(differences, merging.compute_stamp(stored))


def _store_changes(
    document: EditableDocument, changes: FieldValues, actor: Actor, action: VersionAction
) -> None:
    if changes:
        with history.record_version(document, actor, action, changes):
            document.store_changes(changes)


def save_values(
    document: EditableDocument, submitted: FieldValues, token: ConflictToken, actor: Actor
) -> SaveResult:
    """Store the fields of `submitted` that the admin changed since `token.stamp`.

    Raise `EditConflictError`, and store nothing, if someone else has changed one of them to another value.
    """
    with write_transaction():
        document.acquire_lock()
        stored = document.load_values()
        result = merging.merge_values(stored, submitted, token)
        _raise_for_conflicts(document, stored, submitted, result.conflict_names)
        _store_changes(document, result.changes, actor, VersionAction.EDIT)
        outdated_values = {name: submitted[name] for name in result.kept_names}
        return SaveResult(
            list(result.changes),
            history.list_differences(document, stored, outdated_values),
            merging.compute_stamp(document.load_values() | outdated_values),
        )


def lock_for_replacement(document: EditableDocument, values: FieldValues, stamp: str) -> dict[str, Any]:
    """Lock `document`, and return the items of `values` that differ from it.

    Raise `EditConflictError` if one of those fields has changed since `stamp`.
    """
    document.acquire_lock()
    stored, base = document.load_values(), merging.ParsedStamp(stamp)
    changes = merging.select_changes(stored, values)
    conflict_names = [name for name in changes if not base.matches_value(name, stored.get(name))]
    _raise_for_conflicts(document, stored, values, conflict_names)
    return changes


def replace_values(
    document: EditableDocument, values: FieldValues, stamp: str, actor: Actor, action: VersionAction
) -> list[str]:
    """Store `values` for a reset or a restore, and return the labels of the fields that changed."""
    with write_transaction():
        changes = lock_for_replacement(document, values, stamp)
        _store_changes(document, changes, actor, action)
        return [document.get_field_label(name) for name in changes]


def restore_version(
    document: EditableDocument, version_id: int, names: Collection[str] | None, stamp: str, actor: Actor
) -> list[str]:
    """Restore the fields `names` of `version_id`, or all if that is None. Return the changed labels."""
    with write_transaction():
        document.acquire_lock()
        values = document.load_version_values(version_id)
        selected = {name: value for name, value in values.items() if names is None or name in names}
        return replace_values(document, selected, stamp, actor, VersionAction.RESTORE)
