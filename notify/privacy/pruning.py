"""Deletes records past their retention period. A run scans each table from its oldest rows, in batches."""

import time
from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from sqlalchemy import ColumnElement, Select, delete, exists, func, select
from sqlalchemy.orm import InstrumentedAttribute

from notify.accounts import admin_sessions
from notify.activity import audit_log
from notify.core import clock
from notify.db import bulk, periodic_tasks
from notify.db.base import db
from notify.db.transactions import get_connection, write_transaction, yield_write_lock
from notify.inbox import groups, tokens
from notify.models.accounts import Invite
from notify.models.comments import MIN_COMMENT_RETENTION, Comment
from notify.models.deliveries import Bundle, Delivery, DeliveryStats
from notify.models.events import Event
from notify.models.imports import ImportJob, ImportStage
from notify.models.notices import Notice, TokenRevocation
from notify.models.privacy import PruneRun
from notify.models.reports import CountedTable
from notify.privacy import emails, erasure
from notify.queue.deletion import delete_finished_deliveries
from notify.settings import stored_settings
from notify.statistics.stale_blocks import mark_rows_changed

PRUNE_TASK_NAME = "prune"
PRUNE_INTERVAL = timedelta(hours=1)
MAX_PRUNE_SECONDS = 1.0
ROW_BATCH_SIZE = 2_000
EVENT_BATCH_SIZE = 500
STATS_BATCH_SIZE = 50
STATS_ROLLUP_HOUR = datetime(1970, 1, 1, tzinfo=UTC)
UPLOAD_RETENTION = timedelta(days=1)

# Takes `after_id` and the counts to increment. Returns the next `after_id`, or None if the step is complete.
PruneStep = Callable[[int, Counter[str]], int | None]


def prune_expired_records(max_seconds: float = MAX_PRUNE_SECONDS) -> None:
    """Prune for up to about `max_seconds`; the next call continues. Between runs, it only reads."""
    deadline = time.monotonic() + max_seconds
    # This is for cron. A long-running worker resumes erasures without waiting for the periodic tasks.
    erasure.resume_pending_erasure(deadline)
    if get_connection().scalar(select(PruneRun.id)) is None:
        if not periodic_tasks.claim_periodic_task(PRUNE_TASK_NAME, PRUNE_INTERVAL):
            return
        with write_transaction():
            get_connection().execute(
                bulk.build_upsert(PruneRun).values(id=1, deleted={}).on_conflict_do_nothing()
            )
    while _prune_batch() and time.monotonic() < deadline:
        yield_write_lock()


def _prune_batch() -> bool:
    """Prune one batch. Return False if the run is complete or another worker holds its lock."""
    lock_query = select(PruneRun).with_for_update(skip_locked=True).execution_options(populate_existing=True)
    with write_transaction():
        progress = db.session.scalar(lock_query)
        if progress is None:
            return False
        deleted_counts = Counter(progress.deleted)
        while progress.stage < len(_PRUNE_STEPS):
            after_id = _PRUNE_STEPS[progress.stage](progress.after_id, deleted_counts)
            if after_id is not None:
                progress.after_id, progress.deleted = after_id, dict(deleted_counts)
                return True
            progress.stage, progress.after_id = progress.stage + 1, 0
        db.session.delete(progress)
        if counts := dict(+deleted_counts):
            total = deleted_counts.total()
            audit_log.record_audit_event(
                "notify.pruned",
                f"{total:,} old {'record was' if total == 1 else 'records were'} deleted",
                message=", ".join(
                    f"{table.capitalize()}: {row_count:,}" for table, row_count in counts.items()
                ),
                data=counts,
            )
        return False


def _compute_cutoff(days: int) -> datetime:
    return clock.now() - timedelta(days=days)


class _PruneRange(NamedTuple):
    condition: ColumnElement[bool]
    last_id: int


def _find_id_range(
    id_column: InstrumentedAttribute[int],
    created_at_column: InstrumentedAttribute[datetime],
    after_id: int,
    cutoff: datetime,
    limit: int,
) -> _PruneRange | None:
    """Return the id range of the next rows created before `cutoff`, or None if there are none.

    Only the `limit` rows after `after_id` are read: ids increase with time, so no older rows follow them.
    """
    rows = (
        select(id_column, created_at_column)
        .where(id_column > after_id)
        .order_by(id_column)
        .limit(limit)
        .subquery()
    )
    end_id = get_connection().scalar(select(func.max(rows.c.id)).where(rows.c.created_at < cutoff))
    return None if end_id is None else _PruneRange(id_column.between(after_id + 1, end_id), end_id)


