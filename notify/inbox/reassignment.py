"""Moves notices between recipients, for a merge. A notice stays if the target has one for the same event."""

from collections.abc import Collection

from sqlalchemy import Update, delete, exists, select, tuple_, update
from sqlalchemy.orm import aliased

from notify.db import bulk, hints
from notify.db.transactions import get_connection
from notify.inbox import groups, invalidations
from notify.models.deliveries import Delivery
from notify.models.notices import Notice

# Marks a merged guest's notices. No event has this group key, so they never join a group.
MERGED_GUEST_GROUP_KEY = "merged guest"


def _build_move_statement(target_ids: dict[int, int]) -> Update:
    pairs = bulk.build_rows_subquery(list(target_ids.items()), source_id=int, target_id=int)
    other = aliased(Notice)
    is_duplicate = exists().where(other.event_id == Notice.event_id, other.recipient_id == pairs.c.target_id)
    return (
        update(Notice)
        .where(Notice.recipient_id == pairs.c.source_id, ~is_duplicate)
        .values(recipient_id=pairs.c.target_id)
    )


def reassign_guest_notices(target_ids: dict[int, int], retained_delivery_ids: Collection[int] = ()) -> None:
    """Move the notices of each key of `target_ids` to its value, hidden: its address may be unverified.

    The notices of `retained_delivery_ids` stay with the guest, because the pre-send check reads them.
    """
    retained_notice_ids = (
        select(Notice.id)
        .join(
            Delivery, (Delivery.event_id == Notice.event_id) & (Delivery.recipient_id == Notice.recipient_id)
        )
        .where(bulk.build_indexed_in(Delivery.id, bulk.select_integers(list(retained_delivery_ids))))
        .correlate(None)
    )
    get_connection().execute(
        _build_move_statement(target_ids)
        .where(Notice.id.not_in(retained_notice_ids))
        .values(
            hidden=True, listed=False, group_key=MERGED_GUEST_GROUP_KEY, others_count=0, others_amount=None
        )
    )


def delete_guest_notices(pairs: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Delete the merged guests' notices among `pairs`, which are (event id, recipient id). Return those."""
    rows = bulk.build_rows_subquery(pairs, event_id=int, recipient_id=int)
    statement = delete(Notice).where(
        tuple_(Notice.event_id, Notice.recipient_id).in_(select(rows)),
        hints.disable_indexes(Notice.group_key == MERGED_GUEST_GROUP_KEY),
    )
    deleted = get_connection().execute(statement.returning(Notice.event_id, Notice.recipient_id))
    return [(event_id, recipient_id) for event_id, recipient_id in deleted]


def _copy_chosen_actions(source_id: int, target_id: int) -> None:
    """Copy the choices on the notices that stay with `source_id`, so that the person cannot choose again."""
    query = select(Notice.event_id, Notice.action_id).filter_by(recipient_id=source_id)
    for event_id, action_id in get_connection().execute(query.where(Notice.action_id.is_not(None))).all():
        statement = update(Notice).filter_by(event_id=event_id, recipient_id=target_id, action_id=None)
        get_connection().execute(statement.values(action_id=action_id))


def reassign_user_notices(source_id: int, target_id: int) -> None:
    """Move the notices of `source_id` to the inbox of `target_id`, and combine their groups."""
    query = select(Notice.group_key, Notice.read_through).distinct().filter_by(recipient_id=source_id)
    group_rows = get_connection().execute(query.where(Notice.group_key.is_not(None))).all()
    groups.lock_groups(group_key for group_key, _ in group_rows)
    get_connection().execute(_build_move_statement({source_id: target_id}))
    _copy_chosen_actions(source_id, target_id)
    for group_key, read_through in group_rows:
        groups.recompute_groups(
            group_key or "",
            bulk.build_rows_subquery([(target_id, read_through)], recipient_id=int, read_through=int),
        )
    invalidations.invalidate_inbox(target_id)
