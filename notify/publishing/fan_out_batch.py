"""Plans and inserts the notices and deliveries of a batch of events."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple

from notify.catalog.event_types import EventType
from notify.channels.contract import Medium
from notify.core import clock, wakeup
from notify.db import prepared
from notify.db.base import NO_ID
from notify.db.transactions import run_after_commit
from notify.destinations import store
from notify.inbox import invalidations
from notify.models.deliveries import DeliveryMedium, DeliveryPriority
from notify.models.events import Event
from notify.models.recipients import Recipient
from notify.publishing import inserts
from notify.publishing.inserts import InsertBatch
from notify.publishing.personal_fan_out import PersonalFanOut, list_planned_mediums
from notify.recipients.contact_points import Contact
from notify.routing import escalation, pinned_addresses
from notify.routing.audience import SubscriptionMatch
from notify.routing.personal_state import PersonalState, load_personal_states
from notify.routing.planner import DIRECT_ROUTE, DeliveryPlanner, EventRoute, PlannedDelivery, RecipientPlan
from notify.routing.planner_cache import PlannerCache
from notify.routing.recipient_state import (
    SELECT_ONSITE_PREFERENCES,
    STATES_BY_ONSITE_PREFERENCE,
    RecipientState,
    build_recipient_state_query,
)
from notify.routing.tenant_state import TenantStates

MAX_SMALL_EVENT_RECIPIENTS = 100

_SELECT_RECIPIENT_STATES = build_recipient_state_query(Recipient.id, Recipient.email_address_id)


class _RecipientRows(NamedTuple):
    states: dict[int, tuple[Any, ...]]  # `RecipientState` values by recipient id
    address_ids: dict[int, int | None]


_NO_RECIPIENT_ROWS = _RecipientRows({}, {})


@dataclass(slots=True)
class FanOutResult:
    """The notices and deliveries created by one fan-out chunk."""

    recipient_ids_by_plan: dict[RecipientPlan, list[int]] = field(default_factory=dict)
    plans_by_destination: dict[int, RecipientPlan] = field(default_factory=dict)
    personal_counts: Mapping[PlannedDelivery, int] = field(default_factory=dict)  # push, SMS and chat
    is_complete: bool = True
    notice_count: int = 0
    delivery_count: int = 0  # without the skipped ones
    skipped_counts: dict[str, int] = field(default_factory=dict)  # by reason

    def count_deliveries(self, delivery: PlannedDelivery, count: int) -> None:
        if delivery.is_skipped:
            reason = str(delivery.reason)
            self.skipped_counts[reason] = self.skipped_counts.get(reason, 0) + count
        else:
            self.delivery_count += count

    def add_batch(self, batch: InsertBatch) -> None:
        if batch.destination_id:
            self.plans_by_destination[batch.destination_id] = batch.plan
        elif batch.recipient_ids:
            self.recipient_ids_by_plan.setdefault(batch.plan, []).extend(batch.recipient_ids)
            self.notice_count += len(batch.recipient_ids)
        if batch.plan.delivery and batch.recipient_ids:
            self.count_deliveries(batch.plan.delivery, len(batch.recipient_ids))


class FanOutBatch:
    """One event, with the recipients and destinations of its current chunk."""

    def __init__(
        self,
        event: Event,
        event_type: EventType,
        direct_ids: Sequence[int],
        subscription_matches: list[SubscriptionMatch],
        *,
        is_bulk: bool,
        copy_ids: Collection[int] = (),
        pinned_address_ids: Mapping[str, int | None] | None = None,
        pinned_contact_ids: Mapping[str, list[int]] | None = None,
    ) -> None:
        """The last three parameters are `copies`, `address_ids` and `contact_address_ids` of `Audience`."""
        self.copy_ids, self._pinned_contact_ids = copy_ids, pinned_contact_ids
        self._pinned_address_ids = {int(key): value for key, value in (pinned_address_ids or {}).items()}
        self.event, self.event_type, self.subscription_matches = event, event_type, subscription_matches
        self.routes: dict[int, tuple[EventRoute, ...]] = dict.fromkeys(direct_ids, (DIRECT_ROUTE,))
        self._subscription_ids: dict[str, dict[int, int]] = defaultdict(dict)
        for subscription_id, recipient_id, _, route in subscription_matches:
            if recipient_id != NO_ID:
                self.routes[recipient_id] = (*self.routes.get(recipient_id, ()), route)
                self._subscription_ids[route.topic][recipient_id] = subscription_id
        self.is_large = is_bulk or len(self.routes) > MAX_SMALL_EVENT_RECIPIENTS
        self._priority = DeliveryPriority.BULK if self.is_large else DeliveryPriority.NORMAL
        if event_type.declaration.urgent:
            self._priority = DeliveryPriority.URGENT

    @property
    def can_send_to_recipients(self) -> bool:
        """Whether a recipient can get more than a notice. An alert is mailed whatever the type's channels."""
        if self.event_type.has_email or self.event_type.personal_mediums:
            return True
        matches = self.subscription_matches
        return bool(matches) and any(not match.route.respects_preferences for match in matches)

    def iter_insert_batches(
        self, recipient_rows: _RecipientRows, tenant_states: TenantStates, planners: PlannerCache
    ) -> Iterator[InsertBatch]:
        planner = planners.get_planner(self.event, self.event_type)
        states_by_id, address_ids = (
            self._apply_pinned_addresses(recipient_rows) if self._pinned_address_ids else recipient_rows
        )
        if tenant := self.event.tenant:
            states_by_id = {
                row_id: tenant_states.resolve_state(
                    RecipientState(*state), tenant, row_id, self.event_type.key
                )
                for row_id in self.routes
                if (state := states_by_id.get(row_id))
            }
        for plan, recipient_ids in self._plan_recipients(planner, planners, states_by_id).items():
            yield InsertBatch(
                self.event, plan, self._priority, recipient_ids, self._subscription_ids, address_ids
            )
        if self.subscription_matches:
            yield from self._iter_destination_batches(planner)

    def is_contact_usable(self, recipient_rows: _RecipientRows, contact: Contact) -> bool:
        """Return false if the recipient is pinned and did not have `contact` at publish time."""
        if (recipient_id := contact.recipient_id) not in self._pinned_address_ids:
            return True
        if contact.id == NO_ID:  # it is derived from the email address
            return self._pinned_address_ids[recipient_id] == recipient_rows.address_ids.get(recipient_id)
        return contact.address_id in (self._pinned_contact_ids or {}).get(str(recipient_id), ())

    def _apply_pinned_addresses(self, recipient_rows: _RecipientRows) -> _RecipientRows:
        addresses = pinned_addresses.load_addresses(self._pinned_address_ids.values())
        pinned_states = {
            recipient_id: addresses[address_id].apply_to_state(RecipientState(*state))
            for recipient_id, address_id in self._pinned_address_ids.items()
            if (state := recipient_rows.states.get(recipient_id))
        }
        return _RecipientRows(
            recipient_rows.states | pinned_states, recipient_rows.address_ids | self._pinned_address_ids
        )

    def _plan_recipients(
        self, planner: DeliveryPlanner, planners: PlannerCache, states_by_id: dict[int, Any]
    ) -> dict[RecipientPlan, list[int]]:
        """Return recipient ids by plan. Recipients with equal state and routes are planned once."""
        ids_by_state_and_routes: dict[tuple[Any, ...], list[int]] = defaultdict(list)
        for recipient_id, routes in self.routes.items():
            if state := states_by_id.get(recipient_id):
                ids_by_state_and_routes[state, routes].append(recipient_id)
        plans: dict[RecipientPlan, list[int]] = defaultdict(list)
        for (state, routes), recipient_ids in ids_by_state_and_routes.items():
            if plan := planners.plan_for_recipient(planner, state, routes):
                plans[plan] += recipient_ids
        return plans

    def _iter_destination_batches(self, planner: DeliveryPlanner) -> Iterator[InsertBatch]:
        matches_by_destination: dict[int, list[SubscriptionMatch]] = defaultdict(list)
        for match in self.subscription_matches:
            if match.destination_id:
                matches_by_destination[match.destination_id].append(match)
        for destination_id, matches in matches_by_destination.items():
            if destination := store.get_destinations_by_id().get(destination_id):
                deliveries = {
                    match.route: planner.plan_for_destination(destination.medium, match.route)
                    for match in matches
                }
                route, delivery = min(deliveries.items(), key=lambda item: item[1].due_at)
                yield InsertBatch(
                    self.event,
                    RecipientPlan(
                        route, False, delivery, tuple(other for other in deliveries if other != route)
                    ),
                    min(self._priority, DeliveryPriority.NORMAL),
                    [NO_ID],
                    {match.route.topic: {NO_ID: match.subscription_id} for match in matches},
                    {},
                    destination_id,
                    DeliveryMedium.CHAT if destination.medium is Medium.CHAT else DeliveryMedium.WEBHOOK,
                )


