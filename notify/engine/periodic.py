"""Periodic tasks. They are idempotent, so every worker runs them and no leader is elected."""

import logging
from collections.abc import Callable

from sqlalchemy.exc import DBAPIError

from notify.db import config_cache, periodic_tasks
from notify.db.transactions import write_transaction
from notify.delivery import circuit_breaker, destination_removal, leases, personal_reports, workers
from notify.engine import dispatch
from notify.inbox import invalidations, notice_state
from notify.monitoring import alarm_bundles, alarms, bounce_rates, held_deliveries, stopped_workers
from notify.monitoring.heartbeats import HeartbeatSignal
from notify.privacy import pruning
from notify.publishing import redaction
from notify.search import indexing
from notify.statistics import counting

log = logging.getLogger(__name__)

PERIODIC_TASK_NAME = stopped_workers.PERIODIC_TASK_NAME


def _publish_alarms(monitor_ids: list[int]) -> None:
    """Check `monitor_ids` in one transaction, so that those that change together make one message."""
    with write_transaction():
        new_alarms = [alarm for alarm in map(alarms.check_monitor, monitor_ids) if alarm]
        event_ids = [dispatch.dispatch_event(*alarm, wait=True).id for alarm in new_alarms]
        if len(event_ids) > 1:
            alarm_bundles.bundle_owner_mails(event_ids)


def check_monitors() -> None:
    if monitor_ids := alarms.list_changed_monitor_ids():
        _publish_alarms(monitor_ids)


def check_workers() -> None:
    """Check the workers monitor from a web process, as no periodic task runs once all workers stop."""
    monitor = stopped_workers.ensure_workers_monitor()
    if monitor.tripped_at:
        # The process that tripped the monitor may have died before sending, and no worker is left to send.
        dispatch.send_urgent_deliveries()
    elif alarms.has_pending_change(monitor):
        _publish_alarms([monitor.id])


def handle_heartbeat_report(monitor_id: int, signal: HeartbeatSignal, output: str = "") -> None:
    """Record a job's `signal` for a heartbeat monitor, and publish the alarm that it causes."""
    with write_transaction():
        if alarm := alarms.report_heartbeat(monitor_id, signal, output):
            dispatch.dispatch_event(*alarm)


PERIODIC_TASKS: tuple[Callable[[], object], ...] = (
    leases.release_expired_leases,
    circuit_breaker.requeue_after_outage,
    destination_removal.skip_orphaned_deliveries,
    redaction.redact_all_finished_events,
    counting.update_counters,
    bounce_rates.ensure_bounce_rate_monitor,
    check_monitors,
    held_deliveries.alert_admins_of_new_holds,
    personal_reports.poll_receipts,
    notice_state.wake_snoozed_notices,
    invalidations.prune_invalidations,
    indexing.update_index,
    pruning.prune_expired_records,  # last, as it may take a second
)


def run_periodic_tasks() -> None:
    config_cache.clear_cached_revision()
    for task in PERIODIC_TASKS:
        try:
            task()
        except DBAPIError:
            raise
        except Exception:  # one failing task must not stop the others
            log.exception("The periodic task %s.%s failed", task.__module__, task.__name__)


def run_periodic_tasks_if_due() -> None:
    if periodic_tasks.claim_periodic_task(PERIODIC_TASK_NAME, workers.get_heartbeat_interval() * 0.8):
        run_periodic_tasks()
