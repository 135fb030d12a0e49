"""The steps of an erasure. Each finds one category of a recipient's data and removes it in batches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Executable, Select, delete, select, update

from notify.db import bulk
from notify.db.transactions import get_connection, write_transaction
from notify.models.addresses import OptOut, OptOutScope
from notify.models.deliveries import Delivery
from notify.models.events import Event
from notify.models.notices import Notice
from notify.models.privacy import Erasure
from notify.models.reports import CountedTable
from notify.models.routing import Subscription, Topic
from notify.privacy import event_redaction, mention_search, ownership, pending_imports
from notify.privacy.identity import DataSubject, contains_whole_term, redact_terms
from notify.publishing.redaction import redact_all_finished_events
from notify.queue.deletion import delete_deliveries
from notify.recipients import addresses
from notify.recipients.identity_lock import acquire_identity_lock
from notify.search import indexing, purging
from notify.statistics.stale_blocks import mark_rows_changed

ERASURE_BATCH_SIZE = 300
DELIVERY_BATCH_SIZE = 1_500  # deleting a delivery loads and edits no event

BatchIterator = Iterator[None]  # yields wherever the erasure can be suspended


@dataclass(frozen=True, slots=True)
class ErasureJob:
    id: int
    subject: DataSubject
    last_searched_event_id: int


def save_erasure_progress(erasure_id: int, **progress: Any) -> None:
    with write_transaction():
        get_connection().execute(update(Erasure).filter_by(id=erasure_id).values(progress))


def _iter_until_empty(id_query: Select[int], batch_size: int = ERASURE_BATCH_SIZE) -> Iterator[list[int]]:
    """Yield batches of `id_query` until it is empty. The caller must make each batch stop matching."""
    while batch := list(get_connection().scalars(id_query.limit(batch_size))):
        yield batch


def _split_into_batches(ids: Sequence[int]) -> Iterator[Sequence[int]]:
    return (ids[start : start + ERASURE_BATCH_SIZE] for start in range(0, len(ids), ERASURE_BATCH_SIZE))


def erase_import_rows(job: ErasureJob) -> BatchIterator:
    return pending_imports.redact_pending_imports(job.subject)


def erase_deliveries(job: ErasureJob) -> BatchIterator:
    """Delete the recipient's deliveries, and add the addresses in their attempt logs to the subject."""
    subject = job.subject
    for batch in _iter_until_empty(
        select(Delivery.id).where(Delivery.recipient_id.in_(subject.recipient_ids)), DELIVERY_BATCH_SIZE
    ):
        with write_transaction():
            acquire_identity_lock()  # the deliveries that these cover are replanned
            stored_identity = (
                get_connection().scalar(select(Erasure.identity).filter_by(id=job.id).with_for_update()) or {}
            )
            subject.add_attempt_addresses(delete_deliveries(batch))
            # Another process may be running this erasure too.
            subject.addresses.update(stored_identity.get("addresses", ()))
            save_erasure_progress(job.id, identity=subject.model_dump(mode="json"))
        yield


def _remove_from_audience(subject: DataSubject, audience: dict[str, Any]) -> dict[str, Any]:
    remaining = audience | {
        field: [row_id for row_id in audience[field] if row_id not in subject.recipient_ids]
        for field in audience.keys() & ownership.AUDIENCE_FIELDS
    }
    for field in audience.keys() & ("address_ids", "contact_address_ids"):
        remaining[field] = {
            row_id: pinned_ids
            for row_id, pinned_ids in audience[field].items()
            if int(row_id) not in subject.recipient_ids
        }
    return remaining


def erase_scheduled_events(job: ErasureJob) -> BatchIterator:
    """Remove the recipient from the `audience` of scheduled events."""
    subject, terms = job.subject, ownership.find_exclusive_terms(job.subject)
    for event_ids in _split_into_batches(ownership.list_scheduled_event_ids(subject)):
        with write_transaction():
            events = event_redaction.lock_events_by_id(event_ids)
            addressed_events = [event for event in events if ownership.is_named_in_audience(subject, event)]
            for event in events:
                event.audience = event.audience and _remove_from_audience(subject, event.audience)
            event_redaction.redact_received_events(subject, terms, addressed_events)
        yield


