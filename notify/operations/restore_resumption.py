"""Pauses sending in a restored database, counts the messages that would go again, and resumes."""

import secrets
from dataclasses import dataclass

from sqlalchemy import text

from notify.activity import audit_log
from notify.activity.actor import Actor
from notify.core import clock, wakeup
from notify.core.errors import ConflictError
from notify.db import bulk, schema
from notify.db.config_cache import ConfigRevision
from notify.db.transactions import get_connection, run_after_commit, write_transaction
from notify.models.deliveries import Delivery
from notify.models.events import Event
from notify.models.install import StoredSecret
from notify.operations import schema_history
from notify.queue import restore_pause
from notify.queue.predicates import IS_OUTAGE_FAILURE, IS_UNFINISHED
from notify.queue.restore_pause import PAUSE_SECRET_NAME, RestorePause
from notify.settings import encryption

_NOT_PAUSED_MESSAGE = "Sending is not paused by a restore."


@dataclass(frozen=True, slots=True)
class ResumeForecast:
    pause: RestorePause
    restored_count: int  # unsent deliveries of the backup's events, which may have been sent since
    overdue_event_count: int  # the backup's scheduled events that are due, and have no deliveries yet
    new_count: int  # deliveries of events published since the restore


def pause_sending(key: str, carry_over_summary: str) -> None:
    """Store the pause marker, encrypted with `key`.

    The database can be at any known revision, so no query names a column that a migration has renamed.
    """
    revision = schema.get_stored_revision() or ""
    secrets_table, revision_table, events_table = (
        schema_history.get_stored_table_name(model.__tablename__, revision)
        for model in (StoredSecret, ConfigRevision, Event)
    )
    with write_transaction():
        connection = get_connection()
        pause = RestorePause(
            restored_at=clock.now(),
            last_event_id=connection.scalar(text(f"SELECT max(id) FROM {events_table}")) or 0,
            carry_over_summary=carry_over_summary,
        )
        marker = encryption.get_cipher(key).encrypt(pause.model_dump_json().encode()).decode()
        parameters = {"name": PAUSE_SECRET_NAME, "marker": marker, "token": secrets.token_hex(8)}
        for statement in (
            f"DELETE FROM {secrets_table} WHERE name = :name",
            f"INSERT INTO {secrets_table} VALUES (:name, :marker)",
            f"DELETE FROM {revision_table}",
            f"INSERT INTO {revision_table} VALUES (:token)",
        ):
            connection.execute(text(statement), parameters)


def build_resume_forecast() -> ResumeForecast:
    """Count what resuming would send. Raise ConflictError if sending is not paused."""
    if (pause := restore_pause.get_restore_pause()) is None:
        raise ConflictError(_NOT_PAUSED_MESSAGE)
    is_restored = Delivery.event_id <= pause.last_event_id
    return ResumeForecast(
        pause,
        restored_count=bulk.count_rows(IS_UNFINISHED, is_restored)
        + bulk.count_rows(IS_OUTAGE_FAILURE, ~IS_UNFINISHED, is_restored),
        overdue_event_count=bulk.count_rows(
            Event.fan_out_at <= clock.now(), Event.withdrawn_at.is_(None), Event.id <= pause.last_event_id
        ),
        new_count=bulk.count_rows(IS_UNFINISHED, ~is_restored),
    )


def resume_sending(actor: Actor) -> ResumeForecast:
    """End the pause, and return the counts at that moment. Raise ConflictError if sending is not paused."""
    with write_transaction():
        forecast = build_resume_forecast()
        if not encryption.delete_secret(PAUSE_SECRET_NAME):
            raise ConflictError(_NOT_PAUSED_MESSAGE)
        audit_log.record_audit_event(
            "notify.queue_changed",
            "Sending was resumed after a restore",
            message=f"Pending deliveries from the backup: {forecast.restored_count:,}. "
            + forecast.pause.carry_over_summary,
            actor=actor,
        )
        run_after_commit(wakeup.wake_workers)
    return forecast
