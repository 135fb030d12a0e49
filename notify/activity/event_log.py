"""Searches events. One index yields the candidates, and the filters are applied one id range at a time."""

import json
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime
from ipaddress import ip_address
from itertools import chain

from sqlalchemy import ColumnElement, Text, cast, func, literal_column, or_, select, true

from notify.core.errors import NotFoundError
from notify.db import bulk, prepared
from notify.db.base import db
from notify.db.hints import disable_integer_index, disable_text_index
from notify.db.pagination import KeysetPage, build_page, contains_text
from notify.db.transactions import get_connection
from notify.message import Severity
from notify.models.events import Event
from notify.search import candidates, sources
from notify.search.candidates import CandidateBatch

SEARCH_SCAN_ROWS = 2_500
SEARCH_TIMEOUT_SECONDS = 0.04  # time limit for scanning rows that no index can exclude
MAX_ID_SKEW_ROWS = 1_000  # the maximum difference, in rows, between id order and `created_at` order
MAX_INDEX_SCANS = 25

WhereClause = ColumnElement[bool]

_SELECT_EVENTS = (
    select(Event)
    .where(bulk.build_indexed_in(Event.id, bulk.select_integers("ids")))
    .order_by(Event.id.desc())
)


@dataclass(frozen=True, slots=True)
class EventLogQuery:
    types: Collection[str] | None = None
    severities: Collection[Severity] = ()
    actor_id: str = ""
    actor: str = ""  # an actor id, or a substring of an actor name
    role: str = ""
    tenant: str = ""
    ip: str = ""  # an IP address, or a prefix of one
    text: str = ""
    text_types: Collection[str] = ()  # the types whose title contains `text`: all their events match it
    since: datetime | None = None
    before: datetime | None = None


def get_event(event_id: int) -> Event:
    if event := db.session.get(Event, event_id, populate_existing=True):
        return event
    raise NotFoundError("This event is not in the log. Its retention period may have ended.")


def get_cursor_timestamp(cursor: int) -> datetime | None:
    """Return the creation time of the event at `cursor`: the oldest time that a search has reached."""
    return get_connection().scalar(
        select(Event.created_at).where(Event.id >= cursor).order_by(Event.id).limit(1)
    )


def search_events(query: EventLogQuery, cursor: int | None = None, limit: int = 50) -> KeysetPage[Event]:
    """Return a page of the events that match `query`, newest first.

    After `SEARCH_TIMEOUT_SECONDS`, return a partial page whose `next_cursor` resumes the scan.
    """
    min_id, end_id = _get_id_range(query)
    end_id = min(end_id, cursor or end_id)
    ids, range_end = _find_matching_ids(query, min_id, end_id, limit)
    events = prepared.fetch_instances(Event, _SELECT_EVENTS, {"ids": ids[: limit + 1]})
    return build_page(events, limit, id_range_end=range_end)


def iter_event_pages(query: EventLogQuery, page_size: int = 500) -> Iterator[list[Event]]:
    page = search_events(query, None, page_size)
    yield page.items
    while page.next_cursor:
        page = search_events(query, page.next_cursor, page_size)
        yield page.items


def _find_matching_ids(
    query: EventLogQuery, min_id: int, end_id: int, limit: int
) -> tuple[list[int], int | None]:
    """Return the newest matches, until there are more than `limit`, and the id at which the search stopped.

    The newest range is always scanned, which fills the page sooner for a common text. The search index takes
    over where it covers the log, unless the index of another filter is more selective.
    """
    scans, filters = _build_index_scans(query), _build_filters(query)
    last_indexed_id = candidates.get_searchable_id_bound(sources.EVENTS, [query.text, query.actor])
    deadline, uses_search_index = time.monotonic() + SEARCH_TIMEOUT_SECONDS, False
    ids: list[int] = []
    while True:
        range_end = _find_range_end(scans, min_id, end_id, limit)
        # Use one lower bound per query: with two, SQLite scans down to the first and only filters by the
        # second.
        conditions: list[WhereClause] = [
            scan & (Event.id >= (range_end or min_id)) & (Event.id < end_id) for scan in scans
        ]
        if uses_search_index and range_end:
            batch = _find_text_candidates(query, end_id, limit)
            if (batch_end := batch.range_end or 0) <= range_end:
                conditions = [bulk.build_indexed_in(Event.id, bulk.select_integers(batch.ids))]
                range_end = batch_end if batch_end > min_id else None
            else:
                uses_search_index, last_indexed_id = False, 0
        match_query = select(Event.id).where(*filters).order_by(Event.id.desc()).limit(limit + 1)
        matches = (get_connection().scalars(match_query.where(condition)) for condition in conditions)
        ids += sorted(chain.from_iterable(matches), reverse=True)
        if range_end is None or len(ids) > limit:
            return ids, range_end
        end_id = range_end
        if not uses_search_index and end_id <= last_indexed_id:
            uses_search_index = True
        elif time.monotonic() >= deadline:
            return ids, range_end


