"""Searches deliveries for text: the condition, and the indexed lookup of the deliveries that can meet it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Row, Text, cast, literal, or_, select

from notify.catalog import type_search
from notify.db import bulk
from notify.db.hints import disable_integer_index, disable_text_index
from notify.db.pagination import contains_text
from notify.db.transactions import get_connection
from notify.models.deliveries import Delivery, DeliveryStatus
from notify.models.events import Event
from notify.models.reasons import DeliveryReason
from notify.models.recipients import Recipient
from notify.queue.predicates import HAS_REASON
from notify.recipients.search import normalize_search_text
from notify.reporting.delivery_scans import IndexScan, select_newest_ids
from notify.search import candidates, sources
from notify.search.candidates import CandidateBatch, fetch_batch, merge_batches

# A more common text is found by a scan. The second is lower because a recipient has many deliveries.
MAX_CANDIDATE_EVENTS = 10_000
MAX_CANDIDATE_RECIPIENTS = 2_000
ERROR_SCAN_ROWS = 10_000
ATTEMPT_LOG_TEXT = cast(Delivery.attempt_log, Text)

_SELECT_EVENTS = select(Event.id, Event.first_delivery_id, Event.last_delivery_id)
_MESSAGE_ID = re.compile(r"<?[^\s@]+@[^\s@]+")
# The deliveries whose outcome a server's error can explain.
_ERROR_SCANS = (
    IndexScan(Delivery.status, DeliveryStatus.FAILED),
    *(
        IndexScan(Delivery.reason, reason, HAS_REASON)
        for reason in (DeliveryReason.RETRYING, DeliveryReason.CANCELLED, DeliveryReason.EXPIRED)
    ),
)


@dataclass(frozen=True, slots=True)
class IndexedMatches:
    """The events, recipients and types whose deliveries can match."""

    events: Sequence[Row[*tuple[Any, ...]]]  # a large one has the id range of its deliveries
    recipient_ids: Sequence[int] = ()
    type_keys: Sequence[str] = ()
    error_text: str = ""  # if set, the deliveries whose error contains it match too


def _is_message_id(text: str) -> bool:
    """Return whether `text` can be a Message-ID or an address, which any delivery's attempts can contain."""
    return bool(_MESSAGE_ID.fullmatch(text))


def _build_title_condition(text: str) -> ColumnElement[bool]:
    return ~Event.sensitive & contains_text(text, Event.title)


def _build_recipient_condition(text: str) -> ColumnElement[bool]:
    return contains_text(text, Recipient.email, Recipient.name)


def build_text_condition(text: str) -> ColumnElement[bool]:
    title_matches = select(_build_title_condition(text)).where(Event.id == Delivery.event_id)
    recipient_matches = select(_build_recipient_condition(text)).where(Recipient.id == Delivery.recipient_id)
    has_searched_attempts = or_(literal(_is_message_id(text)), *(scan.condition for scan in _ERROR_SCANS))
    return or_(
        disable_text_index(Delivery.type_key).in_(type_search.list_keys_by_title(text)),
        title_matches.correlate(Delivery).scalar_subquery(),
        recipient_matches.correlate(Delivery).scalar_subquery(),
        has_searched_attempts & contains_text(text, ATTEMPT_LOG_TEXT),
    )


def find_text_matches(text: str) -> IndexedMatches | None:
    """Look `text` up in the search index. Return None if only a scan of the deliveries can find it."""
    candidate_recipient_ids = candidates.find_all_candidates(
        sources.RECIPIENTS, [normalize_search_text(text)], MAX_CANDIDATE_RECIPIENTS
    )
    if candidate_recipient_ids is None:
        return None
    candidate_event_ids = candidates.find_all_candidates(sources.EVENTS, [text], MAX_CANDIDATE_EVENTS)
    if candidate_event_ids is None:
        return None
    event_query = _SELECT_EVENTS.where(
        bulk.build_indexed_in(Event.id, bulk.select_integers(candidate_event_ids)),
        _build_title_condition(text),
    )
    recipient_query = select(Recipient.id).where(
        bulk.build_indexed_in(Recipient.id, bulk.select_integers(candidate_recipient_ids)),
        _build_recipient_condition(text),
    )
    events = get_connection().execute(event_query).all() if candidate_event_ids else []
    recipient_ids = list(get_connection().scalars(recipient_query).all()) if candidate_recipient_ids else []
    if _is_message_id(text) and not events and not recipient_ids:
        return None
    return IndexedMatches(events, recipient_ids, type_search.list_keys_by_title(text), text)


def find_tenant_matches(tenant: str) -> IndexedMatches | None:
    """Look the events of `tenant` up. Return None if it has too many."""
    query = _SELECT_EVENTS.where(Event.tenant == tenant).limit(MAX_CANDIDATE_EVENTS + 1)
    events = get_connection().execute(query).all()
    return IndexedMatches(events) if len(events) <= MAX_CANDIDATE_EVENTS else None


def find_candidate_deliveries(
    matches: IndexedMatches, min_id: int, max_id: int, limit: int
) -> CandidateBatch:
    """Return the newest deliveries from `min_id` to `max_id` that can match. Each lookup has `limit`."""
    unindexed_id = disable_integer_index(Delivery.id)
    sorted_query = (
        select(unindexed_id).where(unindexed_id.between(min_id, max_id)).order_by(unindexed_id.desc())
    )
    queries = [
        sorted_query.where(bulk.build_indexed_in(column, bulk.select_integers(ids)))
        for column, ids in (
            (Delivery.event_id, [event.id for event in matches.events if not event.first_delivery_id]),
            (Delivery.recipient_id, list(matches.recipient_ids)),
        )
        if ids
    ]
    batch = merge_batches([fetch_batch(query, limit) for query in queries])
    for key in matches.type_keys:
        query = IndexScan(Delivery.type_key, key).select_ids(batch.range_end or min_id, max_id)
        batch = merge_batches([batch, fetch_batch(query, limit)])
    large_events = (event for event in matches.events if event.first_delivery_id)
    for event in sorted(large_events, key=lambda event: -event.last_delivery_id):
        first_id = max(event.first_delivery_id, batch.range_end or min_id)
        if first_id <= (last_id := min(event.last_delivery_id, max_id)):
            query = select_newest_ids(first_id, last_id).where(
                disable_integer_index(Delivery.event_id) == event.id
            )
            batch = merge_batches([batch, fetch_batch(query, limit)])
    error_batches = (
        _scan_errors(scan, matches.error_text, batch.range_end or min_id, max_id)
        for scan in _ERROR_SCANS
        if matches.error_text
    )
    return merge_batches([batch, *error_batches])


def _scan_errors(scan: IndexScan, text: str, min_id: int, max_id: int) -> CandidateBatch:
    """Search up to `ERROR_SCAN_ROWS` attempt logs. They change while sending, so they are not indexed."""
    range_end = get_connection().scalar(scan.select_ids(min_id, max_id).offset(ERROR_SCAN_ROWS - 1).limit(1))
    query = scan.select_ids(range_end or min_id, max_id).where(contains_text(text, ATTEMPT_LOG_TEXT))
    return CandidateBatch(list(get_connection().scalars(query)), range_end)
