"""Admin actions on the discussion settings."""

from notify.activity.actor import Actor
from notify.db.transactions import write_transaction
from notify.discussions import moderators, type_keys
from notify.operations.admin.audit import record_settings_change
from notify.routing import pack_activation
from notify.settings import stored_settings

SETTING_LABELS = {
    "tell_parent_author": "The author of the comment replied to",
    "tell_thread_author": "The author of the thread or page",
}


def add_moderator(address: str, actor: Actor) -> None:
    with write_transaction():
        moderators.add_moderator(address)
        record_settings_change(f"{address} was made a moderator", actor)


def remove_moderator(recipient_id: int, actor: Actor) -> None:
    with write_transaction():
        if address := dict(moderators.list_moderators()).get(recipient_id):
            record_settings_change(f"{address} is no longer a moderator", actor)
        moderators.remove_moderator(recipient_id)


def set_setting_enabled(name: str, enabled: bool, actor: Actor) -> None:
    """Enable or disable the setting `name`, which is a key of SETTING_LABELS."""
    with write_transaction():
        if stored_settings.update_settings(**{name: enabled}):
            record_settings_change(
                f"{SETTING_LABELS[name]} is {'now' if enabled else 'no longer'} notified", actor
            )


def enable_pack(actor: Actor) -> None:
    with write_transaction():
        if pack_activation.set_pack_enabled(type_keys.PACK_NAME, True):
            record_settings_change("The Discussions pack was switched on", actor)
