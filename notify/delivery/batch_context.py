"""The data that the pre-send check and rendering need for a batch, loaded lazily in a few queries."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from sqlalchemy import select

from notify.activity import emails
from notify.activity.emails import EmailSummary
from notify.catalog import event_types
from notify.db import bulk, prepared
from notify.db.base import NO_ID
from notify.delivery.email_bodies import EmailBodyLoader
from notify.message import RecipientContext, Severity
from notify.models.deliveries import Bundle, BundleKind
from notify.models.events import Event
from notify.models.notices import Notice
from notify.models.reasons import DeliveryReason
from notify.models.recipients import Recipient
from notify.models.routing import IS_ACTIVE_SUBSCRIPTION, Subscription, Topic
from notify.queue.rows import ClaimedDelivery
from notify.routing import pinned_addresses
from notify.routing.personal_state import PersonalState, load_personal_states
from notify.routing.recipient_state import RecipientState, build_recipient_state_query
from notify.routing.rules import matching
from notify.routing.step_progress import StepHistory
from notify.routing.tenant_state import TenantStates
from notify.tenants import store as tenant_store


class DeliveryRecipient(NamedTuple):
    id: int
    key: str
    email: str
    email_address_id: int | None
    name: str
    first_name: str
    locale: str
    timezone: str
    profile: dict[str, Any] | None

    def build_context(self) -> RecipientContext:
        """Return the values for the recipient's tags, without links."""
        return RecipientContext(
            self.name, self.first_name, self.locale, self.timezone, self.profile or {}, email=self.email
        )


class SubscriptionContext(NamedTuple):
    """The subscription through which a delivery was created."""

    active: bool
    staff: bool
    locked: bool
    hourly_cap: int | None
    topic_title: str  # empty if the topic has none
    topic: str


class BundleContext(NamedTuple):
    kind: BundleKind
    nonce: str
    capped_count: int | None
    capped_severity: Severity | None


_RECIPIENT_COLUMN_COUNT = len(DeliveryRecipient._fields)
_RECIPIENTS_QUERY = build_recipient_state_query(
    *(getattr(Recipient, name).label(f"delivery_recipient_{name}") for name in DeliveryRecipient._fields)
)
_ADDRESSEES_QUERY = select(*(getattr(Recipient, name) for name in DeliveryRecipient._fields)).where(
    bulk.build_indexed_in(Recipient.id, bulk.select_integers("ids"))
)
_EVENTS_QUERY = select(Event).where(bulk.build_indexed_in(Event.id, bulk.select_integers("ids")))
_BUNDLES_QUERY = select(Bundle.id, *(getattr(Bundle, name) for name in BundleContext._fields)).where(
    bulk.build_indexed_in(Bundle.id, bulk.select_integers("ids"))
)
_SUBSCRIPTIONS_QUERY = (
    select(
        Subscription.id,
        IS_ACTIVE_SUBSCRIPTION,
        Subscription.staff,
        Subscription.locked,
        Subscription.hourly_cap,
        Topic.title,
        Subscription.topic,
    )
    .outerjoin(Topic, Topic.name == Subscription.topic)
    .where(bulk.build_indexed_in(Subscription.id, bulk.select_integers("ids")))
)
_NOTICE_KEYS = bulk.build_rows_subquery("pairs", event_id=int, recipient_id=int)
# A correlated subquery, because PostgreSQL can plan a join as a scan of all notices.
_READ_NOTICES_QUERY = select(_NOTICE_KEYS).where(
    select(Notice.read_at)
    .where(Notice.event_id == _NOTICE_KEYS.c.event_id, Notice.recipient_id == _NOTICE_KEYS.c.recipient_id)
    .scalar_subquery()
    .is_not(None)
)
_GROUP_TOTALS_QUERY = select(_NOTICE_KEYS, Notice.others_count, Notice.others_amount).where(
    Notice.event_id == _NOTICE_KEYS.c.event_id, Notice.recipient_id == _NOTICE_KEYS.c.recipient_id
)