def _prune_deliveries(after_id: int, deleted_counts: Counter[str]) -> int | None:
    cutoff = _compute_cutoff(stored_settings.get_settings().keep_deliveries_days)
    id_range = _find_id_range(Delivery.id, Delivery.created_at, after_id, cutoff, ROW_BATCH_SIZE)
    if id_range is None:
        return None
    deleted_counts["deliveries"] += delete_finished_deliveries(id_range.condition, cutoff)
    return id_range.last_id


def _prune_bundles(after_id: int, deleted_counts: Counter[str]) -> int | None:
    cutoff = _compute_cutoff(stored_settings.get_settings().keep_deliveries_days)
    id_range = _find_id_range(Bundle.id, Bundle.created_at, after_id, cutoff, ROW_BATCH_SIZE)
    if id_range is None:
        return None
    is_empty = ~exists().where(Delivery.bundle_id == Bundle.id)
    deleted_counts["bundles"] += (
        get_connection().execute(delete(Bundle).where(id_range.condition, is_empty)).rowcount
    )
    return id_range.last_id


def _prune_events(after_id: int, deleted_counts: Counter[str]) -> int | None:
    """Delete expired events after their notices, which can take many batches.

    A notice that was snoozed expires later than the others, and its event remains until then.
    """
    cutoff = _compute_cutoff(stored_settings.get_settings().keep_events_days)
    id_range = _find_id_range(Event.id, Event.created_at, after_id, cutoff, EVENT_BATCH_SIZE)
    if id_range is None:
        return None
    expired_ids = select(Event.id).where(
        id_range.condition,
        func.coalesce(Event.send_at, Event.created_at) < cutoff,
        Event.fan_out_at.is_(None),
        ~exists().where(Delivery.event_id == Event.id),
    )
    event_ids = bulk.select_integers(
        list(get_connection().scalars(expired_ids.order_by(Event.id).with_for_update()))
    )
    is_notice_expired = Notice.retained_from.is_(None) | (Notice.retained_from < cutoff)
    notice_count = _delete_notices(
        select(Notice.id).where(Notice.event_id.in_(event_ids), is_notice_expired).limit(ROW_BATCH_SIZE)
    )
    deleted_counts["notices"] += notice_count
    if notice_count == ROW_BATCH_SIZE:
        return after_id
    statement = delete(Event).where(Event.id.in_(event_ids), ~exists().where(Notice.event_id == Event.id))
    deleted_counts["events"] += get_connection().execute(statement).rowcount
    return id_range.last_id


def _delete_notices(id_query: Select[int]) -> int:
    """Delete the notices of `id_query`, recompute the groups that remain, and return the count."""
    group_columns = Notice.group_key, Notice.recipient_id, Notice.read_through
    notice_ids = list(get_connection().scalars(id_query))
    mark_rows_changed(CountedTable.NOTICES, notice_ids)
    is_in_batch = bulk.build_indexed_in(Notice.id, bulk.select_integers(notice_ids))
    deleted_rows = get_connection().execute(delete(Notice).where(is_in_batch).returning(*group_columns)).all()
    affected_groups = list({tuple(row) for row in deleted_rows if row.group_key})
    affected_rows = bulk.build_rows_subquery(
        affected_groups, group_key=str, recipient_id=int, read_through=int
    )
    has_members = exists().where(*(column == affected_rows.c[column.key] for column in group_columns))
    remaining_groups: dict[str, list[list[int]]] = {}
    for group_key, *pair in get_connection().execute(select(affected_rows).where(has_members)):
        remaining_groups.setdefault(group_key, []).append(pair)
    for group_key, pairs in sorted(remaining_groups.items()):
        groups.recompute_groups(
            group_key, bulk.build_rows_subquery(pairs, recipient_id=int, read_through=int)
        )
    return len(deleted_rows)