def _find_range_end(scans: list[WhereClause], min_id: int, end_id: int, limit: int) -> int | None:
    """Return the id down to which `scans` have about `SEARCH_SCAN_ROWS` rows, or None if fewer remain."""
    id_query = select(Event.id).where(Event.id < end_id, Event.id >= min_id).order_by(Event.id.desc())
    range_ends = (
        get_connection().scalar(
            id_query.where(scan).offset(max(SEARCH_SCAN_ROWS // len(scans), limit)).limit(1)
        )
        for scan in scans
    )
    return max(filter(None, range_ends), default=None)


def _find_text_candidates(query: EventLogQuery, end_id: int, limit: int) -> CandidateBatch:
    """Return the newest events below `end_id` that can match `query.text` and `query.actor`."""
    terms = [query.text, query.actor]
    batch = candidates.find_candidates(sources.EVENTS, terms, end_id, SEARCH_SCAN_ROWS)
    for key in query.text_types:
        type_query = select(Event.id).where(
            Event.type_key == key, Event.id < end_id, Event.id >= (batch.range_end or 0)
        )
        type_limit = max(SEARCH_SCAN_ROWS // len(query.text_types), limit + 1)
        batch = candidates.merge_batches(
            [batch, candidates.fetch_batch(type_query.order_by(Event.id.desc()), type_limit)]
        )
    return batch


def _get_id_range(query: EventLogQuery) -> tuple[int, int]:
    """Return the half-open range of ids that covers `query.since` to `query.before`.

    Ids increase with time, so a date filter costs one index lookup regardless of its age.
    """
    boundary_query = select(Event.id).limit(MAX_ID_SKEW_ROWS)
    latest_query = boundary_query.order_by(Event.id.desc()).limit(1)
    if query.before:
        latest_query = boundary_query.where(Event.created_at < query.before).order_by(Event.created_at.desc())
    end_id = (get_connection().scalar(select(func.max(latest_query.subquery().c.id))) or 0) + 1
    if not query.since:
        return 0, end_id
    earliest_query = boundary_query.where(Event.created_at >= query.since).order_by(Event.created_at)
    return get_connection().scalar(select(func.min(earliest_query.subquery().c.id))) or end_id, end_id


def _build_index_scans(query: EventLogQuery) -> list[WhereClause]:
    """Return conditions that each have an index ordered by id, and whose union contains every match."""
    if query.actor_id:
        return [Event.actor_id == query.actor_id]
    if query.tenant:
        return [Event.tenant == query.tenant]
    if query.severities and Severity.INFO not in query.severities:
        index_predicate = Event.severity != literal_column("'info'")
        return [index_predicate & (Event.severity == severity) for severity in set(query.severities)]
    if query.types is not None and len(query.types) <= MAX_INDEX_SCANS:
        return [Event.type_key == key for key in set(query.types)]
    return [true()]


def _build_filters(query: EventLogQuery) -> list[WhereClause]:
    # Other indexes are disabled, so that the planner keeps to the index of the scan.
    created_at = disable_integer_index(Event.created_at)
    filters: list[WhereClause] = []
    if query.types is not None:
        filters.append(disable_text_index(Event.type_key).in_(bulk.select_strings(list(query.types))))
    if query.severities:
        severity_text = disable_text_index(cast(Event.severity, Text))
        filters.append(severity_text.in_([severity.value for severity in query.severities]))
    if query.since:
        filters.append(created_at >= query.since)
    if query.before:
        filters.append(created_at < query.before)
    if query.actor_id:
        filters.append(disable_text_index(Event.actor_id) == query.actor_id)
    if query.actor:
        filters.append(
            (disable_text_index(Event.actor_id) == query.actor) | contains_text(query.actor, Event.actor_name)
        )
    if query.tenant:
        filters.append(disable_text_index(Event.tenant) == query.tenant)
    if query.role:
        filters.append(contains_text(query.role, Event.actor_role))
    if query.ip:
        filters.append(_build_ip_filter(query.ip))
    if query.text:
        filters.append(_build_text_filter(query))
    return filters


def _build_text_filter(query: EventLogQuery) -> WhereClause:
    data_text, escaped_text = cast(Event.data, Text), json.dumps(query.text, ensure_ascii=False)[1:-1]
    has_text = contains_text(query.text, Event.title, Event.message, Event.item_id, data_text)
    if escaped_text != query.text:  # JSON escapes the quotes and backslashes in a value
        has_text |= contains_text(escaped_text, data_text)
    return or_(
        disable_text_index(Event.type_key).in_(query.text_types),
        ~Event.sensitive & (has_text | contains_text(query.text, Event.idempotency_key)),
        disable_text_index(Event.idempotency_key)
        == query.text,  # a sensitive event's key can contain its token
    )


def _build_ip_filter(text: str) -> WhereClause:
    try:
        return Event.actor_ip == str(ip_address(text))
    except ValueError:
        return Event.actor_ip.startswith(text.lower(), autoescape=True)
