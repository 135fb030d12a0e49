"""Admin actions on the layout that all mail shares. Each raises `EditConflictError` on a conflict."""

from collections.abc import Collection

from notify.activity import audit_log
from notify.activity.actor import Actor
from notify.db.transactions import write_transaction
from notify.models.event_types import VersionAction
from notify.operations.editing import saving
from notify.operations.editing.layout_document import LayoutDocument, flatten_layout
from notify.operations.editing.merging import ConflictToken, include_removals
from notify.operations.editing.saving import SaveResult
from notify.rendering.layout import MailLayout

_FIELDS_KEPT_ON_RESET = {"logo_url", "footer_note", "footer_links"}


def _record_layout_change(change: str, actor: Actor) -> None:
    audit_log.record_audit_event("notify.template_changed", f"The shared layout {change}", actor=actor)


def save_layout(new_layout: MailLayout, token: ConflictToken, actor: Actor) -> SaveResult:
    with write_transaction():
        (document := LayoutDocument()).acquire_lock()
        submitted = include_removals(document.load_values(), flatten_layout(new_layout))
        if (result := saving.save_values(document, submitted, token, actor)).changed_names:
            _record_layout_change("was changed", actor)
    return result


def reset_layout(stamp: str, actor: Actor) -> bool:
    """Reset the layout to its defaults, except for the logo and the footer. Return whether it changed."""
    defaults = flatten_layout(MailLayout())
    values = {name: value for name, value in defaults.items() if name not in _FIELDS_KEPT_ON_RESET}
    with write_transaction():
        if changed_labels := saving.replace_values(
            LayoutDocument(), values, stamp, actor, VersionAction.RESET
        ):
            _record_layout_change("was reset to its default", actor)
    return bool(changed_labels)


def restore_version(version_id: int, names: Collection[str] | None, stamp: str, actor: Actor) -> list[str]:
    with write_transaction():
        if restored_labels := saving.restore_version(LayoutDocument(), version_id, names, stamp, actor):
            _record_layout_change("was restored to an earlier version", actor)
    return restored_labels
