"""Lists each notice group as one inbox row, its head: the newest member, with the others' count and sum."""

import json
from collections import defaultdict
from collections.abc import Iterable
from decimal import Context, Decimal
from typing import NamedTuple

from sqlalchemy import ColumnElement, Subquery, and_, bindparam, func, select, update

from notify.core import limits
from notify.db import bulk, prepared
from notify.db.transactions import acquire_advisory_lock, get_connection
from notify.models.events import Event
from notify.models.notices import Notice

_EXACT_DECIMAL_CONTEXT = Context(prec=3 * limits.MAX_AMOUNT_DIGITS)


class GroupTotal(NamedTuple):
    member_count: int = 0
    amount: str | None = None  # decimal text; None if no member has an amount

    def add_members(self, amount: str | None, count: int = 1) -> "GroupTotal":
        if amount is None or not count:
            return GroupTotal(self.member_count + count, self.amount)
        total = _EXACT_DECIMAL_CONTEXT.fma(Decimal(amount), count, Decimal(self.amount or 0))
        return GroupTotal(self.member_count + count, f"{total:f}")


def build_group_key(event: Event) -> str | None:
    """Return the group key of `event`, or None. A group never mixes currencies or tenants."""
    if event.group_key is None:
        return None
    tenant_parts = [event.tenant] if event.tenant else []
    return json.dumps([event.type_key, event.currency, event.group_key, *tenant_parts], ensure_ascii=False)


def lock_group(group_key: str) -> None:
    """Serialise changes to the group. Concurrent changes could otherwise each leave a head listed.

    The lock order is: event rows, groups in the order of their keys, notice rows.
    """
    lock_groups([group_key])


def lock_groups(group_keys: Iterable[str | None], *, shared: bool = False) -> None:
    """Lock the groups in order. `shared` is for a change to one recipient's notices that keeps the head."""
    acquire_advisory_lock(*(f"group:{key}" for key in sorted(set(filter(None, group_keys)))), shared=shared)


_UNLIST_UNREAD_HEADS = (
    update(Notice)
    .where(
        Notice.recipient_id.in_(bulk.select_integers("recipient_ids")), Notice.group_key == bindparam("group")
    )
    .where(Notice.read_through == 0, Notice.listed, Notice.event_id != bindparam("event"))
    .values(listed=False)
    .returning(Notice.recipient_id, Notice.event_id, Notice.others_count, Notice.others_amount)
)
_SELECT_AMOUNTS = select(Event.id, Event.amount).where(
    bulk.build_indexed_in(Event.id, bulk.select_integers("events"))
)
_HEAD_ROWS = bulk.build_rows_subquery("heads", event_id=int, recipient_id=int, members=int, amount=str)
_LIST_HEADS = (
    update(Notice)
    .where(Notice.event_id == _HEAD_ROWS.c.event_id, Notice.recipient_id == _HEAD_ROWS.c.recipient_id)
    .values(listed=True, others_count=_HEAD_ROWS.c.members, others_amount=_HEAD_ROWS.c.amount)
)


def replace_group_heads(event_id: int, group_key: str, recipient_ids: list[int]) -> None:
    """Make the new notices of `event_id` the heads of the unread groups of `recipient_ids`."""
    params = {"recipient_ids": recipient_ids, "group": group_key, "event": event_id}
    if previous_heads := prepared.fetch_rows(_UNLIST_UNREAD_HEADS, params):
        amounts = dict(
            prepared.fetch_rows(_SELECT_AMOUNTS, {"events": list({row[1] for row in previous_heads})})
        )
        heads = [
            (
                event_id,
                recipient_id,
                *GroupTotal(member_count, amount).add_members(amounts.get(previous_event_id)),
            )
            for recipient_id, previous_event_id, member_count, amount in previous_heads
        ]
        prepared.execute_statement(_LIST_HEADS, {"heads": heads})


def build_visibility_condition(notice: type[Notice] = Notice) -> ColumnElement[bool]:
    return ~notice.hidden & ~notice.withdrawn & notice.dismissed_at.is_(None)


def recompute_groups(group_key: str, group_rows: Subquery) -> None:
    """Recompute the head and totals of each (`recipient_id`, `read_through`) row in `group_rows`."""
    lock_group(group_key)
    member_conditions = (
        Notice.recipient_id == group_rows.c.recipient_id,
        Notice.group_key == group_key,
        Notice.read_through == group_rows.c.read_through,
    )
    get_connection().execute(update(Notice).where(*member_conditions, Notice.listed).values(listed=False))
    counts_by_amount = (
        select(
            group_rows.c.recipient_id,
            group_rows.c.read_through,
            Event.amount,
            func.count(),
            func.max(Notice.id),
        )
        .select_from(group_rows)
        .join(Notice, and_(*member_conditions))
        .join(Event, Event.id == Notice.event_id)
        .where(build_visibility_condition())
        .group_by(group_rows.c.recipient_id, group_rows.c.read_through, Event.amount)
        .order_by(func.max(Notice.id).desc())
    )
    head_ids: dict[tuple[int, int], int] = {}
    totals_by_head: dict[int, GroupTotal] = defaultdict(GroupTotal)
    for recipient_id, read_through, amount, count, last_id in get_connection().execute(counts_by_amount):
        head_id = head_ids.setdefault((recipient_id, read_through), last_id)
        totals_by_head[head_id] = totals_by_head[head_id].add_members(amount, count - (head_id == last_id))
    heads = bulk.build_rows_subquery(
        [(head_id, *total) for head_id, total in totals_by_head.items()], id=int, members=int, amount=str
    )
    get_connection().execute(
        update(Notice)
        .where(Notice.id == heads.c.id)
        .values(listed=True, others_count=heads.c.members, others_amount=heads.c.amount)
    )


def recompute_listed_notices(events: Iterable[Event], *conditions: ColumnElement[bool]) -> None:
    """Recompute `listed` after the notices of `events` that match `conditions` are withdrawn or restored."""
    ungrouped_ids = []
    for event in events:
        if group_key := build_group_key(event):
            rows = select(Notice.recipient_id, Notice.read_through).where(Notice.event_id == event.id)
            recompute_groups(group_key, rows.where(*conditions).subquery())
        else:
            ungrouped_ids.append(event.id)
    if ungrouped_ids:
        statement = update(Notice).where(Notice.event_id.in_(ungrouped_ids), *conditions)
        get_connection().execute(statement.values(listed=build_visibility_condition()))