@dataclass
class BatchContext:
    deliveries: Sequence[ClaimedDelivery]

    def _build_id_params(self, field_name: str) -> dict[str, list[int]]:
        return {"ids": list({getattr(delivery, field_name) for delivery in self.deliveries} - {None})}

    @cached_property
    def events(self) -> dict[int, Event]:
        """The events by id. They belong to no session, so connection threads can read them."""
        events = prepared.fetch_instances(Event, _EVENTS_QUERY, self._build_id_params("event_id"))
        return {event.id: event for event in events}

    @cached_property
    def recipients(self) -> dict[tuple[str, int], tuple[DeliveryRecipient, RecipientState]]:
        """The recipients and their states, by `(type_key, recipient_id)`."""
        ids_by_type: dict[str, list[int]] = {}
        for delivery in self.deliveries:
            if delivery.recipient_id != NO_ID:
                ids_by_type.setdefault(delivery.type_key, []).append(delivery.recipient_id)
        return {
            (type_key, row[0]): (
                DeliveryRecipient(*row[:_RECIPIENT_COLUMN_COUNT]),
                RecipientState(*row[_RECIPIENT_COLUMN_COUNT:]),
            )
            for type_key, recipient_ids in ids_by_type.items()
            for row in prepared.fetch_rows(
                _RECIPIENTS_QUERY, {"type_key": type_key, "recipient_ids": recipient_ids}
            )
        }

    @cached_property
    def email_summaries(self) -> dict[int, EmailSummary]:
        return emails.load_summaries([event.id for event in self.events.values() if event.has_email])

    @cached_property
    def email_bodies(self) -> EmailBodyLoader:
        return EmailBodyLoader(self.email_summaries)

    @cached_property
    def addressees(self) -> dict[int | None, DeliveryRecipient]:
        """The recipients in `to` of the mails that have CC or BCC, by id."""
        ids = [summary.recipient_id for summary in self.email_summaries.values() if summary.recipient_id]
        rows = prepared.fetch_rows(_ADDRESSEES_QUERY, {"ids": ids}) if ids else ()
        return {row.id: DeliveryRecipient(*row) for row in rows}

    @cached_property
    def subscriptions(self) -> dict[int, SubscriptionContext]:
        rows = prepared.fetch_rows(_SUBSCRIPTIONS_QUERY, self._build_id_params("subscription_id"))
        return {
            subscription_id: SubscriptionContext(active, staff, locked, hourly_cap, title or "", topic)
            for subscription_id, active, staff, locked, hourly_cap, title, topic in rows
        }

    @cached_property
    def bundles(self) -> dict[int, BundleContext]:
        rows = prepared.fetch_rows(_BUNDLES_QUERY, self._build_id_params("bundle_id"))
        return {row[0]: BundleContext(*row[1:]) for row in rows}

    @cached_property
    def read_notices(self) -> set[tuple[int, int]]:
        """The `(event_id, recipient_id)` pairs whose notice has been read."""
        pairs = [(delivery.event_id, delivery.recipient_id) for delivery in self.deliveries]
        return {
            (event_id, recipient_id)
            for event_id, recipient_id in prepared.fetch_rows(_READ_NOTICES_QUERY, {"pairs": pairs})
        }

    def find_end_reason(self, delivery: ClaimedDelivery) -> DeliveryReason | None:
        """Return why a step that is only for unread notices is no longer needed, if so."""
        if (delivery.event_id, delivery.recipient_id) in self.read_notices:
            return DeliveryReason.READ
        return DeliveryReason.RESOLVED if self.events[delivery.event_id].resolution else None

    @cached_property
    def personal_states(self) -> dict[int, PersonalState]:
        return load_personal_states({delivery.recipient_id for delivery in self.deliveries})

    @cached_property
    def tenants(self) -> dict[str, tenant_store.TenantRow]:
        return tenant_store.load_tenants(event.tenant for event in self.events.values())

    @cached_property
    def tenant_states(self) -> TenantStates:
        return TenantStates(
            (self.events[item.event_id].tenant, item.recipient_id)
            for item in self.deliveries
            if item.event_id in self.events
        )

    @cached_property
    def step_history(self) -> StepHistory:
        return StepHistory((delivery.event_id, delivery.recipient_id) for delivery in self.deliveries)

    @cached_property
    def group_totals(self) -> dict[tuple[int, int], tuple[int, str | None]]:
        """The `others_count` and `others_amount` of the bundled deliveries' notices, by their key."""
        pairs = [(item.event_id, item.recipient_id) for item in self.deliveries if item.bundle_id]
        rows = prepared.fetch_rows(_GROUP_TOTALS_QUERY, {"pairs": pairs})
        return {(row[0], row[1]): (row[2], row[3]) for row in rows}

    @cached_property
    def existing_rule_ids(self) -> set[int]:
        return matching.find_existing_rule_ids({delivery.rule_id for delivery in self.deliveries})

    @cached_property
    def _addresses(self) -> dict[int | None, pinned_addresses.PinnedAddress]:
        return pinned_addresses.load_addresses(delivery.address_id for delivery in self.deliveries)

    def get_recipient(self, delivery: ClaimedDelivery) -> tuple[DeliveryRecipient, RecipientState]:
        """Return the recipient and its state, with the address that `delivery` must go to.

        Raise KeyError if the recipient was erased.
        """
        entry = recipient, state = self.recipients[delivery.type_key, delivery.recipient_id]
        if recipient.email_address_id == delivery.address_id or not pinned_addresses.is_pinned(
            event_types.get_types_by_key()[delivery.type_key]
        ):
            return entry
        address = self._addresses[delivery.address_id]
        return (
            recipient._replace(email=address.value, email_address_id=delivery.address_id),
            address.apply_to_state(state),
        )

    def get_message_id(self, delivery: ClaimedDelivery) -> str:
        if delivery.bundle_id:
            return f"{self.bundles[delivery.bundle_id].nonce}-b{delivery.bundle_id}"
        return f"{self.events[delivery.event_id].nonce}-{delivery.id}"

    def get_subscription(self, delivery: ClaimedDelivery) -> SubscriptionContext | None:
        return self.subscriptions.get(delivery.subscription_id) if delivery.subscription_id else None

    def get_bundle_kind(self, delivery: ClaimedDelivery) -> BundleKind | None:
        return self.bundles[delivery.bundle_id].kind if delivery.bundle_id else None