def erase_notices(job: ErasureJob) -> BatchIterator:
    subject, terms = job.subject, ownership.find_exclusive_terms(job.subject)
    for batch in _iter_until_empty(select(Notice.id).where(Notice.recipient_id.in_(subject.recipient_ids))):
        is_in_batch = bulk.build_indexed_in(Notice.id, bulk.select_integers(batch))
        with write_transaction():
            event_ids = get_connection().scalars(select(Notice.event_id).where(is_in_batch))
            event_redaction.redact_received_events(
                subject, terms, event_redaction.lock_events_by_id(event_ids)
            )
            get_connection().execute(delete(Notice).where(is_in_batch))
            mark_rows_changed(CountedTable.NOTICES, batch)
        yield


def erase_actions(job: ErasureJob) -> BatchIterator:
    for batch in _iter_until_empty(select(Event.id).where(ownership.build_actor_condition(job.subject))):
        event_redaction.withdraw_caused_events(batch)
        with write_transaction():
            event_redaction.redact_caused_events(job.subject, event_redaction.lock_events_by_id(batch))
        yield


def erase_subscriptions(job: ErasureJob) -> BatchIterator:
    return _delete_subscriptions(Subscription.recipient_id.in_(job.subject.recipient_ids))


def _delete_subscriptions(condition: ColumnElement[bool]) -> BatchIterator:
    for batch in _iter_until_empty(select(Subscription.id).where(condition)):
        with write_transaction():
            get_connection().execute(
                delete(Subscription).where(
                    bulk.build_indexed_in(Subscription.id, bulk.select_integers(batch))
                )
            )
        yield


def erase_mentions(job: ErasureJob) -> BatchIterator:
    """Redact events that only mention the recipient, such as an alert that quotes their address."""
    subject, terms = job.subject, ownership.find_exclusive_terms(job.subject)
    for event_ids, end_id in mention_search.iter_mention_candidates(
        subject, terms, job.last_searched_event_id
    ):
        for batch in _split_into_batches(event_ids):
            with write_transaction():
                event_redaction.redact_mentions(subject, terms, event_redaction.lock_events_by_id(batch))
                save_erasure_progress(job.id, last_searched_event_id=batch[-1])
            yield
        save_erasure_progress(job.id, last_searched_event_id=end_id)
        yield


def erase_topics(job: ErasureJob) -> BatchIterator:
    """Delete the recipient's personal topics with their subscriptions, and redact the labels of others."""
    terms = ownership.find_exclusive_terms(job.subject)
    for topic in ownership.list_matching_topics(job.subject, terms):
        if topic.is_personal:
            yield from _delete_subscriptions(Subscription.topic == topic.name)
            statements: list[Executable] = [
                delete(Topic).filter_by(id=topic.id),
                delete(OptOut).filter_by(scope=OptOutScope.TOPIC, subject=topic.name),
            ]
        else:
            link = "" if contains_whole_term(terms, topic.link) else topic.link
            title = redact_terms(terms, topic.title)
            statements = [update(Topic).filter_by(id=topic.id).values(title=title, link=link)]
        with write_transaction():
            for statement in statements:
                get_connection().execute(statement)
        yield


def erase_responses(job: ErasureJob) -> BatchIterator:
    terms = ownership.find_exclusive_terms(job.subject)
    for id_column, column, row_id, text in ownership.list_quoting_responses(terms):
        statement = update(id_column.class_).where(id_column == row_id, column == text)
        with write_transaction():
            get_connection().execute(statement.values({column: redact_terms(terms, text)}))
        yield


def finish_erasure(job: ErasureJob) -> BatchIterator:
    """Remove the erased text from the search index, and then the erasure's own row."""
    redact_all_finished_events()
    last_change_id = indexing.get_last_change_id()
    while indexing.apply_changes(last_change_id):
        yield
    with write_transaction():
        acquire_identity_lock()
        addresses.erase_addresses(addresses.get_address_ids(job.subject.addresses))
        purging.request_purge()
        get_connection().execute(delete(Erasure).filter_by(id=job.id))
    yield
