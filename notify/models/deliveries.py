"""The `deliveries` table, which is the queue of record, and its bundles and statistics."""

from datetime import UTC, datetime
from enum import IntEnum, StrEnum
from typing import Any

from sqlalchemy import Index, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column

from notify.db.base import (
    NEVER_REUSE_IDS,
    Base,
    BoolDefaultFalse,
    IdPrimaryKey,
    IntDefaultZero,
    TimestampDefaultNow,
    build_partial_index,
)
from notify.message import Severity
from notify.models.reasons import DeliveryReason

# `status || ''` keeps a planner from scanning the whole queue through the index on `status`. PostgreSQL would
# do so, because its statistics mostly date from an empty queue.
_CLAIMABLE = "status || '' = 'pending' AND bundle_key IS NULL"
_AWAITING_BUNDLE = "status || '' = 'pending' AND bundle_key IS NOT NULL"
# Equivalent. With one condition for both indexes, PostgreSQL could scan all of this one to look up a key.
_AWAITING_BUNDLE_BY_TIME = "status || '' = 'pending' AND bundle_key || '' IS NOT NULL"

HELD_UNTIL = datetime(2200, 1, 1, tzinfo=UTC)  # the `due_at` of a delivery that the runaway guard holds
_HOLDS_ADDRESS = "address_id IS NOT NULL AND covered_by_id IS NULL"


class DeliveryMedium(StrEnum):
    EMAIL = "email"
    PUSH = "push"
    SMS = "sms"
    CHAT = "chat"  # a direct message to a recipient, or else a message to a staff chat
    WEBHOOK = "webhook"


class DeliveryStatus(StrEnum):
    PENDING = "pending"
    SENDING = "sending"
    SENT = "sent"
    FAILED = "failed"
    SKIPPED = "skipped"


class DeliveryPriority(IntEnum):
    URGENT = 0
    NORMAL = 1
    BULK = 2


class Delivery(Base):
    """One event for one recipient or destination. Only `notify.queue` writes this table.

    Mail has a `recipient_id`, and `destination_id` 0 because its destination is resolved at send time. A
    subscribed destination's delivery has `recipient_id` 0. A push, an SMS or a direct message has both ids.
    """

    __tablename__ = "deliveries"
    __table_args__ = (
        UniqueConstraint("event_id", "recipient_id", "destination_id", "device_id"),
        # An address belongs to one medium, so this makes a delivery unique per (event, medium, address).
        build_partial_index(
            "uq_deliveries_address", "event_id", "address_id", where=_HOLDS_ADDRESS, unique=True
        ),
        build_partial_index("ix_deliveries_covered", "covered_by_id", where="covered_by_id > 0"),
        build_partial_index("ix_deliveries_duplicate", "recipient_id", where="reason = 'duplicate_address'"),
        build_partial_index(
            "ix_deliveries_claimable", "destination_id", "priority", "due_at", "id", where=_CLAIMABLE
        ),
        build_partial_index("ix_deliveries_bundle_key_due", "due_at", where=_AWAITING_BUNDLE_BY_TIME),
        build_partial_index("ix_deliveries_bundle_key", "bundle_key", "recipient_id", where=_AWAITING_BUNDLE),
        build_partial_index("ix_deliveries_bundle", "bundle_id", where="bundle_id IS NOT NULL"),
        build_partial_index("ix_deliveries_destination", "destination_id", "id", where="destination_id > 0"),
        build_partial_index(
            "ix_deliveries_outage", "destination_id", "last_attempt_at", where="reason = 'outage'"
        ),
        # Only list queries state this condition, so SQLite cannot prefer this index for other queries.
        build_partial_index("ix_deliveries_reason", "reason", "id", where="reason > ''"),
        build_partial_index("ix_deliveries_outcome", "outcome", "id", where="outcome > ''"),
        Index(None, "status", "id"),
        Index(None, "recipient_id", "id"),
        Index(None, "type_key", "id"),
        NEVER_REUSE_IDS,
    )

    id: Mapped[IdPrimaryKey]
    event_id: Mapped[int]
    recipient_id: Mapped[int]
    destination_id: Mapped[int]
    device_id: Mapped[IntDefaultZero]  # the `ContactPoint` of a push
    medium: Mapped[DeliveryMedium] = mapped_column(server_default="email")
    address_id: Mapped[int | None]  # None for a destination, or a recipient with no address
    # None if it holds its address. Otherwise the delivery that does, or `NO_ID`; see `routing.replanning`.
    covered_by_id: Mapped[int | None]

    # These three are the current route.
    type_key: Mapped[str]
    subscription_id: Mapped[int | None]  # None for a recipient named in `to`
    rule_id: Mapped[int | None]  # the rule whose template is used
    other_routes: Mapped[list[Any] | None]  # a list of `queue.rows.StoredRoute`; None if it has one route
    created_at: Mapped[TimestampDefaultNow]

    status: Mapped[DeliveryStatus]
    reason: Mapped[DeliveryReason | None]  # why it was not sent, or why it is pending
    priority: Mapped[int]
    due_at: Mapped[datetime]
    deferred_from: Mapped[datetime | None]  # the planned due time without quiet hours, if they deferred it
    finished_at: Mapped[datetime | None]
    is_released: Mapped[BoolDefaultFalse]  # an admin exempted it from the runaway guard

    bundle_key: Mapped[str | None]  # set until it is assigned to a bundle
    bundle_id: Mapped[int | None]

    claim_token: Mapped[str | None]
    lease_until: Mapped[datetime | None]
    lease_expirations: Mapped[IntDefaultZero]

    attempts: Mapped[IntDefaultZero]  # attempts made since it was last queued
    last_attempt_at: Mapped[datetime | None]
    attempt_log: Mapped[list[Any] | None]  # a list of `queue.rows.AttemptRecord`
    outcome: Mapped[str | None]  # from a provider report: a `channels.contract.Outcome`


class BundleKind(StrEnum):
    ALERT = "alert"
    CAP_WARNING = "cap_note"  # the last message of a capped hour
    GROUP = "group"
    DIGEST = "digest"
    OVERDUE = "overdue"  # a digest of the mail that an outage delayed


DIGEST_BUNDLE_KINDS = (BundleKind.DIGEST, BundleKind.OVERDUE)


class Bundle(Base):
    __tablename__ = "bundles"
    __table_args__ = NEVER_REUSE_IDS

    id: Mapped[IdPrimaryKey]
    nonce: Mapped[str]
    kind: Mapped[BundleKind]
    # For a CAP_WARNING: the number of events that the cap had stopped, and their highest severity.
    capped_count: Mapped[int | None]
    capped_severity: Mapped[Severity | None]
    created_at: Mapped[TimestampDefaultNow] = mapped_column(index=True)


class DeliveryStats(Base):
    """Hourly send counts, so that the cost of charts and metrics is independent of the history's size."""

    __tablename__ = "delivery_stats"

    hour: Mapped[datetime] = mapped_column(primary_key=True)
    destination_id: Mapped[int] = mapped_column(primary_key=True)
    sent: Mapped[IntDefaultZero]
    failed: Mapped[IntDefaultZero]
