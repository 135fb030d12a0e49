"""Bundles due digests and groups, a chunk at a time, with no statement per recipient."""

from datetime import datetime

from sqlalchemy import Text, bindparam, cast, func, literal_column, select

from notify.core import clock
from notify.db import bulk, hints
from notify.db.base import Timestamp
from notify.db.transactions import get_connection
from notify.models.deliveries import BundleKind, Delivery, DeliveryPriority
from notify.models.events import select_event_tenant
from notify.queue.bundles import MAX_BUNDLE_MEMBERS, PlannedBundle, create_bundles
from notify.queue.predicates import IS_AWAITING_BUNDLE, IS_AWAITING_BUNDLE_BY_TIME
from notify.routing.planner import ALERT_BUNDLE_KEY, CAPPED_BUNDLE_KEY, DIGEST_BUNDLE_KEY

MAX_CHUNK_BUNDLES = 500
MAX_CHUNK_DELIVERIES = 5_000  # a chunk ends with the bundle that reaches this count
KEYS_PER_QUERY = 100  # bounds the members that are read and then left for the next chunk

_NOW = bindparam("now", type_=Timestamp)
_DUE_KEYS_QUERY = (
    select(Delivery.bundle_key, Delivery.recipient_id, Delivery.priority, Delivery.due_at)
    .where(IS_AWAITING_BUNDLE_BY_TIME, Delivery.due_at <= _NOW)
    .where(hints.disable_indexes(Delivery.bundle_key.not_in([ALERT_BUNDLE_KEY, CAPPED_BUNDLE_KEY])))
    .order_by(Delivery.due_at)
    # Given a constant limit above its stale row estimate, PostgreSQL would read and sort all due rows.
    .limit(select(literal_column(str(MAX_CHUNK_BUNDLES))).scalar_subquery())
)
_KEYS = bulk.build_rows_subquery("keys", bundle_key=str, recipient_id=int)
# A group is released when its first member is due, with all later members. A digest takes only due members.
# Each entry is `<delivery id>:<tenant>`. A tenant's key cannot contain "/", which separates entries.
_MEMBERS = (
    select(
        (cast(Delivery.id, Text) + ":" + func.coalesce(select_event_tenant(Delivery.event_id), "")).label(
            "entry"
        )
    )
    .where(IS_AWAITING_BUNDLE)
    .where(Delivery.bundle_key == _KEYS.c.bundle_key, Delivery.recipient_id == _KEYS.c.recipient_id)
    .where(
        (Delivery.bundle_key != DIGEST_BUNDLE_KEY) | (hints.disable_integer_index(Delivery.due_at) <= _NOW)
    )
    .limit(MAX_BUNDLE_MEMBERS)
    .correlate(_KEYS)
    .subquery()
)
# Unlike a join, a correlated subquery leaves the planner no choice but one index lookup per key.
_MEMBER_IDS_QUERY = select(_KEYS, select(func.aggregate_strings(_MEMBERS.c.entry, "/")).scalar_subquery())


def bundle_next_chunk() -> bool:
    """Bundle the digests and groups that are due first. Return whether any was due.

    The caller must hold the bundling lock.
    """
    now = clock.now()
    first_members: dict[tuple[str | None, int], tuple[int, datetime]] = {}
    for row in get_connection().execute(_DUE_KEYS_QUERY, {"now": now}):
        first_members.setdefault((row.bundle_key, row.recipient_id), (row.priority, row.due_at))
    create_bundles(_plan_bundles(first_members, now))
    return bool(first_members)


def _plan_bundles(
    first_members: dict[tuple[str | None, int], tuple[int, datetime]], now: datetime
) -> list[PlannedBundle]:
    """`first_members` maps `(bundle_key, recipient_id)` to the priority and due time of its first member."""
    bundles: list[PlannedBundle] = []
    keys, delivery_count = list(first_members), 0
    for start in range(0, len(keys), KEYS_PER_QUERY):
        parameters = {"keys": keys[start : start + KEYS_PER_QUERY], "now": now}
        rows = get_connection().execute(_MEMBER_IDS_QUERY, parameters).all()
        for bundle_key, recipient_id, joined_ids in rows:
            if not joined_ids:  # withdrawn since the keys were read
                continue
            ids_by_tenant: dict[str, list[int]] = {}
            for delivery_id, _, tenant in (entry.partition(":") for entry in joined_ids.split("/")):
                ids_by_tenant.setdefault(tenant, []).append(int(delivery_id))
            priority, due_at = first_members[bundle_key, recipient_id]
            if bundle_key == DIGEST_BUNDLE_KEY:  # many are due at once, and must not delay ordinary mail
                kind, priority = BundleKind.DIGEST, DeliveryPriority.BULK
            else:
                kind = BundleKind.GROUP
            bundles += (PlannedBundle(kind, ids, priority, due_at) for ids in ids_by_tenant.values())
            if (
                delivery_count := delivery_count + sum(map(len, ids_by_tenant.values()))
            ) >= MAX_CHUNK_DELIVERIES:
                return bundles
    return bundles
