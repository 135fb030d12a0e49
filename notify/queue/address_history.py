"""The recent deliveries to an address, which the runaway guard counts."""

from collections import defaultdict
from datetime import timedelta
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Executable,
    Select,
    bindparam,
    case,
    exists,
    false,
    func,
    select,
    tuple_,
    type_coerce,
)
from sqlalchemy.orm import aliased

from notify.db import bulk, hints, prepared
from notify.models.deliveries import Delivery, DeliveryStatus
from notify.models.events import Event
from notify.models.reasons import DeliveryReason
from notify.models.recipients import Recipient
from notify.queue import holds
from notify.queue.predicates import HAS_NO_DESTINATION, UNINDEXED_STATUS

WINDOW_MICROSECONDS = timedelta(hours=1) // timedelta(microseconds=1)
_MESSAGE_COLUMNS = (Delivery.id, Delivery.bundle_id, Delivery.type_key)
_CREATED_AT = type_coerce(Delivery.created_at, BigInteger)


class CountedMessage(NamedTuple):
    """A delivery, or the first member of a bundle."""

    id: int
    bundle_id: int | None
    type_key: str
    created_at: int  # microseconds since the epoch
    content_hash: int | None


_EARLIER = aliased(Delivery)


def _select_earlier_id(recipient_id: Any, before_id: Any) -> Select[Any]:
    """Select the id of the recipient's last delivery below `before_id`, or 0 if the row is another's.

    The scan has no lower bound: with one, PostgreSQL may sort instead, in a plan made for a small table.
    """
    earlier_id = case((_EARLIER.recipient_id == recipient_id, _EARLIER.id), else_=0)
    is_earlier = tuple_(_EARLIER.recipient_id, _EARLIER.id) < tuple_(recipient_id, before_id)
    query = select(earlier_id).where(is_earlier).order_by(_EARLIER.recipient_id.desc(), _EARLIER.id.desc())
    return query.limit(1).correlate_except(_EARLIER)


def _is_in_window(id_query: Select[Any]) -> ColumnElement[bool]:
    """Test whether the delivery that `id_query` selects is less than a window older than the outer one."""
    other = aliased(Delivery)
    query = select(type_coerce(other.created_at, BigInteger)).where(other.id == id_query.scalar_subquery())
    return query.scalar_subquery() > _CREATED_AT - WINDOW_MICROSECONDS


@cache
def _build_suspect_query() -> Executable:
    """Select those of `ids` that could exceed a limit. It reads only a few index entries for each."""
    earlier_id = _select_earlier_id(Delivery.recipient_id, Delivery.id)
    # A subquery hides the value from PostgreSQL, which then never prefers a sort to the index order.
    offset = select(bindparam("offset", type_=BigInteger)).scalar_subquery()
    holder = aliased(Recipient)
    # Most recipients have no other delivery in the window, which the first index entry shows.
    is_busy = case((_is_in_window(earlier_id), _is_in_window(earlier_id.offset(offset))), else_=false())
    # Subqueries, not a join: PostgreSQL would keep a hash join that it planned for few recipients.
    is_recipient = Recipient.id == Delivery.recipient_id
    has_other_holder = exists().where(holder.email_key == Recipient.email_key, holder.id != Recipient.id)
    is_shared = (
        select(has_other_holder.correlate(Recipient))
        .select_from(Recipient)
        .where(is_recipient)
        .scalar_subquery()
    )
    address = select(Recipient.email_key).where(is_recipient).scalar_subquery()
    return select(Delivery.id, address, _CREATED_AT).where(
        bulk.build_indexed_in(Delivery.id, bulk.select_integers("ids")),
        hints.disable_indexes(~Delivery.is_released & (is_busy | is_shared)),
    )


@cache
def _build_history_query() -> Executable:
    """Select the counted deliveries of each `(address, since, last_id)` in `windows`, in id order."""
    windows = bulk.build_rows_subquery("windows", address=str, since=int, last_id=int)
    id_query = _select_earlier_id(Recipient.id, windows.c.last_id)
    is_before_window = (_EARLIER.recipient_id != Recipient.id) | (
        type_coerce(_EARLIER.created_at, BigInteger) <= windows.c.since
    )
    start_id = func.coalesce(id_query.where(is_before_window).scalar_subquery(), 0)
    content_hash = select(Event.content_hash).where(Event.id == Delivery.event_id).scalar_subquery()
    # Implied by the joins, but they keep PostgreSQL on the indexes whatever join it plans.
    is_holder = bulk.build_indexed_in(Recipient.email_key, bulk.select_strings("addresses"))
    holder_ids = select(Recipient.id).where(is_holder).correlate(None)
    is_counted = (
        HAS_NO_DESTINATION
        & (UNINDEXED_STATUS != DeliveryStatus.SKIPPED)
        & Delivery.bundle_key.is_(None)
        & Delivery.reason.is_distinct_from(DeliveryReason.HELD)
    )
    # Materialised, because PostgreSQL would otherwise compute `start_id` again for each delivery.
    ranges = (
        select(windows.c.address, windows.c.last_id, Recipient.id, start_id.label("start_id"))
        .select_from(windows)
        .join(Recipient, Recipient.email_key == windows.c.address)
        .where(is_holder)
        .cte("ranges")
        .prefix_with("MATERIALIZED")
    )
    return (
        select(ranges.c.address, *_MESSAGE_COLUMNS, _CREATED_AT, content_hash)
        .select_from(ranges)
        .join(Delivery, (Delivery.recipient_id == ranges.c.id) & (Delivery.id > ranges.c.start_id))
        .where(bulk.build_indexed_in(Delivery.recipient_id, holder_ids))
        .where(hints.disable_indexes(is_counted & (Delivery.id <= ranges.c.last_id)))
        .order_by(hints.disable_integer_index(Delivery.id))
    )


def list_suspects(delivery_ids: list[int], limit: int) -> dict[str, dict[int, int]]:
    """Return the creation times, by address and id, of those of `delivery_ids` that could exceed `limit`."""
    suspects_by_address: dict[str, dict[int, int]] = defaultdict(dict)
    params = {"ids": delivery_ids, "offset": limit - 1}
    for delivery_id, address, created_at in prepared.fetch_rows(_build_suspect_query(), params):
        suspects_by_address[address][delivery_id] = created_at
    return suspects_by_address


def load_histories(suspects_by_address: dict[str, dict[int, int]]) -> dict[str, list[CountedMessage]]:
    """Return each address's messages, from an hour before its first suspect up to its last."""
    windows = [
        (address, min(suspects.values()) - WINDOW_MICROSECONDS, max(suspects))
        for address, suspects in suspects_by_address.items()
    ]
    history_by_address: dict[str, list[CountedMessage]] = defaultdict(list)
    params = {"windows": windows, "addresses": list(suspects_by_address)}
    for address, *values in prepared.fetch_rows(_build_history_query(), params):
        history_by_address[address].append(CountedMessage(*values))
    return history_by_address


def hold_later_deliveries(
    address: str, message: CountedMessage, created_before: int, content_hash: int | None
) -> None:
    """Hold the deliveries to `address` after `message` with its type, and with `content_hash` if given."""
    is_similar = HAS_NO_DESTINATION & (Delivery.type_key == message.type_key) & (created_before > _CREATED_AT)
    if content_hash is not None:
        is_similar &= exists().where(Event.id == Delivery.event_id, Event.content_hash == content_hash)
    holds.hold_unclaimed_deliveries(
        Delivery.recipient_id.in_(select(Recipient.id).filter_by(email_key=address))
        & hints.disable_indexes(is_similar & (Delivery.id > message.id))
    )
