"""Runs an import from upload to report. All state is in the database, so any process can resume it."""

import logging
import threading
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from itertools import islice
from typing import IO, Any

from flask import Flask
from sqlalchemy import delete, insert, select, update

from notify.activity import audit_log
from notify.activity.actor import Actor
from notify.core import clock, limits
from notify.core.errors import ConflictError, InvalidInputError, NotFoundError
from notify.db.base import db
from notify.db.transactions import get_connection, write_transaction, yield_write_lock
from notify.destinations import personal
from notify.importing import chunk_import, columns, conflicts, file_reader, mailchimp, pending_rows, statuses
from notify.importing.chunk_import import ParsedChunk
from notify.importing.columns import ColumnRole
from notify.importing.file_reader import ReadOptions
from notify.importing.row_parser import RecipientRowParser
from notify.importing.statuses import ImportedStatus, StatusReader
from notify.importing.tables import Row, Table
from notify.models.imports import ImportChunk, ImportJob, ImportProblem, ImportStage
from notify.models.recipients import RecipientMedium
from notify.routing.topics import subscriptions
from notify.settings import stored_settings

log = logging.getLogger(__name__)

MAX_CHUNK_ROWS = 1_500  # rows per transaction, which bounds how long publishers wait for the write lock
MAX_CHUNK_CHARS = 500_000
MAX_UPLOAD_BYTES = 100 * 1024 * 1024  # for dashboard uploads: 100,000 rows of 1 kB
STALL_TIMEOUT = timedelta(seconds=20)
THREAD_NAME = "import"


def create_import(file: IO[bytes], file_name: str, encoding: str = "", sheet_name: str = "") -> ImportJob:
    """Store the rows of `file` as a new import job, without changing any recipient.

    Raises InvalidInputError if the file is unreadable or has no rows.
    """
    options = ReadOptions(encoding, stored_settings.get_settings().locale, sheet_name)
    with file_reader.open_table(file, file_name, options) as table:
        return _store_table(table, file_name)


def _store_table(table: Table, file_name: str) -> ImportJob:
    name = file_name.encode(errors="replace").decode().replace("\0", "")[: limits.MAX_KEY_CHARS]
    job = ImportJob(
        file_name=name,
        encoding=table.encoding,
        headers=table.headers,
        column_mapping=table.column_mapping,
        stage=ImportStage.READING,
    )
    with write_transaction():
        db.session.add(job)
    try:
        row_count, opt_out_columns = 0, set[int]()
        for chunk_number, rows in enumerate(_iter_chunks(table.rows)):
            with write_transaction():
                get_connection().execute(
                    insert(ImportChunk), {"import_id": job.id, "chunk_number": chunk_number, "rows": rows}
                )
            row_count += len(rows)
            opt_out_columns.update(
                index for row in rows for index in statuses.find_opt_out_columns(row.cells)
            )
        if not row_count:
            raise InvalidInputError("This file has a header and no rows.")
    except BaseException:
        stop_import(job.id)
        raise
    roles = table.column_mapping
    if RecipientMedium.SMS in personal.get_active_destinations():
        roles = columns.assign_phone_role(table.headers, roles)
    with write_transaction():
        job.row_count, job.stage = row_count, ImportStage.READY
        job.column_mapping = [
            ColumnRole.STATUS
            if index in opt_out_columns and role in (ColumnRole.PROFILE, ColumnRole.SKIP)
            else role
            for index, role in enumerate(roles)
        ]
    return get_import(job.id)


def _iter_chunks(rows: Iterator[Row]) -> Iterator[list[Row]]:
    chunk, char_count = [], 0
    for row in rows:
        chunk.append(row)
        char_count += len(row.cells) + sum(map(len, row.cells))
        if len(chunk) == MAX_CHUNK_ROWS or char_count > MAX_CHUNK_CHARS:
            yield chunk
            chunk, char_count = [], 0
    if chunk:
        yield chunk


def get_import(import_id: int, *, for_update: bool = False) -> ImportJob:
    if job := db.session.get(
        ImportJob, import_id, populate_existing=True, with_for_update=for_update or None
    ):
        return job
    raise NotFoundError("This import is no longer there. Upload the file again.")


