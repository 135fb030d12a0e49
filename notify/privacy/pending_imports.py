"""Finds a person in pending imports, and removes them."""

from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import bindparam, select, update

from notify.db import prepared
from notify.db.transactions import get_connection, write_transaction
from notify.models.imports import ImportChunk, ImportJob
from notify.privacy import ownership
from notify.privacy.identity import DataSubject, contains_whole_term, redact_terms

# In another person's row, these columns identify that person, who can have the same name or mailbox.
_IDENTITY_ROLES = frozenset({"id", "email", "name", "first_name", "last_name", "handle"})

_IS_OF_IMPORT = ImportChunk.import_id == bindparam("import")
_IS_CHUNK = _IS_OF_IMPORT & (ImportChunk.chunk_number == bindparam("number"))
_SELECT_CHUNK_NUMBERS = (
    select(ImportChunk.chunk_number).where(_IS_OF_IMPORT).order_by(ImportChunk.chunk_number)
)
_SELECT_ROWS = select(ImportChunk.rows).where(_IS_CHUNK)


class _RowMatcher:
    def __init__(self, subject: DataSubject) -> None:
        self.subject, self.terms = subject, ownership.find_exclusive_terms(subject)

    def is_own_row(self, roles: Sequence[str], cells: Sequence[str]) -> bool:
        """Return whether the row has the subject's id, or an address that no other recipient has."""
        cells_by_role = dict(zip(roles, cells, strict=False))
        return cells_by_role.get("id") in self.subject.keys or contains_whole_term(
            self.terms & self.subject.addresses, cells_by_role.get("email", "")
        )

    def redact_text(self, text: str) -> str:
        return str(redact_terms(self.terms, text)) if contains_whole_term(self.terms, text) else text

    def redact_rows(self, roles: Sequence[str], rows: list[Any]) -> list[Any]:
        """Return `rows` without the subject's, and without their terms in cells such as a referrer."""
        identity_indexes = {index for index, role in enumerate(roles) if role in _IDENTITY_ROLES}
        return [
            [
                line,
                [
                    cell if index in identity_indexes else self.redact_text(cell)
                    for index, cell in enumerate(cells)
                ],
            ]
            for line, cells in rows
            if not self.is_own_row(roles, cells)
        ]


def _list_jobs() -> Sequence[Any]:
    query = select(ImportJob.id, ImportJob.file_name, ImportJob.headers, ImportJob.column_mapping)
    return get_connection().execute(query.order_by(ImportJob.id)).all()


def _list_chunks(import_id: int) -> list[dict[str, int]]:
    """Return the parameters of `_IS_CHUNK` for each chunk."""
    numbers = prepared.fetch_values(_SELECT_CHUNK_NUMBERS, {"import": import_id})
    return [{"import": import_id, "number": number} for number in numbers]


def _read_rows(chunk: dict[str, int]) -> list[Any]:
    return prepared.fetch_value(_SELECT_ROWS, chunk) or []


def iter_import_records(subject: DataSubject) -> Iterator[list[dict[str, Any]]]:
    """Yield, per chunk, the cells that `redact_pending_imports` removes or changes."""
    matcher = _RowMatcher(subject)
    for job in _list_jobs():
        if labels := [text for text in (job.file_name, *job.headers) if matcher.redact_text(text) != text]:
            yield [{"import": job.id, "labels": labels}]
        for chunk in _list_chunks(job.id):
            rows = _read_rows(chunk)
            redacted_rows = dict(matcher.redact_rows(job.column_mapping, rows))
            yield [
                {
                    "import": job.id,
                    "line": line,
                    "cells": [
                        {"column": "".join(job.headers[index : index + 1]), "value": cell}
                        for index, cell in enumerate(cells)
                        if line not in redacted_rows or redacted_rows[line][index] != cell
                    ],
                }
                for line, cells in rows
                if redacted_rows.get(line) != cells
            ]


def redact_pending_imports(subject: DataSubject) -> Iterator[None]:
    """Remove `subject` from import file names, headers and chunks, yielding after each changed chunk."""
    matcher = _RowMatcher(subject)
    for job in _list_jobs():
        update_job = update(ImportJob).where(ImportJob.id == job.id)
        file_name, *headers = map(matcher.redact_text, (job.file_name, *job.headers))
        if (file_name, headers) != (job.file_name, job.headers):
            with write_transaction():
                get_connection().execute(update_job.values(file_name=file_name, headers=headers))
        for chunk in _list_chunks(job.id):
            rows = _read_rows(chunk)
            if matcher.redact_rows(job.column_mapping, rows) == rows:
                continue
            with write_transaction():
                get_connection().execute(select(ImportJob.id).where(ImportJob.id == job.id).with_for_update())
                rows = _read_rows(chunk)  # read again under the lock: the chunk may have changed
                remaining_rows = matcher.redact_rows(job.column_mapping, rows)
                get_connection().execute(
                    update(ImportChunk).where(_IS_CHUNK).values(rows=remaining_rows), chunk
                )
                removed_count = len(rows) - len(remaining_rows)
                get_connection().execute(update_job.values(row_count=ImportJob.row_count - removed_count))
            yield
