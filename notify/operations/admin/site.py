"""Admin actions on the site settings."""

from collections.abc import Mapping

from notify.activity.actor import Actor
from notify.db.transactions import write_transaction
from notify.operations.admin.audit import record_settings_change
from notify.routing import rescheduling
from notify.settings import stored_settings

SETTING_LABELS = {
    "site_name": "Name",
    "site_url": "Home page",
    "site_logo_url": "Logo",
    "site_icon_url": "Icon",
    "base_url": "Public address",
    "timezone": "Time zone",
    "locale": "Language",
    "currency": "Currency",
    "keep_deliveries_days": "Delivery retention period (days)",
    "keep_events_days": "Event retention period (days)",
    "retry_minutes": "Minutes between attempts",
    "max_identical_per_hour": "Identical messages per hour",
    "max_messages_per_hour": "Messages of any kind per hour",
    "staging": "Staging mode",
    "staging_domains": "Exempt domains of staging",
}


def update_site_settings(values: Mapping[str, object], actor: Actor) -> None:
    """Save `values`, whose keys are in SETTING_LABELS. Raise ValidationError for an invalid value."""
    with write_transaction():
        if changed_names := stored_settings.update_settings(**values):
            labels = ", ".join(SETTING_LABELS[name].lower() for name in changed_names)
            record_settings_change(f"Site settings were changed: {labels}", actor)
    if "timezone" in changed_names:
        rescheduling.reschedule_for_site_timezone()
