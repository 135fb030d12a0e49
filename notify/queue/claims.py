"""Claims deliveries for a sender by conditional update, under a token and a lease."""

from datetime import datetime

from sqlalchemy import ColumnElement, Executable, bindparam

from notify.core import clock
from notify.db import bulk, prepared
from notify.db.base import Timestamp
from notify.db.transactions import get_connection
from notify.models.deliveries import Delivery
from notify.models.reasons import DeliveryReason
from notify.queue.predicates import build_id_condition
from notify.queue.rows import CLAIMED_COLUMNS, ClaimedDelivery
from notify.queue.state_machine import Transition, build_update


def _build_claim_statements(condition: ColumnElement[bool]) -> dict[Transition, Executable]:
    return {
        transition: build_update(transition)
        .where(condition)
        .values(claim_token=bindparam("token"), lease_until=bindparam("until", type_=Timestamp))
        .returning(*CLAIMED_COLUMNS)
        for transition in (Transition.CLAIM, Transition.CLAIM_PROBE)
    }


_CLAIM_BY_ID = _build_claim_statements(bulk.build_indexed_in(Delivery.id, bulk.select_integers("ids")))
_CLAIM_BY_BUNDLE = _build_claim_statements(
    Delivery.bundle_id.is_not(None) & bulk.build_indexed_in(Delivery.bundle_id, bulk.select_integers("ids"))
)


def claim_deliveries(
    delivery_ids: list[int], token: str, lease_until: datetime, *, is_probe: bool = False
) -> list[ClaimedDelivery]:
    """Claim `delivery_ids` and the other members of their bundles. Return them by priority, then id."""
    transition = Transition.CLAIM_PROBE if is_probe else Transition.CLAIM

    def execute_claim(statement: Executable, ids: list[int]) -> list[ClaimedDelivery]:
        rows = prepared.fetch_rows(statement, {"token": token, "until": lease_until, "ids": ids})
        return [ClaimedDelivery(*row) for row in rows]

    deliveries = execute_claim(_CLAIM_BY_ID[transition], delivery_ids)
    if bundle_ids := {delivery.bundle_id for delivery in deliveries if delivery.bundle_id is not None}:
        deliveries += execute_claim(_CLAIM_BY_BUNDLE[transition], list(bundle_ids))
    deliveries.sort(key=lambda delivery: (delivery.priority, delivery.id))
    return deliveries


def increment_attempts(delivery_ids: list[int]) -> None:
    """Count an attempt of the claimed `delivery_ids` before it is made."""
    statement = build_update(Transition.COUNT_ATTEMPT).where(build_id_condition(delivery_ids))
    get_connection().execute(statement.values(attempts=Delivery.attempts + 1))


def fail_poison_message(delivery_ids: list[int]) -> None:
    """Fail the claimed `delivery_ids` with the reason POISON_MESSAGE, and release their claim."""
    get_connection().execute(
        build_update(Transition.FAIL_POISON_MESSAGE)
        .where(build_id_condition(delivery_ids))
        .values(
            reason=DeliveryReason.POISON_MESSAGE, finished_at=clock.now(), claim_token=None, lease_until=None
        )
    )
