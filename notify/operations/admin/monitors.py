"""Admin actions on monitors."""

from notify.activity.actor import Actor
from notify.db.transactions import write_transaction
from notify.models.monitors import Monitor
from notify.monitoring import monitors
from notify.monitoring.definitions import MonitorDefinition
from notify.monitoring.monitors import MonitorDetails
from notify.operations.admin.audit import record_access_change, record_settings_change
from notify.routing.topics import subscriber_editing, topic_editing
from notify.routing.topics.subscriber_editing import AddedSubscribers, NewSubscribers


def _record_change(monitor: Monitor, action: str, actor: Actor) -> None:
    record_settings_change(f"The monitor “{monitor.name}” was {action}", actor)


def save_monitor(
    monitor_id: int | None,
    details: MonitorDetails,
    definition: MonitorDefinition,
    new_subscribers: NewSubscribers,
    actor: Actor,
) -> tuple[Monitor, AddedSubscribers]:
    """Update the monitor `monitor_id`, or create one if it is None.

    `new_subscribers` are added to `details.topic`, or to a new topic named after the monitor without one.
    """
    added_subscribers = AddedSubscribers()
    with write_transaction():
        if not new_subscribers.is_empty:
            topic = details.topic or topic_editing.create_topic_from_title(details.name)
            details = details.model_copy(update={"topic": topic})
            added_subscribers = subscriber_editing.add_subscribers(topic, new_subscribers)
        monitor = monitors.save_monitor(details, definition, monitor_id)
        _record_change(monitor, "changed" if monitor_id else "created", actor)
    return monitor, added_subscribers


def set_monitor_enabled(monitor_id: int, enabled: bool, actor: Actor) -> None:
    with write_transaction():
        monitor = monitors.set_monitor_enabled(monitor_id, enabled)
        _record_change(monitor, "switched on" if enabled else "switched off", actor)


def rotate_heartbeat_token(monitor_id: int, actor: Actor) -> None:
    with write_transaction():
        monitor = monitors.renew_token(monitor_id)
        record_access_change(f"The address of the monitor “{monitor.name}” was replaced", actor)


def delete_monitor(monitor_id: int, actor: Actor) -> None:
    with write_transaction():
        _record_change(monitors.delete_monitor(monitor_id), "deleted", actor)
