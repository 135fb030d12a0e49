"""Finds whether a topic has a subscriber whom a message can reach, reading at most two of them."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import Executable, and_, func, or_, select

from notify.db import bulk, prepared
from notify.destinations import store
from notify.models.addresses import Address, OptOutScope
from notify.models.recipients import Recipient
from notify.models.routing import IS_ACTIVE_SUBSCRIPTION, Subscription
from notify.recipients.opt_outs import select_opt_out_time


class Audience(NamedTuple):
    topic: str
    type_key: str = ""  # if set, an opt-out from this type makes a follower unreachable


class Reachability(NamedTuple):
    is_reachable: bool
    # The only reachable subscription, if there is exactly one.
    subscription_id: int | None = None
    recipient_id: int | None = None
    destination_id: int | None = None


_SELECT_SUBSCRIBERS = select(Subscription.id, Subscription.recipient_id, Subscription.destination_id).where(
    bulk.build_indexed_in(Subscription.id, bulk.select_integers("ids"))
)


@prepared.cache_statement
def _build_reachability_query() -> Executable:
    """Select each of `audiences`, its first reachable subscription or 0, and whether it has a second."""
    rows = bulk.build_rows_subquery("audiences", topic=str, type_key=str)
    has_not_opted_out = and_(
        select_opt_out_time(OptOutScope.ALL).is_(None),
        select_opt_out_time(OptOutScope.TYPE, rows.c.type_key).is_(None),
    )
    accepts_mail = and_(
        Recipient.email != "",
        Address.suppression_cause.is_(None),
        or_(Subscription.staff, Subscription.locked, has_not_opted_out),
    )
    has_inbox = ~Subscription.staff & ~Recipient.key.contains("/")  # a site's user who follows the topic
    is_reachable_recipient = (
        select(Recipient.id)
        .outerjoin(Address, Address.id == Recipient.email_address_id)
        .where(Recipient.id == Subscription.recipient_id, accepts_mail | has_inbox)
        .correlate_except(Recipient, Address)
        .scalar_subquery()
        .is_not(None)
    )
    reachable_ids = (
        select(Subscription.id)
        .where(
            Subscription.topic == rows.c.topic,
            IS_ACTIVE_SUBSCRIPTION,
            Subscription.destination_id.in_(bulk.select_integers("destination_ids")) | is_reachable_recipient,
        )
        .correlate(rows)
        .limit(1)
    )
    return select(
        rows.c.topic,
        rows.c.type_key,
        func.coalesce(reachable_ids.scalar_subquery(), 0),
        reachable_ids.offset(1).exists(),
    )


def load_reachability(audiences: Collection[Audience]) -> dict[Audience, Reachability]:
    if not audiences:
        return {}
    params = {
        "audiences": list(map(tuple, audiences)),
        "destination_ids": list(store.get_destinations_by_id()),
    }
    results = prepared.fetch_rows(_build_reachability_query(), params)
    sole_ids = [first_id for _, _, first_id, has_second in results if first_id and not has_second]
    sole_subscribers = {
        row.id: Reachability(True, *row)
        for row in prepared.fetch_rows(_SELECT_SUBSCRIBERS, {"ids": sole_ids})
    }
    return {
        Audience(topic, type_key): Reachability(True)
        if has_second
        else sole_subscribers.get(first_id, Reachability(False))
        for topic, type_key, first_id, has_second in results
    }