def list_recent_imports(limit: int = 10) -> Sequence[ImportJob]:
    query = select(ImportJob).where(ImportJob.stage != ImportStage.READING).order_by(ImportJob.id.desc())
    return db.session.scalars(query.limit(limit)).all()


def is_interrupted(job: ImportJob) -> bool:
    return job.stage is ImportStage.RUNNING and job.last_active_at < clock.now() - STALL_TIMEOUT


def _get_ready_import(import_id: int, *, for_update: bool = False) -> ImportJob:
    job = get_import(import_id, for_update=for_update)
    if job.stage is not ImportStage.READY:
        raise ConflictError("This import has been started already.")
    return job


def start_import(
    import_id: int,
    actor: Actor,
    *,
    column_mapping: Sequence[ColumnRole] | None = None,
    status_choices: Mapping[str, ImportedStatus] | None = None,
    topic: str = "",
) -> None:
    """Store the arguments and the conflicts between rows, and mark the job as running.

    Raises InvalidInputError if a status value is unknown, and its key is not in `status_choices`.
    """
    job, choices = _get_ready_import(import_id), dict(status_choices or {})
    roles = list(map(ColumnRole, job.column_mapping if column_mapping is None else column_mapping))
    if len(roles) != len(job.headers):
        raise InvalidInputError("Choose what each column is for.")
    columns.validate_column_roles(roles)
    status_values = pending_rows.list_status_values(job, roles)
    pending_rows.validate_status_choices(job, status_values, choices)
    parser, rows = RecipientRowParser(job.headers, roles), pending_rows.iter_pending_rows(import_id)
    with conflicts.find_conflicts(parser, rows) as row_errors, write_transaction():
        job = _get_ready_import(import_id, for_update=True)
        while batch := list(islice(row_errors, MAX_CHUNK_ROWS)):
            _insert_problems(import_id, batch)
        if topic:
            subscriptions.upsert_topic(topic, curated=True)
        job.column_mapping, job.topic, job.actor = roles, topic, actor.model_dump(mode="json")
        job.status_choices = {
            value.key: choices[value.key] for value in status_values if value.key in choices
        }
        job.stage, job.last_active_at = ImportStage.RUNNING, clock.now()


def _insert_problems(import_id: int, problems: list[tuple[int, str]], *, is_warning: bool = False) -> None:
    if rows := [{"line": line, "reason": reason} for line, reason in problems]:
        get_connection().execute(
            insert(ImportProblem).values(import_id=import_id, is_warning=is_warning), rows
        )


def process_import_chunks(import_id: int) -> Iterator[ImportJob]:
    """Import the remaining chunks, yielding the job after each.

    Several processes may run this concurrently: each chunk is imported exactly once.
    """
    job = get_import(import_id)
    parser = RecipientRowParser(job.headers, job.column_mapping)
    status_reader = StatusReader(job.headers, job.column_mapping, job.status_choices or {})
    while job.stage is ImportStage.RUNNING:
        chunk = pending_rows.get_next_chunk(import_id)
        rows = chunk[1] if chunk else []
        parsed = chunk_import.parse_chunk(parser, status_reader, rows, _list_conflict_lines(import_id, rows))
        with write_transaction():
            job = get_import(import_id, for_update=True)
            # Skip the chunk if, meanwhile, the job was stopped, another process imported the chunk, or an
            # erasure removed one of its rows.
            if job.stage is ImportStage.RUNNING and chunk == pending_rows.get_next_chunk(import_id):
                if chunk:
                    _save_chunk(job, chunk[0], parsed)
                else:
                    _finish_import(job, ImportStage.DONE)
        yield job
        yield_write_lock(is_brief=True)  # parsing the next chunk also leaves the lock free


