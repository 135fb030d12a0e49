"""One worker process: a runner for the send job, and a timer thread for periodic tasks."""

import logging
import os
import signal
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from flask import Flask

from jobs import builtin_runner, stop_signals, work
from notify.bounces import polling
from notify.core import allocator, config, file_limits, gc_tuning, wakeup
from notify.delivery import queues, workers
from notify.engine import periodic
from notify.operations import restore_snapshot_files
from notify.privacy import erasure

log = logging.getLogger(__name__)

POLL_INTERVAL_SECONDS = 1
MAILBOX_CHECK_INTERVAL_SECONDS = 5
SUPERVISED_NICENESS = 10  # under `notify serve`, requests get the CPU before a bulk send does


def run_worker(app: Flask, *, parent_pid: int | None = None) -> None:
    """Run a worker until SIGTERM or SIGINT, or until the process `parent_pid` exits.

    On stopping, it finishes the sends in flight and releases its other claimed deliveries.
    """
    redis_url, worker_name = config.get_config().redis_url, f"{socket.gethostname()}:{os.getpid()}"
    _set_batch_scheduling()
    if parent_pid is not None:
        os.nice(SUPERVISED_NICENESS)
    for signal_number in stop_signals.STOP_SIGNALS:
        signal.signal(signal_number, lambda *_: work.stop_event.set())
    # With Redis, the built-in runner is the fallback during a Redis outage.
    threads = [
        threading.Thread(target=builtin_runner.run_builtin_worker, args=(app,)),
        threading.Thread(
            target=_run_timer_loop, args=(app, worker_name, "rq" if redis_url else "built-in", parent_pid)
        ),
    ]
    file_limits.raise_open_file_limit()
    allocator.configure_allocator()
    gc_tuning.freeze_gc_objects()
    with stop_signals.block_stop_signals():
        for thread in threads:
            thread.start()
        # They are not joined, so a slow task does not delay stopping. An interrupted poll's lease expires.
        for task, interval_seconds in (
            (polling.poll_mailbox_if_due, MAILBOX_CHECK_INTERVAL_SECONDS),
            (restore_snapshot_files.save_snapshot_file, restore_snapshot_files.SAVE_INTERVAL_SECONDS),
        ):
            threading.Thread(target=_run_task_loop, args=(app, task, interval_seconds), daemon=True).start()
    try:
        if redis_url:
            from jobs import rq_runner

            rq_runner.run_rq_worker(app, redis_url)
        else:
            threads[0].join()
    finally:
        work.stop_event.set()
        for signal_number in stop_signals.STOP_SIGNALS:
            signal.signal(signal_number, signal.SIG_IGN)
        for thread in threads:
            thread.join()
    with app.app_context():
        workers.unregister_worker(worker_name)
        restore_snapshot_files.save_snapshot_file(only_if_due=False)


def _set_batch_scheduling() -> None:
    """Select SCHED_BATCH on Linux, so that a thread that wakes does not preempt the running one."""
    with suppress(AttributeError, OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def _run_task_loop(app: Flask, task: Callable[[], object], interval_seconds: float) -> None:
    while not work.stop_event.wait(interval_seconds):
        try:
            with app.app_context():
                task()
        except Exception:
            log.exception("The background task %s failed", task.__name__)


def _run_timer_loop(app: Flask, worker_name: str, runner: str, parent_pid: int | None) -> None:
    next_heartbeat_at, heartbeat_seconds, has_backlog = (
        0.0,
        workers.get_heartbeat_interval().total_seconds(),
        True,
    )
    while not work.stop_event.wait(0.02 if has_backlog else min(POLL_INTERVAL_SECONDS, heartbeat_seconds)):
        if parent_pid and os.getppid() != parent_pid:
            os.kill(os.getpid(), signal.SIGTERM)
        has_backlog = False
        try:
            with app.app_context():
                if time.monotonic() >= next_heartbeat_at:
                    workers.record_heartbeat(worker_name, runner)
                    next_heartbeat_at = time.monotonic() + heartbeat_seconds
                    periodic.run_periodic_tasks_if_due()
                    allocator.release_free_memory()
                has_backlog = work.finish_fan_outs(max_seconds=POLL_INTERVAL_SECONDS)
                has_backlog |= erasure.resume_pending_erasure(time.monotonic() + POLL_INTERVAL_SECONDS)
                if queues.poll_queues().has_work:
                    wakeup.wake_workers()
        except Exception:
            log.exception("The periodic tasks failed; retrying after the heartbeat interval")
            work.stop_event.wait(heartbeat_seconds)
