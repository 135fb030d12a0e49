"""Deletes an event type that was declared by mistake."""

from sqlalchemy import delete, select

from notify.catalog import event_types, type_editing
from notify.catalog.event_types import EventType
from notify.core.dependencies import ItemKind
from notify.core.errors import ConflictError
from notify.db import config_cache
from notify.db.transactions import acquire_advisory_lock, get_connection, write_transaction
from notify.models.addresses import OptOut, OptOutScope
from notify.models.events import Event
from notify.models.recipients import Preference
from notify.routing.dependencies.index import DependencyIndex
from notify.routing.topics import topic_editing
from notify.tenants import store as tenant_store


def delete_event_type(key: str) -> EventType:
    """Delete the type `key` with its templates, preferences and subscriptions, and return it.

    Raise ConflictError if the type is built in or still in use.
    """
    with write_transaction():
        acquire_advisory_lock(f"type:{key}")
        config_cache.clear_cached_revision()
        if (event_type := event_types.get_event_type(key)).pack:
            raise ConflictError(
                f"The type {key!r} is built in, so it cannot be removed. Disable it in Settings."
            )
        # A pack's type with the same key takes effect again, and keeps these rows.
        if not event_types.is_built_in(key):
            _check_type_unused(event_type)
            topic_editing.delete_topic(event_type.topic)
            get_connection().execute(delete(Preference).filter_by(type_key=key))
            get_connection().execute(delete(OptOut).filter_by(scope=OptOutScope.TYPE, subject=key))
            tenant_store.delete_default_preferences(key)
        type_editing.delete_declaration(key)
    return event_type


def _check_type_unused(event_type: EventType) -> None:
    if event_id := get_connection().scalar(select(Event.id).filter_by(type_key=event_type.key).limit(1)):
        raise ConflictError(
            f"The type {event_type.key!r} has events, such as event {event_id}, so it cannot be removed. "
            'To remove it from recipient preferences, declare it with "channels": [].'
        )
    DependencyIndex().require_removable(ItemKind.TYPE, event_type.key)
