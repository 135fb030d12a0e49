"""The admin action that enables or disables a medium for an event type."""

from dataclasses import dataclass

from notify.activity.actor import Actor
from notify.catalog import type_editing
from notify.catalog.event_types import EventType
from notify.core.errors import InvalidInputError
from notify.db.transactions import write_transaction
from notify.delivery import email_switch
from notify.destinations import personal
from notify.models.recipients import PERSONAL_MEDIUMS
from notify.operations.admin.audit import record_settings_change

MEDIUM_LABELS = {"onsite": "On-site", "email": "Email", "push": "Push", "sms": "SMS", "chat": "Chat"}


@dataclass(frozen=True, slots=True)
class MediumToggleResult:
    summary: str  # also the title of the audit log entry
    skipped_count: int


def get_switch_state(event_type: EventType, medium: str) -> bool | None:
    """Return whether `medium` is on for `event_type`, or None if the type has no such switch."""
    if medium in PERSONAL_MEDIUMS:
        has_switch = event_type.allows_medium(medium) and medium in personal.list_active_mediums()
        return event_type.is_medium_enabled(medium) if has_switch else None
    has_switch = event_type.has_email if medium == "email" else event_type.has_onsite
    return bool(getattr(event_type.overrides, medium)) if has_switch else None


def set_medium_enabled(
    event_type: EventType, medium: str, is_enabled: bool, actor: Actor
) -> MediumToggleResult:
    """Enable or disable `medium`, a key of `MEDIUM_LABELS`. Disabling also skips its pending deliveries."""
    type_title, medium_label = event_type.declaration.title, MEDIUM_LABELS[medium]
    if (was_enabled := get_switch_state(event_type, medium)) is None:
        raise InvalidInputError(f"{type_title} has no {medium_label} switch.")
    summary = f"{medium_label} is {'on' if is_enabled else 'off'} for {type_title}"
    if was_enabled != is_enabled:
        with write_transaction():
            type_editing.update_overrides(event_type.key, **{medium: is_enabled})
            record_settings_change(summary, actor)
    if is_enabled or medium == "onsite":
        return MediumToggleResult(summary, 0)
    # Outside the transaction, because these commit in batches.
    if medium == "email":
        return MediumToggleResult(summary, email_switch.skip_pending_mail(event_type))
    return MediumToggleResult(summary, email_switch.skip_pending_messages(event_type, medium))
