"""Merges the unsent deliveries of two recipients, so that the remaining one keeps the routes of both."""

from collections.abc import Collection

from sqlalchemy import select

from notify.catalog import event_types
from notify.db import bulk, hints
from notify.db.base import NO_ID
from notify.db.transactions import get_connection
from notify.destinations import personal, store
from notify.models.deliveries import Delivery, DeliveryMedium, DeliveryStatus
from notify.models.reasons import DeliveryReason
from notify.queue import deletion, plans
from notify.queue.plans import DeliveryPlan
from notify.queue.predicates import IS_COVERED, IS_UNFINISHED
from notify.queue.reassignment import reassign_deliveries, set_push_device
from notify.queue.rows import StoredRoute
from notify.recipients import devices
from notify.recipients.contact_points import Contact
from notify.routing import pinned_addresses, replanning, rescheduling
from notify.routing.route_selection import get_target_address_id

_SELECT_OPEN_IDS = select(Delivery.id).where(
    bulk.build_indexed_in(Delivery.recipient_id, bulk.select_integers("recipient_ids")),
    hints.disable_indexes(IS_UNFINISHED | IS_COVERED),
)
_DELIVERY_KEYS = bulk.build_rows_subquery("pairs", event_id=int, recipient_id=int)
_SELECT_IDS_BY_KEY = select(Delivery.id).where(
    Delivery.event_id == _DELIVERY_KEYS.c.event_id, Delivery.recipient_id == _DELIVERY_KEYS.c.recipient_id
)


def _lock_open_plans(recipient_ids: list[int]) -> list[DeliveryPlan]:
    open_ids = get_connection().scalars(_SELECT_OPEN_IDS, {"recipient_ids": recipient_ids})
    return plans.lock_plans(list(open_ids))


def _lock_event_plans(pairs: list[tuple[int, int]]) -> list[DeliveryPlan]:
    """Lock the deliveries of `pairs`, which are (event id, recipient id)."""
    return plans.lock_plans(list(get_connection().scalars(_SELECT_IDS_BY_KEY, {"pairs": pairs})))


def list_private_delivery_ids(recipient_ids: list[int]) -> set[int]:
    """Return the unsent deliveries that name one of `recipient_ids`, and the rest of their bundles."""
    open_plans = _lock_open_plans(recipient_ids)
    named_ids = {
        plan.id for plan in open_plans if any(route.subscription_id is None for route in plan.routes)
    }
    bundle_ids = {plan.bundle_id for plan in open_plans if plan.id in named_ids and plan.bundle_id}
    return named_ids | {plan.id for plan in open_plans if plan.bundle_id in bundle_ids}


def redirect_pushes(source_id: int, target_id: int) -> None:
    """Point the unsent pushes of `source_id` at the device of `target_id` that replaces theirs.

    That is the device with the same token, or else with the same device id. A pinned push keeps its token.
    This must run before the contact points move.
    """
    target_devices = devices.list_devices(target_id)
    devices_by_address = {device.address_id: device for device in target_devices}
    devices_by_name = {device.name: device for device in target_devices}
    replacements = {device.id: devices_by_name.get(device.name) for device in devices.list_devices(source_id)}
    redirected_keys = set()
    for plan in _lock_open_plans([source_id]):
        event_type = event_types.get_types_by_key()[plan.type_key]
        if plan.medium is not DeliveryMedium.PUSH or pinned_addresses.is_pinned(event_type):
            continue
        device = devices_by_address.get(plan.address_id or NO_ID) or replacements.get(plan.device_id)
        if device and (plan.event_id, device.id) not in redirected_keys:
            redirected_keys.add((plan.event_id, device.id))
            set_push_device(plan.id, device.id, _select_destination_id(plan, device))


def _select_destination_id(plan: DeliveryPlan, device: Contact) -> int:
    """Return the destination of `plan`, or the one of `device` if that has another channel."""
    current = store.get_destinations_by_id().get(plan.destination_id)
    if _is_started(plan) or (current and current.channel == device.channel):
        return plan.destination_id
    replacement = personal.find_active_destination(device.channel)
    return replacement.id if replacement else plan.destination_id


def merge_deliveries(
    target_ids: dict[int, int], replacement_subscription_ids: dict[int, int], retained_ids: Collection[int]
) -> int:
    """Call `reassign_deliveries` and replan the result. Return the count of unfinished ones that moved."""
    source_plans = _lock_open_plans(list(target_ids))
    pairs = [(plan.event_id, target_ids[plan.recipient_id]) for plan in source_plans]
    target_plans = {
        (plan.event_id, plan.recipient_id, plan.destination_id, plan.device_id): plan
        for plan in _lock_event_plans(pairs)
    }

    def find_target_plan(source: DeliveryPlan) -> DeliveryPlan | None:
        target_id = target_ids[source.recipient_id]
        return target_plans.get((source.event_id, target_id, source.destination_id, source.device_id))

    def replace_subscriptions(routes: list[StoredRoute]) -> list[StoredRoute]:
        return [
            route._replace(subscription_id=replacement_subscription_ids[route.subscription_id])
            if route.subscription_id in replacement_subscription_ids
            else route
            for route in routes
        ]

    # A sent step must move with the later ones, or an `undelivered` step would find only the target's skip.
    redundant_ids = [
        target.id
        for plan in _lock_event_plans([(plan.event_id, plan.recipient_id) for plan in source_plans])
        if plan.status is DeliveryStatus.SENT
        and (target := find_target_plan(plan))
        and target.reason is DeliveryReason.NO_ADDRESS
    ]
    other_routes_by_id = {}
    for source in source_plans:
        kept, routes, target = source, source.routes, find_target_plan(source)
        if target and source.id not in retained_ids and _is_same_message(source, target):
            kept, redundant = (source, target) if replanning.has_no_route(target) else (target, source)
            routes = [*kept.routes, *redundant.routes]
            redundant_ids.append(redundant.id)
        if other_routes := list(dict.fromkeys(replace_subscriptions(routes)))[1:]:
            other_routes_by_id[kept.id] = other_routes
    if other_routes_by_id:
        plans.write_other_routes(other_routes_by_id)
    if redundant_ids:
        deletion.delete_deliveries(redundant_ids)
    moved_count = reassign_deliveries(target_ids, replacement_subscription_ids, retained_ids)
    rescheduling.reschedule_recipients(list(set(target_ids.values())))
    return moved_count


def _is_started(plan: DeliveryPlan) -> bool:
    return plan.status is DeliveryStatus.SENDING or plan.is_attempted


def _is_same_message(source: DeliveryPlan, target: DeliveryPlan) -> bool:
    """Return whether one row suffices: `source` is not in flight, and has the address of `target`."""
    if source.is_personal and target.reason is DeliveryReason.NO_ADDRESS:
        return True  # the contact of `source` has moved, so the delivery can be sent only if it moves too
    if _is_started(source):
        return False
    moved_source = source._replace(current_address_id=target.current_address_id)
    return get_target_address_id(moved_source) == get_target_address_id(target)
