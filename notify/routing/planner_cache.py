"""Shares planners and their plans between the events of one batch, most of which are alike."""

from datetime import datetime
from typing import Any

from notify.catalog.event_types import EventType
from notify.inbox import groups
from notify.models.events import Event
from notify.routing.planner import DeliveryPlanner, EventRoute, RecipientPlan
from notify.routing.recipient_state import RecipientState


class PlannerCache:
    def __init__(self, now: datetime) -> None:
        self._now = now
        self._planners: dict[tuple[Any, ...], DeliveryPlanner] = {}
        self._plans: dict[tuple[Any, ...], RecipientPlan | None] = {}

    def get_planner(self, event: Event, event_type: EventType) -> DeliveryPlanner:
        key = _, group_key, is_expired, has_email = (
            event_type.key,
            groups.build_group_key(event),
            event.is_expired,
            event.has_email,
        )
        if key not in self._planners:
            self._planners[key] = DeliveryPlanner(event_type, group_key, self._now, is_expired, has_email)
        return self._planners[key]

    def plan_for_recipient(
        self, planner: DeliveryPlanner, state: tuple[Any, ...], routes: tuple[EventRoute, ...]
    ) -> RecipientPlan | None:
        """`planner` is from `get_planner`, and `state` has the values of a `RecipientState`."""
        if (key := (id(planner), state, routes)) not in self._plans:
            self._plans[key] = planner.plan_for_recipient(RecipientState(*state), routes)
        return self._plans[key]