def create_notices(batches: Sequence[FanOutBatch], *, are_events_new: bool = False) -> list[FanOutResult]:
    """Insert the notices and deliveries of `batches`, and return a result per event.

    A recipient's delivery is created only with a new notice, so repeating a recipient has no effect.
    `are_events_new` says that this transaction inserted the events, which have no notice yet.
    """
    now, rows_by_type = clock.now(), _load_recipient_rows(batches)
    tenant_states = TenantStates(
        (batch.event.tenant, row_id) for batch in batches if batch.event.tenant for row_id in batch.routes
    )
    planners = PlannerCache(now)
    insert_batches = [
        insert_batch
        for batch in batches
        for insert_batch in batch.iter_insert_batches(
            rows_by_type.get(batch.event_type.key, _NO_RECIPIENT_ROWS), tenant_states, planners
        )
    ]
    inserts.insert_notices(
        [insert_batch for insert_batch in insert_batches if not insert_batch.destination_id],
        now,
        are_events_new=are_events_new,
    )
    insert_batches = inserts.insert_deliveries(insert_batches, now, are_events_new=are_events_new)

    results = {batch.event.id: FanOutResult() for batch in batches}
    for insert_batch in insert_batches:
        results[insert_batch.event.id].add_batch(insert_batch)
    if personal_batches := [batch for batch in batches if list_planned_mediums(batch.event_type)]:
        _insert_personal_deliveries(
            personal_batches, insert_batches, rows_by_type, tenant_states, results, now
        )
    if any(batch.event_type.has_undelivered_step for batch in batches):
        escalation.advance_undelivered_steps(
            (insert_batch.event.type_key, insert_batch.event.id, recipient_id)
            for insert_batch in insert_batches
            for recipient_id in insert_batch.recipient_ids
        )
    for batch in batches:
        has_id_range = batch.is_large or batch.event.last_delivery_id
        if has_id_range and (
            results[batch.event.id].personal_counts
            or any(
                insert_batch.plan.delivery
                for insert_batch in insert_batches
                if insert_batch.event is batch.event
            )
        ):
            inserts.update_delivery_id_range(batch.event)
    if onsite_event_ids := {
        insert_batch.event.id
        for insert_batch in insert_batches
        if insert_batch.plan.is_onsite and insert_batch.recipient_ids
    }:
        invalidations.invalidate_inboxes_for_events(*onsite_event_ids)
    if any(result.delivery_count for result in results.values()):
        run_after_commit(wakeup.wake_workers)
    return list(results.values())


