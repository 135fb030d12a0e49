"""Events. The events table is also the activity log."""

from datetime import datetime
from enum import StrEnum
from typing import Any

from sqlalchemy import Index, ScalarSelect, select
from sqlalchemy.orm import Mapped, mapped_column

from notify.core import clock
from notify.db.base import (
    NEVER_REUSE_IDS,
    Base,
    BoolDefaultFalse,
    IdPrimaryKey,
    IntDefaultZero,
    StrDefaultEmpty,
    TimestampDefaultNow,
    build_boolean_index,
    build_partial_index,
)
from notify.message import Severity


class EventState(StrEnum):
    SCHEDULED = "scheduled"
    PUBLISHED = "published"
    WITHDRAWN = "withdrawn"
    EXPIRED = "expired"


class Event(Base):
    __tablename__ = "events"
    __table_args__ = (
        build_partial_index(
            "uq_events_idempotency",
            "producer",
            "idempotency_key",
            where="idempotency_key IS NOT NULL",
            unique=True,
        ),
        build_partial_index("ix_events_item", "item_id", "producer", where="item_id IS NOT NULL"),
        build_partial_index("ix_events_actor", "actor_id", "id", where="actor_id IS NOT NULL"),
        build_partial_index("ix_events_fan_out", "fan_out_at", where="fan_out_at IS NOT NULL"),
        build_partial_index("ix_events_audience", "id", where="audience IS NOT NULL"),
        build_boolean_index("ix_events_needs_redaction", "id", boolean_column="needs_redaction"),
        # Most events are "info" and stay out of this index. The few others are what admins search for.
        build_partial_index("ix_events_severity", "severity", "id", where="severity <> 'info'"),
        build_partial_index("ix_events_tenant", "tenant", "id", where="tenant IS NOT NULL"),
        Index(None, "type_key", "id"),
        NEVER_REUSE_IDS,
    )

    id: Mapped[IdPrimaryKey]
    nonce: Mapped[str]  # the random component of its message ids
    producer: Mapped[str]
    idempotency_key: Mapped[str | None]
    type_key: Mapped[str]
    tenant: Mapped[str | None]  # a `Tenant.key`
    severity: Mapped[Severity]
    created_at: Mapped[TimestampDefaultNow] = mapped_column(index=True)
    send_at: Mapped[datetime | None]
    expires_at: Mapped[datetime | None]
    withdrawn_at: Mapped[datetime | None]

    title: Mapped[StrDefaultEmpty]
    message: Mapped[StrDefaultEmpty]
    link: Mapped[StrDefaultEmpty]
    image_url: Mapped[StrDefaultEmpty]
    data: Mapped[dict[str, Any] | None]
    actions: Mapped[list[Any] | None]  # see `inbox.actions.ActionInput`
    resolution: Mapped[str | None]  # the label that replaces `actions`
    item_id: Mapped[str | None]
    group_key: Mapped[str | None]
    amount: Mapped[str | None]  # decimal text, so that sums are exact
    currency: Mapped[StrDefaultEmpty]

    actor_id: Mapped[str | None]
    actor_name: Mapped[StrDefaultEmpty]
    actor_url: Mapped[StrDefaultEmpty]
    actor_avatar_url: Mapped[StrDefaultEmpty]
    actor_role: Mapped[StrDefaultEmpty]
    actor_ip: Mapped[StrDefaultEmpty]

    has_email: Mapped[BoolDefaultFalse]  # it was published with an `EventEmail`, which may be deleted
    thread_hash: Mapped[str | None]  # of `thread_key`, which can contain a recipient's id

    sensitive: Mapped[BoolDefaultFalse]  # its content is never displayed
    needs_redaction: Mapped[BoolDefaultFalse]  # sensitive and not yet redacted

    content_hash: Mapped[int | None]  # equal for events that the runaway guard counts as identical
    webhook_path: Mapped[list[Any] | None]  # see `publishing.webhook_loops`

    topics: Mapped[list[Any] | None]  # the topics that the publisher passed
    rule_matches: Mapped[list[Any] | None]  # the matched rules, each with the topic and text it added

    audience: Mapped[dict[str, Any] | None]  # remaining and excluded recipients of an unfinished fan-out
    fan_out_at: Mapped[datetime | None]  # None once the fan-out is complete
    fan_out_cursor: Mapped[IntDefaultZero]  # the recipient id at which the topic fan-out resumes

    # The id range of a large event's deliveries, so that listing them needs no full scan.
    first_delivery_id: Mapped[int | None]
    last_delivery_id: Mapped[int | None]

    @property
    def is_expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= clock.now()

    @property
    def is_scheduled(self) -> bool:
        """Whether its fan-out has yet to start."""
        return self.fan_out_at is not None and self.fan_out_cursor == 0

    @property
    def state(self) -> EventState:
        if self.withdrawn_at:
            return EventState.WITHDRAWN
        if self.is_expired:
            return EventState.EXPIRED
        return EventState.SCHEDULED if self.is_scheduled else EventState.PUBLISHED


def select_event_tenant(event_id: Any) -> ScalarSelect[str | None]:
    """Select the tenant of the event `event_id`, which is a column of the enclosing query."""
    events = Event.__table__.alias()
    return select(events.c.tenant).where(events.c.id == event_id).correlate_except(events).scalar_subquery()
