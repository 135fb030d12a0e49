"""Maps deliveries to the destination that sends them, and polls the resulting queues for work."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache, cached_property
from typing import Any

from sqlalchemy import ColumnElement, Executable, Select, bindparam, exists, literal_column, or_, select

from notify.catalog import event_types
from notify.catalog.event_types import EventType
from notify.channels.contract import Medium
from notify.core import clock
from notify.db import config_cache, hints, prepared
from notify.db.base import NO_ID, Timestamp
from notify.db.transactions import get_connection
from notify.destinations import mail, store
from notify.destinations.store import DestinationConfig
from notify.models.deliveries import Delivery, DeliveryPriority
from notify.models.destinations import DestinationState
from notify.queue.predicates import (
    IS_AWAITING_BUNDLE,
    IS_AWAITING_BUNDLE_BY_TIME,
    IS_CLAIMABLE,
    IS_OUTAGE_FAILURE,
)
from notify.queue.restore_pause import is_sending_paused
from notify.routing.planner import ALERT_BUNDLE_KEY, CAPPED_BUNDLE_KEY
from notify.settings import stored_settings

RATE_LIMIT_LOOKAHEAD = timedelta(seconds=15)

_NOW = bindparam("now", type_=Timestamp)
# Listing every priority lets an index scan skip the rows that are not due yet.
IS_DUE = (
    IS_CLAIMABLE
    & Delivery.priority.in_([literal_column(str(priority.value)) for priority in DeliveryPriority])
    & (Delivery.due_at <= _NOW)
)
IS_URGENT = Delivery.priority == literal_column(str(DeliveryPriority.URGENT.value))
IS_NEW_AND_URGENT = IS_URGENT & Delivery.last_attempt_at.is_(None)
IS_MAIL = Delivery.destination_id == literal_column(str(NO_ID))
SUBSCRIPTION_BUNDLE_KEYS = (ALERT_BUNDLE_KEY, CAPPED_BUNDLE_KEY)


def build_bundling_due_condition(
    bundle_key: str, now: datetime | ColumnElement[datetime]
) -> ColumnElement[bool]:
    """Select the index on `bundle_key`. The one on `due_at` would lead through every due digest."""
    is_due = hints.disable_integer_index(Delivery.due_at) <= now
    return IS_AWAITING_BUNDLE & (Delivery.bundle_key == bundle_key) & is_due


@dataclass(frozen=True, eq=False)
class DeliveryQueue:
    destination: DestinationConfig
    delivery_condition: ColumnElement[bool]
    primary_destination_id: int | None = None  # a backup sends only while this destination is paused

    @cached_property
    def due_query(self) -> Select[int, int, int, datetime]:
        """The query for due deliveries by priority, then due time. Its parameters are `now` and `limit`."""
        order = Delivery.priority, Delivery.due_at, Delivery.id
        return (
            select(Delivery.id, Delivery.lease_expirations, Delivery.recipient_id, Delivery.due_at)
            .where(self.delivery_condition, IS_DUE)
            .order_by(*order)
            .limit(bindparam("limit"))
        )

    def has_deliveries(self, *conditions: ColumnElement[bool]) -> bool:
        return bool(
            get_connection().scalar(
                select(exists().where(self.delivery_condition, *conditions)), {"now": clock.now()}
            )
        )


def get_template_provider(event_type: EventType) -> DestinationConfig | None:
    """Return the destination whose provider-side template `event_type` is sent with, if any."""
    return (
        mail.find_mail_destination(event_type.overrides.provider)
        if event_type.overrides.provider_template
        else None
    )


@config_cache.cache_per_revision
def list_queues() -> list[DeliveryQueue]:
    non_mail_destinations = [
        destination
        for destination in store.get_destinations_by_id().values()
        if destination.medium is not Medium.MAIL
    ]
    return [
        *_build_mail_queues(),
        *(
            DeliveryQueue(destination, Delivery.destination_id == destination.id)
            for destination in non_mail_destinations
        ),
    ]


def _build_mail_queues() -> list[DeliveryQueue]:
    """Return the queues of the default mail destination, of each template provider, and of the backup."""
    settings = stored_settings.get_settings()
    default = mail.find_mail_destination(settings.mail_destination)
    if default is None or not mail.is_email_enabled():
        return []
    type_keys_by_provider: dict[DestinationConfig, list[str]] = {}
    for event_type in event_types.get_types_by_key().values():
        if (provider := get_template_provider(event_type)) and provider.id != default.id:
            type_keys_by_provider.setdefault(provider, []).append(event_type.key)
    provider_type_keys = [key for type_keys in type_keys_by_provider.values() for key in type_keys]
    default_condition = (
        IS_MAIL & Delivery.type_key.not_in(provider_type_keys) if provider_type_keys else IS_MAIL
    )
    queues = [DeliveryQueue(default, default_condition)]
    queues += [
        DeliveryQueue(provider, IS_MAIL & Delivery.type_key.in_(type_keys))
        for provider, type_keys in type_keys_by_provider.items()
    ]
    if (backup := mail.find_mail_destination(settings.mail_backup_destination)) and backup.id != default.id:
        queues.append(DeliveryQueue(backup, default_condition, primary_destination_id=default.id))
    return queues


def list_active_queues(paused_ids: set[int]) -> list[DeliveryQueue]:
    return [
        queue
        for queue in list_queues()
        if queue.primary_destination_id is None or queue.primary_destination_id in paused_ids
    ]


@dataclass(frozen=True, slots=True)
class QueuePollResult:
    ready_queues: list[DeliveryQueue]  # those with a delivery to send or to use as a probe
    has_due_bundles: bool
    has_mail_to_skip: bool  # mail is due while email is off
    has_rate_limited_work: bool  # a due delivery is delayed only by a rate limit

    @property
    def has_work(self) -> bool:
        return bool(self.ready_queues) or self.has_due_bundles or self.has_mail_to_skip


@cache
def _build_poll_queries(urgent_only: bool) -> tuple[Executable, Executable]:
    """Return the query for due mail and due bundles, and the query for the destinations' states."""
    is_due = IS_DUE
    has_due_bundles: ColumnElement[bool] = exists().where(IS_AWAITING_BUNDLE_BY_TIME, Delivery.due_at <= _NOW)
    if urgent_only:  # an urgent delivery is never in a digest or a group
        is_due = IS_DUE & IS_URGENT
        has_due_bundles = or_(
            *(
                exists().where(build_bundling_due_condition(key, _NOW), IS_URGENT)
                for key in SUBSCRIPTION_BUNDLE_KEYS
            )
        )
    # For a correlated EXISTS, PostgreSQL may read the due deliveries of all destinations into a hash table.
    first_due_id = (
        select(Delivery.id).where(Delivery.destination_id == DestinationState.destination_id, is_due).limit(1)
    )
    states_query = select(
        DestinationState.destination_id,
        DestinationState.paused_at,
        DestinationState.next_probe_at,
        DestinationState.next_send_at,
        DestinationState.consecutive_failures,
        first_due_id.scalar_subquery().is_not(None).label("has_due"),
    )
    return select(exists().where(IS_MAIL, is_due), has_due_bundles), states_query


