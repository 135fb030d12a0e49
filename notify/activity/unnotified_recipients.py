"""The recipients that an event names but has no notice for, and the details that it ignored."""

from bisect import bisect_right
from typing import Any

from sqlalchemy import Row, func, select

from notify.db import bulk
from notify.db.pagination import KeysetPage, build_page
from notify.db.transactions import get_connection
from notify.models.event_problems import EventProblem
from notify.models.events import Event
from notify.models.recipients import Recipient

PAGE_SIZE = 25

RowPage = KeysetPage[Row[*tuple[Any, ...]]]

_RECIPIENT_COLUMNS = (
    func.coalesce(Recipient.merged_into_id, Recipient.id).label("recipient_id"),
    Recipient.key,
    Recipient.name,
    Recipient.email,
)


def list_problems(
    event_id: int, cursor: int | None = None, limit: int = PAGE_SIZE, *, rejections: bool
) -> RowPage:
    """Return a page of the rejected recipients of `event_id`, or of its warnings."""
    query = (
        select(
            EventProblem.id, EventProblem.label, EventProblem.field, EventProblem.message, *_RECIPIENT_COLUMNS
        )
        .outerjoin(Recipient, Recipient.id == EventProblem.recipient_id)
        .where(
            EventProblem.event_id == event_id,
            EventProblem.id > (cursor or 0),
            EventProblem.field.is_(None) if rejections else EventProblem.field.is_not(None),
        )
    )
    rows = get_connection().execute(query.order_by(EventProblem.id).limit(limit + 1)).all()
    return build_page(list(rows), limit)


def list_scheduled_recipients(event: Event, cursor: int | None = None, limit: int = PAGE_SIZE) -> RowPage:
    """Return a page of the recipients that `event` names and whose fan-out has not started."""
    named_ids = sorted(set((event.audience or {}).get("named", ())))
    start = bisect_right(named_ids, cursor or 0)
    page_ids = named_ids[start : start + limit]
    if not page_ids:
        return KeysetPage([])
    query = select(*_RECIPIENT_COLUMNS).where(
        bulk.build_indexed_in(Recipient.id, bulk.select_integers(page_ids))
    )
    rows = get_connection().execute(query.order_by(Recipient.id)).all()
    return KeysetPage(list(rows), page_ids[-1] if page_ids[-1] != named_ids[-1] else None)
