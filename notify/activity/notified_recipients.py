"""The recipients who have a notice of an event. That can be every recipient, so all queries are bounded."""

from typing import Any

from sqlalchemy import Row, Select, func, select

from notify.db import bulk
from notify.db.hints import disable_integer_index
from notify.db.pagination import KeysetPage, build_page
from notify.db.transactions import get_connection
from notify.models.notices import Notice
from notify.models.recipients import Recipient

MAX_RECIPIENT_COUNT = 10_000


def count_notified_recipients(event_id: int) -> int:
    """Count the notices of `event_id`, up to `MAX_RECIPIENT_COUNT + 1`."""
    notice_query = (
        select(Notice.recipient_id).where(Notice.event_id == event_id).limit(MAX_RECIPIENT_COUNT + 1)
    )
    return get_connection().execute(select(func.count()).select_from(notice_query.subquery())).scalar_one()


def _select_notice_ids(event_id: int, key_or_email: str, cursor: int | None) -> Select[int]:
    """Look up one notice per recipient. With a join, PostgreSQL may read all notices of a new event."""
    notice_id = select(Notice.id).where(Notice.event_id == event_id, Notice.recipient_id == Recipient.id)
    is_match = (Recipient.key == key_or_email) | (Recipient.email_key == key_or_email.lower())
    return (
        select(notice_id.correlate(Recipient).scalar_subquery())
        .select_from(Recipient)
        .where(is_match, disable_integer_index(Recipient.id) > (cursor or 0))
        .correlate(None)
    )


def list_notified_recipients(
    event_id: int, key_or_email: str = "", cursor: int | None = None, limit: int = 25
) -> KeysetPage[Row[*tuple[Any, ...]]]:
    """Return a page of the notices of `event_id`, each with its recipient's `key`, `name` and `email`.

    `key_or_email`, if set, selects the recipients with that key or address.
    """
    query = select(Notice.__table__, Recipient.key, Recipient.name, Recipient.email).outerjoin(
        Recipient, Recipient.id == Notice.recipient_id
    )
    if key_or_email:
        query = query.where(
            bulk.build_indexed_in(Notice.id, _select_notice_ids(event_id, key_or_email, cursor))
        )
    else:
        query = query.where(Notice.event_id == event_id, Notice.recipient_id > (cursor or 0))
    rows = get_connection().execute(query.order_by(Notice.recipient_id).limit(limit + 1)).all()
    return build_page(list(rows), limit, cursor_attribute="recipient_id")