def _insert_personal_deliveries(
    batches: Sequence[FanOutBatch],
    insert_batches: Sequence[InsertBatch],
    rows_by_type: dict[str, _RecipientRows],
    tenant_states: TenantStates,
    results: dict[int, FanOutResult],
    now: datetime,
) -> None:
    personal_states = load_personal_states(
        {recipient_id for batch in batches for recipient_id in batch.routes},
        saves_lookup_addresses=any("chat" in batch.event_type.personal_mediums for batch in batches),
    )
    insert_batches_by_event: dict[int, list[InsertBatch]] = defaultdict(list)
    for insert_batch in insert_batches:
        if not insert_batch.destination_id:
            insert_batches_by_event[insert_batch.event.id].append(insert_batch)
    for batch in batches:
        rows = rows_by_type.get(batch.event_type.key, _NO_RECIPIENT_ROWS)
        fan_out = PersonalFanOut(batch.event, batch.event_type, partial(batch.is_contact_usable, rows), now)
        states: Mapping[int, PersonalState] = personal_states
        if tenant := batch.event.tenant:
            states = {
                row_id: tenant_states.resolve_personal_state(
                    personal_states[row_id], tenant, row_id, batch.event_type.key
                )
                for row_id in batch.routes
            }
        result = results[batch.event.id]
        result.personal_counts = fan_out.insert_deliveries(
            insert_batches_by_event[batch.event.id], rows.states, states, set(batch.copy_ids)
        )
        for delivery, count in result.personal_counts.items():
            result.count_deliveries(delivery, count)


def _load_recipient_rows(batches: Sequence[FanOutBatch]) -> dict[str, _RecipientRows]:
    """Return the recipients' states and addresses by type key."""
    ids_by_type: dict[str, list[int]] = defaultdict(list)
    for batch in batches:
        ids_by_type[batch.event_type.key] += batch.routes
    sending_type_keys = {batch.event_type.key for batch in batches if batch.can_send_to_recipients}
    rows_by_type = {}
    for type_key, ids in ids_by_type.items():
        params = {"recipient_ids": ids, "type_key": type_key}
        if ids and type_key not in sending_type_keys:
            preferences = prepared.fetch_rows(SELECT_ONSITE_PREFERENCES, params)
            states: dict[int, tuple[Any, ...]] = {
                row_id: STATES_BY_ONSITE_PREFERENCE[value] for row_id, value in preferences
            }
            rows_by_type[type_key] = _RecipientRows(states, {})
        elif ids:
            rows = prepared.fetch_rows(_SELECT_RECIPIENT_STATES, params)
            rows_by_type[type_key] = _RecipientRows(
                {row[0]: row[2:] for row in rows}, {row[0]: row[1] for row in rows}
            )
    return rows_by_type
