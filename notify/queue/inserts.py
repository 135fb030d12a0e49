"""Inserts deliveries, which start as PENDING or SKIPPED."""

from collections.abc import Sequence
from datetime import datetime
from itertools import islice
from typing import Any, NamedTuple

from sqlalchemy import Insert, bindparam, select, true

from notify.db import bulk, prepared
from notify.db.base import NO_ID
from notify.db.transactions import get_connection
from notify.models.deliveries import Delivery, DeliveryMedium, DeliveryPriority, DeliveryStatus
from notify.models.reasons import DeliveryReason

# Plain tuples, for the speed of fan-out. A row can omit the last two columns.
NewDeliveryRow = tuple[Any, ...]
_ROW_COLUMNS = {
    "event_id": int,
    "recipient_id": int,
    "destination_id": int,
    "subscription_id": int,
    "address_id": int,
    "other_routes": dict,
    "device_id": int,
}


def has_conflict(rows: Sequence[NewDeliveryRow]) -> bool:
    """Return whether two of `rows` have the same event, and the same addressee or address."""
    address_keys = [(row[0], row[4]) for row in rows if row[4] is not None]
    return len({row[:3] for row in rows}) < len(rows) or len(set(address_keys)) < len(address_keys)


class DeliveryAttributes(NamedTuple):
    """The values that all rows of one INSERT share."""

    type_key: str
    medium: DeliveryMedium
    rule_id: int | None
    priority: DeliveryPriority
    due_at: datetime
    reason: DeliveryReason | None = None
    is_skipped: bool = False
    bundle_key: str | None = None
    deferred_from: datetime | None = None


@prepared.cache_statement
def _build_insert(can_conflict: bool, row_length: int, *shared_columns: str) -> Insert:
    rows = bulk.build_rows_subquery("rows", **dict(islice(_ROW_COLUMNS.items(), row_length)))
    parameters = [bindparam(name, type_=Delivery.__table__.c[name].type) for name in shared_columns]
    source = select(rows, *parameters).where(true())
    statement = bulk.build_upsert(Delivery).from_select([*rows.c.keys(), *shared_columns], source)
    return statement.on_conflict_do_nothing() if can_conflict else statement


def insert_delivery_rows(
    rows: list[NewDeliveryRow], attributes: DeliveryAttributes, now: datetime, *, can_conflict: bool = True
) -> list[int]:
    """Insert `rows`, which have equal lengths, ignoring those whose unique key exists.

    A row whose address another delivery of its event holds is skipped as DUPLICATE_ADDRESS. Return the ids of
    such rows, which the caller must replan. Ruling that out (`can_conflict`) saves a quarter of the time.
    """
    values: dict[str, Any] = {
        "type_key": attributes.type_key,
        "medium": attributes.medium,
        "rule_id": attributes.rule_id,
        "created_at": now,
        "priority": attributes.priority.value,
        "due_at": attributes.due_at,
        "deferred_from": attributes.deferred_from,
        "bundle_key": attributes.bundle_key,
        "status": DeliveryStatus.PENDING,
        "reason": attributes.reason,
    }
    skipped_values = values | {"status": DeliveryStatus.SKIPPED, "finished_at": now, "covered_by_id": NO_ID}
    if attributes.is_skipped:
        values = skipped_values
    statement = _build_insert(can_conflict, len(rows[0]), *values)
    if prepared.execute_statement(statement, values | {"rows": rows}) == len(rows):
        return []
    statement = _build_insert(True, len(rows[0]), *skipped_values).returning(Delivery.id)
    params = skipped_values | {"reason": DeliveryReason.DUPLICATE_ADDRESS, "rows": rows}
    return list(get_connection().scalars(statement, params))
