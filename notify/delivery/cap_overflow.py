"""Reads the severities of the deliveries that exceed an hourly cap."""

from sqlalchemy import select

from notify.catalog.event_content import find_rule_match
from notify.db.transactions import get_connection
from notify.message import Severity
from notify.models.deliveries import Delivery
from notify.models.events import Event
from notify.queue.predicates import build_id_condition


def load_severities(delivery_ids: list[int]) -> dict[int, Severity]:
    """Return the severity that each of `delivery_ids` would show: its rule's, or else its event's."""
    if not delivery_ids:
        return {}
    query = (
        select(Delivery.id, Delivery.rule_id, Event.severity, Event.rule_matches)
        .join(Event, Event.id == Delivery.event_id)
        .where(build_id_condition(delivery_ids))
    )
    return {
        delivery_id: Severity(find_rule_match(rule_matches, rule_id).get("severity") or severity)
        for delivery_id, rule_id, severity, rule_matches in get_connection().execute(query)
    }


def find_highest_severity(delivery_ids: list[int]) -> Severity:
    severities = load_severities(delivery_ids).values()
    return max(severities, key=lambda severity: severity.rank, default=Severity.INFO)