def run_import_in_background(app: Flask, import_id: int) -> None:
    """Process the import on a thread, so that it continues after the response and the admin's visit."""

    def process_import() -> None:
        with app.app_context():
            try:
                deque(process_import_chunks(import_id), maxlen=0)
            except Exception:
                log.exception("Import %s was interrupted", import_id)

    with write_transaction():
        get_connection().execute(update(ImportJob).filter_by(id=import_id).values(last_active_at=clock.now()))
    threading.Thread(target=process_import, name=THREAD_NAME, daemon=True).start()


def _list_conflict_lines(import_id: int, rows: list[Any]) -> set[int]:
    """Return the lines of `rows` that `start_import` rejected."""
    if not rows:
        return set()
    query = select(ImportProblem.line).filter_by(import_id=import_id)
    return set(get_connection().scalars(query.where(ImportProblem.line.between(rows[0][0], rows[-1][0]))))


def _save_chunk(job: ImportJob, chunk_number: int, parsed: ParsedChunk) -> None:
    saved = chunk_import.save_chunk(parsed, job.topic)
    _insert_problems(job.id, [*parsed.row_errors, *saved.row_errors])
    _insert_problems(job.id, saved.row_warnings, is_warning=True)
    get_connection().execute(delete(ImportChunk).filter_by(import_id=job.id, chunk_number=chunk_number))
    imported_count = len(parsed.recipients_by_line) - len(saved.row_errors)
    job.added_count += saved.added_count
    job.updated_count += imported_count - saved.added_count
    job.rejected_count += parsed.row_count - imported_count
    job.opt_out_count += saved.opt_out_count
    job.warning_count += len(saved.row_warnings)
    job.last_active_at = clock.now()


def format_import_summary(job: ImportJob) -> str:
    summary = f"{job.added_count:,} added, {job.updated_count:,} updated, {job.rejected_count:,} refused"
    if job.warning_count:
        summary += f"; {job.warning_count:,} imported with a warning"
    return f"{summary}; {job.opt_out_count:,} opted out or suppressed" if job.opt_out_count else summary


def _finish_import(job: ImportJob, stage: ImportStage) -> None:
    job.stage, job.last_active_at, job.status_choices = stage, clock.now(), None
    imported_count = job.added_count + job.updated_count
    audit_log.record_audit_event(
        "notify.imported",
        f"{imported_count:,} {'recipient was' if imported_count == 1 else 'recipients were'} imported",
        message=format_import_summary(job)
        + (". It was stopped early." if stage is ImportStage.STOPPED else "."),
        actor=Actor(**job.actor or {}),
        data={"import": job.id, "topic": job.topic or None},
    )


def stop_import(import_id: int) -> None:
    """Delete the job's pending rows, keeping imported recipients. An unstarted job is deleted entirely."""
    with write_transaction():
        job = get_import(import_id, for_update=True)
        if next_row := next(pending_rows.iter_pending_rows(import_id), None):
            unreached_conflicts = delete(ImportProblem).where(ImportProblem.line >= next_row.line_number)
            get_connection().execute(unreached_conflicts.filter_by(import_id=import_id))
        get_connection().execute(delete(ImportChunk).filter_by(import_id=import_id))
        if job.stage is ImportStage.RUNNING:
            _finish_import(job, ImportStage.STOPPED)
        elif job.stage in (ImportStage.READING, ImportStage.READY):
            db.session.delete(job)


def list_row_errors(
    import_id: int, after_line: int = 0, limit: int = 100, *, is_warning: bool = False
) -> list[tuple[int, str]]:
    query = select(ImportProblem.line, ImportProblem.reason).filter_by(
        import_id=import_id, is_warning=is_warning
    )
    page = query.where(ImportProblem.line > after_line).order_by(ImportProblem.line).limit(limit)
    return [(line, reason) for line, reason in get_connection().execute(page)]


def stream_error_report(import_id: int) -> Iterator[str]:
    """Yield the line number and reason of every rejected row, and then of every warning, as text."""
    for is_warning, label in ((False, "Line"), (True, "Warning, line")):
        last_line = 0
        while page := list_row_errors(import_id, last_line, limit=5_000, is_warning=is_warning):
            yield "".join(
                f"{label} {mailchimp.format_line_number(line)}: {reason}\n" for line, reason in page
            )
            last_line = page[-1][0]
