"""Inserts notices and deliveries, with one statement for all rows that differ only in event and addressee."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import chain
from operator import attrgetter

from sqlalchemy import Executable, bindparam, func, select, true, update

from notify.db import bulk, hints, prepared
from notify.db.base import NO_ID
from notify.inbox import groups, reassignment
from notify.models.deliveries import Delivery, DeliveryMedium, DeliveryPriority
from notify.models.events import Event
from notify.models.notices import Notice
from notify.models.reasons import DeliveryReason
from notify.queue.inserts import DeliveryAttributes, NewDeliveryRow, has_conflict, insert_delivery_rows
from notify.queue.rows import StoredRoute
from notify.routing import replanning
from notify.routing.planner import EventRoute, PlannedDelivery, RecipientPlan

# Without the hint, the planner would scan the primary key for the minimum.
_FIRST_DELIVERY_ID = (
    select(func.min(hints.disable_integer_index(Delivery.id)))
    .where(Delivery.event_id == bindparam("event"))
    .scalar_subquery()
)
_UPDATE_DELIVERY_ID_RANGE = (
    update(Event)
    .where(Event.id == bindparam("event"))
    .values(
        first_delivery_id=func.coalesce(Event.first_delivery_id, _FIRST_DELIVERY_ID),
        last_delivery_id=select(func.max(Delivery.id)).scalar_subquery(),
    )
)


@dataclass(slots=True)
class InsertBatch:
    """The recipients of one event that share a plan. A destination's batch has the one recipient `NO_ID`."""

    event: Event
    plan: RecipientPlan
    priority: DeliveryPriority
    recipient_ids: list[int]
    subscription_ids: Mapping[str, Mapping[int, int]]  # by topic and recipient id
    address_ids: Mapping[int, int | None]  # by recipient id
    destination_id: int = NO_ID
    medium: DeliveryMedium = DeliveryMedium.EMAIL

    def build_stored_routes(self, recipient_id: int, routes: Iterable[EventRoute]) -> list[StoredRoute]:
        return [
            StoredRoute(
                self.subscription_ids[route.topic][recipient_id] if route.topic else None,
                route.rule_id,
                self.event.type_key,
            )
            for route in routes
        ]


@prepared.cache_statement
def _build_notice_insert(can_conflict: bool, *shared_columns: str) -> Executable:
    rows = bulk.build_rows_subquery("rows", event_id=int, recipient_id=int)
    parameters = [bindparam(name, type_=Notice.__table__.c[name].type) for name in shared_columns]
    source = select(rows, *parameters).where(true())
    statement = bulk.build_upsert(Notice).from_select([*rows.c.keys(), *shared_columns], source)
    if not can_conflict:
        return statement
    return statement.on_conflict_do_nothing().returning(Notice.event_id, Notice.recipient_id)


def insert_notices(batches: Sequence[InsertBatch], now: datetime, *, are_events_new: bool) -> None:
    """Insert the notices of `batches`, and remove from `recipient_ids` those who already had one.

    Their deliveries gain the routes of the batch. `are_events_new` skips that check, a quarter of the cost.
    """
    statements = _plan_notice_statements(batches)
    groups.lock_groups(group_key for group_key, _ in statements)
    for group_key, similar_batches in statements:
        _insert_notice_rows(similar_batches, group_key, now, are_events_new)
        if group_key and (batch := similar_batches[0]).recipient_ids:
            groups.replace_group_heads(batch.event.id, group_key, batch.recipient_ids)


def _plan_notice_statements(batches: Sequence[InsertBatch]) -> list[tuple[str | None, list[InsertBatch]]]:
    """Return the group key and the batches of each INSERT, so that every inbox gets its events in id order.

    A batch with a group key has a statement of its own, as it replaces the group's previous head.
    """
    statements: list[tuple[str | None, list[InsertBatch]]] = []
    indexes_by_values: dict[tuple[int | None, bool], int] = {}
    last_indexes_by_recipient: dict[int, int] = {}
    for batch in sorted(batches, key=attrgetter("event.id")):
        values = batch.plan.route.rule_id, batch.plan.is_onsite
        onsite_ids = batch.recipient_ids if batch.plan.is_onsite else ()
        group_key = groups.build_group_key(batch.event) if batch.plan.is_onsite else None
        index = None if group_key else indexes_by_values.get(values)
        if index is None or (
            index < len(statements) - 1
            and any(last_indexes_by_recipient.get(row_id, 0) > index for row_id in onsite_ids)
        ):
            index = len(statements)
            statements.append((group_key, []))
            if not group_key:
                indexes_by_values[values] = index
        statements[index][1].append(batch)
        if index:  # no statement precedes the first
            last_indexes_by_recipient.update(dict.fromkeys(onsite_ids, index))
    return statements


