"""Exports and erases the rejections and warnings that concern a person."""

from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import Row, delete, false, or_, select

from notify.db import bulk
from notify.db.base import NO_ID
from notify.db.pagination import contains_text
from notify.db.transactions import get_connection, write_transaction
from notify.models.event_problems import EventProblem
from notify.privacy import event_redaction, export_sections, ownership
from notify.privacy.erasure_steps import BatchIterator, ErasureJob
from notify.privacy.export_sections import PageIterator
from notify.privacy.identity import DataSubject, contains_whole_term


def _iter_problem_rows(subject: DataSubject, terms: set[str]) -> Iterator[Sequence[Row[*tuple[Any, ...]]]]:
    """Yield pages of the problems of `subject`'s records, then of those whose invalid label has a term."""
    query = select(*EventProblem.__table__.c)
    yield from export_sections.iter_rows(query.where(EventProblem.recipient_id.in_(subject.recipient_ids)))
    has_term = or_(false(), *(contains_text(term, EventProblem.label) for term in terms))
    for rows in export_sections.iter_rows(query.where(EventProblem.recipient_id == NO_ID, has_term)):
        if matching_rows := [row for row in rows if contains_whole_term(terms, row.label)]:
            yield matching_rows


def iter_problems(subject: DataSubject) -> PageIterator:
    """Yield the problems. A rejection has the content of an event that was addressed to nobody else."""
    for rows in _iter_problem_rows(subject, ownership.find_exclusive_terms(subject)):
        contents = {
            event.id: export_sections.serialize_content(subject, event, is_owned=True)
            for events in export_sections.iter_events(_list_rejecting_event_ids(rows))
            for owned_ids in [ownership.find_exclusive_event_ids(subject, events)]
            for event in events
            if event.id in owned_ids
        }
        yield [
            {
                "event": row.event_id,
                "label": export_sections.mask_other_addresses(row.label, subject.addresses),
                "field": row.field,
                "reason": row.message,
                **contents.get(row.event_id, {}),
            }
            for row in rows
        ]


def erase_problems(job: ErasureJob) -> BatchIterator:
    """Delete the problems, and redact the events that rejected the person, which no notice leads to."""
    subject, terms = job.subject, ownership.find_exclusive_terms(job.subject)
    for rows in _iter_problem_rows(subject, terms):
        is_in_batch = bulk.build_indexed_in(EventProblem.id, bulk.select_integers([row.id for row in rows]))
        with write_transaction():
            events = event_redaction.lock_events_by_id(_list_rejecting_event_ids(rows))
            event_redaction.redact_received_events(subject, terms, events)
            get_connection().execute(delete(EventProblem).where(is_in_batch))
        yield


def _list_rejecting_event_ids(rows: Sequence[Row[*tuple[Any, ...]]]) -> list[int]:
    return sorted({row.event_id for row in rows if row.field is None})
