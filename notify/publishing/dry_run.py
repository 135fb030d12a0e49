"""Dry run: a real publish that is rolled back, to report who would get what and why."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import islice

from sqlalchemy import select

from notify.channels.contract import Medium
from notify.db import bulk
from notify.db.base import NO_ID
from notify.db.transactions import get_connection, write_transaction
from notify.destinations import store
from notify.models.deliveries import Delivery, DeliveryMedium, DeliveryStatus
from notify.models.events import Event
from notify.models.reasons import DeliveryReason
from notify.models.recipients import Recipient
from notify.publishing.fan_out import Audience
from notify.publishing.new_event import NewEvent
from notify.publishing.publish import publish_event
from notify.publishing.publish_result import PublishResult
from notify.routing.planner import RecipientPlan

MAX_LISTED_RECIPIENTS = 1_000


@dataclass(frozen=True, slots=True)
class DryRunOutcome:
    recipient: str | None
    destination: str | None
    topic: str | None  # None for a recipient in `to`
    onsite: bool
    sent: bool
    due_at: datetime | None
    reason: DeliveryReason | None
    explanation: str
    medium: DeliveryMedium = DeliveryMedium.EMAIL


@dataclass(frozen=True, slots=True)
class DryRunResult:
    publish_result: PublishResult
    rule_names: list[str]
    outcomes: list[DryRunOutcome]


class _RollbackError(Exception):
    pass


@contextmanager
def publish_and_roll_back(new_event: NewEvent, audience: Audience | None = None) -> Iterator[DryRunResult]:
    """Publish `new_event`, and roll back after the block. `send_at` is ignored, as if that time had come."""
    with suppress(_RollbackError), write_transaction():
        result = publish_event(new_event.model_copy(update={"send_at": None}), audience)
        rule_matches = get_connection().scalar(select(Event.rule_matches).where(Event.id == result.id)) or []
        yield DryRunResult(result, [match["name"] for match in rule_matches], _list_outcomes(result))
        raise _RollbackError


def simulate_publish(new_event: NewEvent, audience: Audience | None = None) -> DryRunResult:
    with publish_and_roll_back(new_event, audience) as dry_run:
        return dry_run


def _list_outcomes(result: PublishResult) -> list[DryRunOutcome]:
    fan_out_result = result.fan_out_result
    plans = dict(
        islice(
            ((row_id, plan) for plan, ids in fan_out_result.recipient_ids_by_plan.items() for row_id in ids),
            MAX_LISTED_RECIPIENTS,
        )
    )
    recipients = select(Recipient.id, Recipient.key).where(
        bulk.build_indexed_in(Recipient.id, bulk.select_integers(list(plans)))
    )
    outcomes = {
        row_id: _build_outcome(plans[row_id], key, None)
        for row_id, key in get_connection().execute(recipients.order_by(Recipient.id))
    }
    has_steps = result.event_type.personal_mediums or result.event_type.has_undelivered_step
    return [
        *(_add_step_outcomes(result.id, outcomes) if has_steps else outcomes.values()),
        *(
            replace(
                _build_outcome(plan, None, destination.key),
                medium=DeliveryMedium.CHAT if destination.medium is Medium.CHAT else DeliveryMedium.WEBHOOK,
            )
            for row_id, plan in fan_out_result.plans_by_destination.items()
            for destination in [store.get_destinations_by_id()[row_id]]
        ),
    ]


def _add_step_outcomes(event_id: int | None, outcomes: dict[int, DryRunOutcome]) -> list[DryRunOutcome]:
    """Return each recipient's email outcome, then one per other delivery, as the stored rows have them."""
    query = select(Delivery.__table__).where(
        Delivery.event_id == event_id, Delivery.recipient_id.in_(bulk.select_integers(list(outcomes)))
    )
    outcomes_by_recipient = {recipient_id: [outcome] for recipient_id, outcome in outcomes.items()}
    for row in get_connection().execute(query.order_by(Delivery.id)):
        is_sent = row.status is not DeliveryStatus.SKIPPED
        destination = store.get_destinations_by_id().get(row.destination_id)
        outcome = replace(
            outcomes[row.recipient_id],
            destination=destination.key if destination else None,
            sent=is_sent,
            due_at=row.due_at if is_sent else None,
            reason=row.reason,
            explanation=row.reason.explain_for_medium(row.medium)
            if row.reason
            else "It is sent immediately.",
            medium=row.medium,
        )
        if row.destination_id == NO_ID:
            outcomes_by_recipient[row.recipient_id][0] = outcome
        else:
            outcomes_by_recipient[row.recipient_id].append(outcome)
    return [outcome for items in outcomes_by_recipient.values() for outcome in items]


def _build_outcome(plan: RecipientPlan, recipient: str | None, destination: str | None) -> DryRunOutcome:
    delivery = plan.delivery
    if delivery is None:
        explanation = "This type has no email."
    else:
        explanation = delivery.reason.explanation if delivery.reason else "It is sent immediately."
    return DryRunOutcome(
        recipient=recipient,
        destination=destination,
        topic=plan.route.topic or None,
        onsite=plan.is_onsite,
        sent=delivery is not None and not delivery.is_skipped,
        due_at=delivery.due_at if delivery and not delivery.is_skipped else None,
        reason=delivery.reason if delivery else None,
        explanation=explanation,
    )