def _aggregate_old_stats(_after_id: int, deleted_counts: Counter[str]) -> int | None:
    """Roll expired hours up into one row per destination, because metric counters must never decrease."""
    cutoff = _compute_cutoff(stored_settings.get_settings().keep_events_days)
    hours = (
        select(DeliveryStats.hour)
        .where(DeliveryStats.hour > STATS_ROLLUP_HOUR, DeliveryStats.hour < cutoff)
        .order_by(DeliveryStats.hour)
    )
    statement = delete(DeliveryStats).where(DeliveryStats.hour.in_(hours.limit(STATS_BATCH_SIZE)))
    deleted_rows = (
        get_connection()
        .execute(statement.returning(DeliveryStats.destination_id, DeliveryStats.sent, DeliveryStats.failed))
        .all()
    )
    for destination_id, sent, failed in deleted_rows:
        upsert = bulk.build_upsert(DeliveryStats).values(
            hour=STATS_ROLLUP_HOUR, destination_id=destination_id, sent=sent, failed=failed
        )
        sums = {"sent": DeliveryStats.sent + sent, "failed": DeliveryStats.failed + failed}
        get_connection().execute(
            upsert.on_conflict_do_update(index_elements=["hour", "destination_id"], set_=sums)
        )
    deleted_counts["tallies"] += len(deleted_rows)
    return 0 if deleted_rows else None


def _prune_revocations(_after_id: int, deleted_counts: Counter[str]) -> int | None:
    """Delete revocations older than MAX_TOKEN_LIFETIME: every token that they revoked has expired."""
    expired_query = select(TokenRevocation.recipient_hash).where(
        TokenRevocation.revoked_at < clock.now() - tokens.MAX_TOKEN_LIFETIME
    )
    row_count = (
        get_connection()
        .execute(
            delete(TokenRevocation).where(
                TokenRevocation.recipient_hash.in_(expired_query.limit(ROW_BATCH_SIZE))
            )
        )
        .rowcount
    )
    deleted_counts["revocations"] += row_count
    return 0 if row_count else None


def _prune_imports(_after_id: int, deleted_counts: Counter[str]) -> int | None:
    """Delete one expired import: an upload that was never started, or the report of one that was."""
    is_abandoned = ImportJob.stage.in_([ImportStage.READING, ImportStage.READY]) & (
        ImportJob.last_active_at < clock.now() - UPLOAD_RETENTION
    )
    is_expired = ImportJob.last_active_at < _compute_cutoff(
        stored_settings.get_settings().keep_deliveries_days
    )
    id_query = select(ImportJob.id).where(is_abandoned | is_expired).limit(1)
    row_count = get_connection().execute(delete(ImportJob).where(ImportJob.id.in_(id_query))).rowcount
    deleted_counts["imports"] += row_count
    return 0 if row_count else None


def _prune_comments(after_id: int, deleted_counts: Counter[str]) -> int | None:
    """Delete expired comments. A published one is kept longer, so that an edit does not notify again."""
    cutoff = _compute_cutoff(stored_settings.get_settings().keep_events_days)
    id_range = _find_id_range(Comment.id, Comment.created_at, after_id, cutoff, ROW_BATCH_SIZE)
    if id_range is None:
        return None
    is_deletable = ~Comment.was_published | (Comment.created_at < clock.now() - MIN_COMMENT_RETENTION)
    expired_query = select(Comment.id, Comment.event_ids).where(id_range.condition, is_deletable)
    rows = get_connection().execute(expired_query.with_for_update()).all()
    event_ids = bulk.select_integers([event_id for row in rows for event_id in row.event_ids])
    existing_event_ids = set(get_connection().scalars(select(Event.id).where(Event.id.in_(event_ids))))
    expired_ids = bulk.select_integers(
        [row.id for row in rows if existing_event_ids.isdisjoint(row.event_ids)]
    )
    deleted_counts["comments"] += (
        get_connection().execute(delete(Comment).where(Comment.id.in_(expired_ids))).rowcount
    )
    return id_range.last_id


def _prune_invites(_after_id: int, deleted_counts: Counter[str]) -> int | None:
    """Delete expired invites, which contain the addresses of people who never joined."""
    is_expired = Invite.expires_at < _compute_cutoff(stored_settings.get_settings().keep_deliveries_days)
    row_count = get_connection().execute(delete(Invite).where(is_expired)).rowcount
    deleted_counts["invites"] += row_count
    return 0 if row_count else None


def _prune_sessions(_after_id: int, deleted_counts: Counter[str]) -> int | None:
    row_count = admin_sessions.delete_expired_sessions()
    deleted_counts["admin_sessions"] += row_count
    return 0 if row_count else None


# `PruneRun.stage` stores an index into this tuple.
_PRUNE_STEPS: tuple[PruneStep, ...] = (
    _prune_deliveries,
    _prune_bundles,
    _prune_events,
    _aggregate_old_stats,
    _prune_revocations,
    _prune_imports,
    _prune_comments,
    _prune_invites,
    emails.prune_emails,
    _prune_sessions,
)
