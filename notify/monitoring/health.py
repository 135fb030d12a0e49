"""The health status of the installation, for the Health screen and for external uptime monitors."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

from sqlalchemy import select

from notify.core import clock
from notify.db.base import db
from notify.delivery import circuit_breaker, workers
from notify.delivery.circuit_breaker import DestinationPause
from notify.destinations import bounce_mailbox
from notify.models.install import Worker
from notify.models.monitors import Monitor, MonitorKind
from notify.monitoring import failure_rates, stopped_workers
from notify.monitoring.failure_rates import FailingDestination, FailureRate
from notify.queue import backlog, restore_pause
from notify.queue.backlog import QueueBacklog

HEALTH_SECRET_NAME = "health"  # the `StoredSecret.name` of the health check token
QUEUE_DELAY_THRESHOLD = timedelta(minutes=5)
FAILURE_ADVICE = "Read the server's responses under Deliveries, fix the cause, then retry what failed."


@dataclass(frozen=True, slots=True)
class HealthProblem:
    """A failed health check. `reason` is sent to external services, so it quotes no server or job output."""

    component: Literal[
        "restore", "workers", "tick", "queue", "destinations", "failures", "bounces", "monitors"
    ]
    reason: str
    advice: str


@dataclass(frozen=True, slots=True)
class HealthStatus:
    workers: list[tuple[Worker, bool]]  # (worker, is_alive) pairs
    last_periodic_run_at: datetime | None
    queue: QueueBacklog
    pauses: list[DestinationPause]
    tripped_monitors: list[Monitor]
    worker_timeout: timedelta
    failure_rate: FailureRate
    failing_destinations: list[FailingDestination]

    @property
    def _is_periodic_run_overdue(self) -> bool:
        """Whether periodic tasks are overdue. Only a long-running worker can be alive yet skip them."""
        start_times = [
            worker.started_at
            for worker, is_alive in self.workers
            if is_alive and worker.runner != workers.CRON_RUNNER
        ]
        return (
            bool(start_times)
            and clock.now() - (self.last_periodic_run_at or min(start_times)) > self.worker_timeout
        )

    @property
    def alive_worker_count(self) -> int:
        return sum(is_alive for _, is_alive in self.workers)

    @property
    def queue_delay(self) -> timedelta | None:
        return clock.now() - self.queue.oldest_due_at if self.queue.oldest_due_at else None

    def iter_problems(self) -> Iterator[HealthProblem]:
        if restore_pause.is_sending_paused():
            yield HealthProblem("restore", restore_pause.PAUSE_MESSAGE, restore_pause.RESUME_ADVICE)
        if not self.alive_worker_count:
            yield HealthProblem(
                "workers",
                "No worker is running.",
                "Only urgent messages go out, and no monitor is checked. "
                + stopped_workers.START_WORKER_ADVICE,
            )
        elif self._is_periodic_run_overdue:
            advice = (
                "No monitor is checked meanwhile. Look for the cause in the workers' log, then restart them."
            )
            yield HealthProblem("tick", "The periodic work has stopped.", advice)
        if (delay := self.queue_delay) and delay > max(QUEUE_DELAY_THRESHOLD, self.worker_timeout):
            reason = f"The oldest delivery is overdue by {delay // timedelta(minutes=1):,} minutes."
            yield HealthProblem("queue", reason, self._get_queue_advice())
        for pause in self.pauses:
            advice = "Nothing is lost. Fix the cause, then resume it or wait for the next probe."
            yield HealthProblem("destinations", f"{pause.destination.title} is paused.", advice)
        for destination in self.failing_destinations:
            yield HealthProblem("failures", destination.summary, FAILURE_ADVICE)
        if bounce_mailbox.is_mailbox_failing():
            advice = (
                "Email is still sent, and bounces wait in the mailbox. Settings, Bounces shows the error."
            )
            yield HealthProblem("bounces", "The bounce mailbox cannot be read.", advice)
        for monitor in self.tripped_monitors:
            yield HealthProblem(
                "monitors", f"The monitor “{monitor.name}” has tripped.", _MONITOR_ADVICE[monitor.kind]
            )

    def _get_queue_advice(self) -> str:
        if restore_pause.is_sending_paused():
            return "It goes out once sending is resumed."
        if not self.alive_worker_count:
            return "It goes out once a worker runs."
        if self.pauses:
            return "Deliveries to a paused destination are sent once it is resumed."
        return "Raise the destination's connections or rate limit, or add workers."


_MONITOR_ADVICE = {
    MonitorKind.HEARTBEAT: "Look at the job. The monitor recovers when the job reports success.",
    MonitorKind.SILENCE: (
        "Check that the site still publishes this type. The monitor recovers with the next event."
    ),
    MonitorKind.BURST: "Read the events in the activity log. The monitor recovers when they slow down.",
}


def get_health_status() -> HealthStatus:
    worker_timeout, now = (
        stopped_workers.get_worker_timeout(stopped_workers.ensure_workers_monitor()),
        clock.now(),
    )
    tripped_query = select(Monitor).where(
        Monitor.tripped_at.is_not(None), Monitor.kind != MonitorKind.WORKERS
    )
    is_sending = stopped_workers.is_sending()

    def is_alive(worker: Worker) -> bool:
        if worker.runner == workers.CRON_RUNNER:
            return is_sending or now - worker.last_seen_at < worker_timeout
        return workers.is_worker_alive(worker)

    return HealthStatus(
        workers=[(worker, is_alive(worker)) for worker in workers.list_workers()],
        last_periodic_run_at=stopped_workers.get_last_periodic_run(),
        queue=backlog.get_backlog(backlog.MAX_DISPLAYED_COUNT),
        pauses=circuit_breaker.list_pauses(),
        tripped_monitors=list(
            db.session.scalars(tripped_query.order_by(Monitor.id).execution_options(populate_existing=True))
        ),
        worker_timeout=worker_timeout,
        failure_rate=failure_rates.get_recent_failure_rate(),
        failing_destinations=failure_rates.list_failing_destinations(),
    )
