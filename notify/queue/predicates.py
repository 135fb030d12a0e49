"""SQL conditions on `deliveries`.

Statuses and reasons are literals, not bound parameters: a planner uses a partial index only if the query
repeats the index's condition literally.
"""

from sqlalchemy import ColumnElement, exists, literal_column, select

from notify.db import bulk, hints
from notify.db.base import NO_ID
from notify.models.deliveries import Delivery
from notify.models.destinations import Destination
from notify.models.events import Event

# PostgreSQL's statistics mostly date from an empty queue, so it would scan all of it by the status index.
UNINDEXED_STATUS = hints.disable_text_index(Delivery.status)
IS_PENDING = UNINDEXED_STATUS == literal_column("'pending'")  # noqa: SIM300 - operand order of the indexes
IS_CLAIMABLE = IS_PENDING & Delivery.bundle_key.is_(None)
IS_AWAITING_BUNDLE = IS_PENDING & Delivery.bundle_key.is_not(None)  # selects the index on `bundle_key`
IS_AWAITING_BUNDLE_BY_TIME = IS_PENDING & hints.disable_text_index(Delivery.bundle_key).is_not(None)
IS_OUTAGE_FAILURE = (Delivery.reason == literal_column("'outage'")) & Delivery.claim_token.is_(None)
HAS_DESTINATION = Delivery.destination_id > literal_column("0")
HAS_NO_DESTINATION = hints.disable_integer_index(Delivery.destination_id) == literal_column("0")  # mail
IS_COVERED = Delivery.covered_by_id > literal_column("0")
HAS_OUTCOME = Delivery.outcome > literal_column("''")
HAS_REASON = Delivery.reason > literal_column("''")
# With bound parameters, PostgreSQL's generic plan would expect many matching rows and scan the table.
IS_UNFINISHED = Delivery.status.in_([literal_column("'pending'"), literal_column("'sending'")])
# True of every pending delivery. It keeps a scan of one recipient's deliveries out of their finished history.
# The status is a range, because with an equality PostgreSQL may scan the primary key for the first match.
IS_AFTER_OLDEST_PENDING = Delivery.id >= (
    select(Delivery.id)
    .where(Delivery.status.between(literal_column("'pending'"), literal_column("'pending'")))
    .order_by(Delivery.status, Delivery.id)
    .limit(1)
    .correlate(None)
    .scalar_subquery()
)
HAS_REDACTED_EVENT = exists().where(Event.id == Delivery.event_id, Event.sensitive, ~Event.needs_redaction)
HAS_VALID_DESTINATION = (Delivery.destination_id == NO_ID) | Delivery.destination_id.in_(
    select(Destination.id)
)


def build_id_condition(delivery_ids: list[int]) -> ColumnElement[bool]:
    return bulk.build_indexed_in(Delivery.id, bulk.select_integers(delivery_ids))