def _insert_notice_rows(
    batches: list[InsertBatch], group_key: str | None, now: datetime, are_events_new: bool
) -> None:
    plan = batches[0].plan
    values = {
        "rule_id": plan.route.rule_id,
        "created_at": now,
        "hidden": not plan.is_onsite,
        "listed": plan.is_onsite,
        "group_key": group_key,
    }
    pairs = sorted(
        (event_id, recipient_id)
        for batch in batches
        for event_id in [batch.event.id]
        for recipient_id in batch.recipient_ids
    )
    statement = _build_notice_insert(not are_events_new, *values)
    if are_events_new:
        prepared.execute_statement(statement, values | {"rows": pairs})
        return
    inserted = prepared.fetch_rows(statement, values | {"rows": pairs})
    if len(inserted) < len(pairs):
        inserted_pairs = set(map(tuple, inserted))
        # A merged guest's hidden notice must not keep the event out of the user's own inbox.
        conflicts = [pair for pair in pairs if pair not in inserted_pairs and plan.is_onsite]
        if replaced_pairs := conflicts and reassignment.delete_guest_notices(conflicts):
            prepared.fetch_rows(statement, values | {"rows": replaced_pairs})
        notified_pairs = inserted_pairs.union(replaced_pairs)
        for batch in batches:
            routes = (batch.plan.route, *batch.plan.other_routes)
            replanning.add_routes(
                batch.event.id,
                {
                    recipient_id: batch.build_stored_routes(recipient_id, routes)
                    for recipient_id in batch.recipient_ids
                    if (batch.event.id, recipient_id) not in inserted_pairs
                },
            )
            batch.recipient_ids = [
                recipient_id
                for recipient_id in batch.recipient_ids
                if (batch.event.id, recipient_id) in notified_pairs
            ]


def insert_deliveries(
    batches: Sequence[InsertBatch], now: datetime, *, are_events_new: bool
) -> list[InsertBatch]:
    """Insert the deliveries of `batches`. Return the batches, with covered recipients in separate ones."""
    rows_by_attributes: dict[tuple[DeliveryAttributes, bool], list[NewDeliveryRow]] = defaultdict(list)
    for batch in batches:
        if (planned := batch.plan.delivery) and batch.recipient_ids:
            attributes = DeliveryAttributes(
                batch.event.type_key, batch.medium, batch.plan.route.rule_id, batch.priority, *planned
            )
            rows_by_attributes[attributes, bool(batch.plan.other_routes)] += _build_delivery_rows(batch)
    can_conflict = not are_events_new or has_conflict(list(chain.from_iterable(rows_by_attributes.values())))
    duplicate_ids = [
        delivery_id
        for (attributes, _), rows in rows_by_attributes.items()
        for delivery_id in insert_delivery_rows(rows, attributes, now, can_conflict=can_conflict)
    ]
    covered_keys = {
        (plan.event_id, plan.recipient_id)
        for plan in replanning.replan_deliveries(duplicate_ids).values()
        if plan.reason is DeliveryReason.DUPLICATE_ADDRESS
    }
    if not covered_keys:
        return list(batches)
    return [part for batch in batches for part in _split_covered_recipients(batch, covered_keys, now)]


def _build_delivery_rows(batch: InsertBatch) -> list[NewDeliveryRow]:
    event_id, destination_id, get_address_id = batch.event.id, batch.destination_id, batch.address_ids.get
    get_subscription_id = batch.subscription_ids.get(batch.plan.route.topic, {}).get
    rows = [
        (
            event_id,
            recipient_id,
            destination_id,
            get_subscription_id(recipient_id),
            get_address_id(recipient_id),
        )
        for recipient_id in sorted(batch.recipient_ids)
    ]
    if other_routes := batch.plan.other_routes:
        return [(*row, list(map(list, batch.build_stored_routes(row[1], other_routes)))) for row in rows]
    return rows


def _split_covered_recipients(
    batch: InsertBatch, covered_keys: set[tuple[int, int]], now: datetime
) -> list[InsertBatch]:
    covered_ids = {row_id for row_id in batch.recipient_ids if (batch.event.id, row_id) in covered_keys}
    covered_delivery = PlannedDelivery(now, DeliveryReason.DUPLICATE_ADDRESS, is_skipped=True)
    return [
        replace(batch, recipient_ids=[row_id for row_id in batch.recipient_ids if row_id not in covered_ids]),
        *(
            [
                replace(
                    batch,
                    plan=batch.plan._replace(delivery=covered_delivery),
                    recipient_ids=sorted(covered_ids),
                )
            ]
            if covered_ids
            else []
        ),
    ]


def update_delivery_id_range(event: Event) -> None:
    """Update `first_delivery_id` and `last_delivery_id` after an insert for a large `event`."""
    prepared.execute_statement(_UPDATE_DELIVERY_ID_RANGE, {"event": event.id})
