"""The built-in monitor for stopped workers. A web process trips it, and the next periodic run recovers it."""

from datetime import datetime, timedelta

from sqlalchemy import exists, select

from notify.core import clock
from notify.db import bulk, periodic_tasks
from notify.db.base import db
from notify.db.transactions import get_connection, write_transaction
from notify.delivery import workers
from notify.models.destinations import ConnectionLease
from notify.models.monitors import Monitor, MonitorKind
from notify.monitoring.check_results import MonitorCheckResult, MonitorTransition, format_local_time
from notify.monitoring.definitions import WorkersDefinition
from notify.queue import backlog

PERIODIC_TASK_NAME = "tick"  # the stored name under which the periodic run is recorded
MONITOR_NAME = "Notify's workers"
START_WORKER_ADVICE = (
    "Start `notify serve` or `notify worker`, or run `notify send-due` from cron each minute."
)

_WORKERS_MONITOR_QUERY = (
    select(Monitor).filter_by(kind=MonitorKind.WORKERS).execution_options(populate_existing=True)
)


def ensure_workers_monitor() -> Monitor:
    """Return the workers monitor, creating it on first use."""
    if monitor := db.session.scalar(_WORKERS_MONITOR_QUERY):
        return monitor
    statement = bulk.build_upsert(Monitor).values(
        name=MONITOR_NAME, kind=MonitorKind.WORKERS, definition=WorkersDefinition().model_dump()
    )
    with write_transaction():
        get_connection().execute(statement.on_conflict_do_nothing())
    return db.session.scalars(_WORKERS_MONITOR_QUERY).one()


def _is_run_by_cron() -> bool:
    latest_worker = max(workers.list_workers(), key=lambda worker: worker.last_seen_at, default=None)
    return latest_worker is not None and latest_worker.runner == workers.CRON_RUNNER


def get_worker_timeout(monitor: Monitor) -> timedelta:
    """Return the timeout of `monitor`, extended under cron so that a five-minute schedule never trips it."""
    configured_timeout = WorkersDefinition(**monitor.definition).timeout.duration
    return (
        max(configured_timeout, workers.CRON_HEARTBEAT_TIMEOUT) if _is_run_by_cron() else configured_timeout
    )


def get_last_periodic_run() -> datetime | None:
    """Return the time of the last periodic run. Unlike a worker's row, it persists after a clean shutdown."""
    return periodic_tasks.get_last_run_time(PERIODIC_TASK_NAME)


def is_sending() -> bool:
    """Return whether any sender holds a connection lease.

    One `send-due` process under a lock can send for an hour, and runs the periodic tasks only at startup.
    """
    return bool(get_connection().scalar(select(exists().where(ConnectionLease.lease_until > clock.now()))))


def evaluate_workers(monitor: Monitor) -> MonitorCheckResult:
    last_run_at = get_last_periodic_run()
    if monitor.tripped_at:
        has_recovered = last_run_at is not None and last_run_at > monitor.tripped_at
        return MonitorCheckResult(
            MonitorTransition("Notify's workers are back", "Pending deliveries are being sent.")
            if has_recovered
            else None
        )
    # If no worker has ever run, the timeout starts only when a delivery becomes due.
    idle_since = last_run_at or backlog.get_oldest_due_at()
    if idle_since is None or clock.now() - idle_since < get_worker_timeout(monitor) or is_sending():
        return MonitorCheckResult()
    pending_count = backlog.get_backlog().pending_count
    sentences = [
        f"None has run since {format_local_time(idle_since)}." if last_run_at else "None has ever run.",
        f"Pending deliveries: {pending_count:,}. No monitor is checked meanwhile.",
        "If cron runs notify send-due less often than this, give the monitor more time."
        if _is_run_by_cron()
        else "",
    ]
    return MonitorCheckResult(MonitorTransition("Notify's workers have stopped", " ".join(sentences).strip()))
