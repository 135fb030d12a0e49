"""Convert stored events to the `EventContent` that the renderer takes."""

from collections.abc import Iterable
from dataclasses import replace
from decimal import Decimal, localcontext
from typing import Any

from notify.catalog.event_types import EventType
from notify.core import limits
from notify.message import EventContent, Severity
from notify.models.events import Event


def find_rule_match(rule_matches: Iterable[dict[str, Any]] | None, rule_id: int | None) -> dict[str, str]:
    """Return the item of an event's `rule_matches` for `rule_id`, or an empty dict."""
    return next((match for match in rule_matches or () if match["rule_id"] == rule_id), {})


def build_event_content(
    event: Event, event_type: EventType, locale: str = "", rule_id: int | None = None
) -> EventContent:
    """Return the content of `event`, with the type's title in `locale`.

    With `rule_id`, the title, message and severity of that rule's match replace the event's.
    """
    match = find_rule_match(event.rule_matches, rule_id) if rule_id else {}
    return EventContent(
        type_title=event_type.get_label("title", locale),
        time=event.send_at or event.created_at,
        title=match.get("title") or event.title,
        message=match.get("message") or event.message,
        link=event.link,
        image_url=event.image_url,
        severity=Severity(match["severity"]) if match.get("severity") else event.severity,
        actor_name=event.actor_name,
        actor_url=event.actor_url,
        actor_avatar_url=event.actor_avatar_url,
        data=event.data or {},
        amount=None if event.amount is None else Decimal(event.amount),
        currency=event.currency,
        sensitive=event_type.declaration.sensitive,
    )


def build_group_content(newest: EventContent, amounts: Iterable[tuple[str | None, int]]) -> EventContent:
    """Return `newest` with the event count and the total amount of its group.

    `amounts` holds an `(amount, event count)` pair for each distinct amount in the group.
    """
    amount_counts = list(amounts)
    with localcontext(prec=3 * limits.MAX_AMOUNT_DIGITS):
        subtotals = [Decimal(amount) * count for amount, count in amount_counts if amount is not None]
        total = sum(subtotals, Decimal(0)) if subtotals else None
    return replace(newest, count=sum(count for _, count in amount_counts), amount=total)