def poll_queues(*, urgent_only: bool = False) -> QueuePollResult:
    config_cache.clear_cached_revision()
    if is_sending_paused():
        return QueuePollResult([], False, False, False)
    now = clock.now()
    due_work_query, states_query = _build_poll_queries(urgent_only)
    has_due_mail, has_due_bundles = prepared.fetch_first(due_work_query, {"now": now})
    states = {row.destination_id: row for row in prepared.fetch_rows(states_query, {"now": now})}
    ready_queues, has_rate_limited_work = [], False
    for queue in list_active_queues({row.destination_id for row in states.values() if row.paused_at}):
        if (state := states.get(queue.destination.id)) is None:
            continue
        if queue.destination.medium is not Medium.MAIL:
            has_due = state.has_due
        else:
            has_due = has_due_mail and (queue.delivery_condition is IS_MAIL or queue.has_deliveries(IS_DUE))
        if state.paused_at:
            if _can_probe(queue, state, has_due, now):
                ready_queues.append(queue)
        elif has_due and (state.next_send_at is None or state.next_send_at <= now):
            ready_queues.append(queue)
        elif has_due and not state.consecutive_failures and state.next_send_at <= now + RATE_LIMIT_LOOKAHEAD:
            has_rate_limited_work = True
    return QueuePollResult(
        ready_queues, has_due_bundles, has_due_mail and not mail.is_email_enabled(), has_rate_limited_work
    )


def _can_probe(queue: DeliveryQueue, state: Any, has_due: bool, now: datetime) -> bool:
    if state.next_probe_at <= now:
        return has_due or queue.has_deliveries(IS_OUTAGE_FAILURE)
    return has_due and queue.has_deliveries(IS_DUE, IS_NEW_AND_URGENT)
