"""Translates a delivery filter into SQL conditions that indexes can serve."""

import re
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from functools import partial
from typing import Annotated
from zoneinfo import ZoneInfo

from pydantic import ConfigDict, Field
from sqlalchemy import (
    and_,
    false,
    func,
    or_,
    select,
    true,
)

from notify.channels.contract import Medium
from notify.core.validators import ShortText, StrictModel
from notify.db.pagination import contains_text, unquote_search_text
from notify.db.transactions import get_connection, is_sqlite
from notify.delivery import queues
from notify.destinations import store
from notify.models.addresses import Address, FormerAddress
from notify.models.deliveries import Delivery, DeliveryMedium, DeliveryStatus
from notify.models.events import Event, select_event_tenant
from notify.models.reasons import DeliveryReason
from notify.models.recipients import Recipient
from notify.models.reports import Figure
from notify.queue.predicates import HAS_DESTINATION, HAS_OUTCOME, HAS_REASON, IS_UNFINISHED
from notify.recipients import contact_points
from notify.recipients.addresses import IS_EMAIL_ADDRESS
from notify.reporting import delivery_search, reports
from notify.reporting.delivery_scans import IndexScan, SqlCondition
from notify.reporting.reports import PeriodDays, ReportFilter
from notify.settings import stored_settings
from notify.statistics import figures

ALL_MAIL_KEY = "_email"  # cannot collide with a destination key, which never starts with "_"
MAX_SORTED_IDS = 10_000  # this many ids are sorted in a few milliseconds
MAX_ID_ORDER_SKEW = timedelta(minutes=1)  # how far id order can differ from `created_at` order

RowId = Annotated[int, Field(ge=0, lt=2**63)]
FilterDate = Annotated[date, Field(ge=date(1971, 1, 1), le=date(9000, 1, 1))]

_DELIVERY_ID = re.compile(r"#?([0-9]{1,18})|<?\w{16,}-([0-9]{1,18})(@.*)?")  # an id or a Message-ID


class DeliveryFilter(StrictModel):
    model_config = ConfigDict(populate_by_name=True)

    status: DeliveryStatus | None = None
    reason: DeliveryReason | None = None
    destination: ShortText = Field(
        default="", description=f"A destination's key, or `{ALL_MAIL_KEY}` for all email."
    )
    medium: DeliveryMedium | None = None
    type: ShortText = ""
    tenant: ShortText = ""
    recipient: ShortText = Field(default="", description="The site's id for the recipient.")
    address: ShortText = Field(default="", description="A recipient's or a guest's email address.")
    figure: Figure | None = Field(default=None, description="What a figure of Reports counts over `days`.")
    days: PeriodDays = 7
    through: ShortText = Field(default="", description="The key of the last attempt's destination.")
    event: RowId | None = None
    since: FilterDate | None = Field(
        default=None, alias="from", description="The first day, in the site's time zone."
    )
    until: FilterDate | None = Field(default=None, alias="to", description="The last day, inclusive.")
    q: ShortText = Field(
        default="",
        description="An address, a phone number, a recipient's id or a delivery's id. Any other value, "
        "or quoted text, is searched for in titles, names, addresses and server errors.",
    )


@dataclass(slots=True)
class DeliveryQueryPlan:
    """A delivery matches if its id is in the range and it meets every condition."""

    start_id: int = 0
    end_id: int = 2**63 - 1
    index_scans: list[IndexScan] = field(default_factory=list)
    # Each of these has an index and matches few rows.
    selective_conditions: list[SqlCondition] = field(default_factory=list)
    residual_conditions: list[SqlCondition] = field(default_factory=list)
    is_exact_match: bool = False  # `q` identified a recipient or a delivery, so no text is scanned
    search_text: str = ""  # the text that one of `residual_conditions` searches for
    tenant: str = ""  # likewise, the tenant
    # Returns a higher `start_id`. It is slow, so it is called only if the newest rows do not fill a page.
    find_start_id: Callable[[], int] = lambda: 0

    @property
    def conditions(self) -> list[SqlCondition]:
        return [
            *(scan.condition for scan in self.index_scans),
            *self.selective_conditions,
            *self.residual_conditions,
        ]


def build_filter_condition(delivery_filter: DeliveryFilter) -> SqlCondition:
    """Return `delivery_filter` as one SQL condition, for bulk retry and cancellation."""
    plan = build_query_plan(delivery_filter)
    bounds = [Delivery.id >= plan.start_id] if plan.start_id else []
    if plan.end_id != DeliveryQueryPlan().end_id:
        bounds.append(Delivery.id < plan.end_id)
    return and_(true(), *bounds, *plan.conditions)


def build_query_plan(delivery_filter: DeliveryFilter) -> DeliveryQueryPlan:
    plan = DeliveryQueryPlan()
    if delivery_filter.status:
        plan.index_scans.append(IndexScan(Delivery.status, delivery_filter.status))
    if delivery_filter.reason:
        plan.index_scans.append(IndexScan(Delivery.reason, delivery_filter.reason, HAS_REASON))
    if delivery_filter.medium:
        plan.residual_conditions.append(Delivery.medium == delivery_filter.medium)
    if delivery_filter.type:
        plan.index_scans.append(IndexScan(Delivery.type_key, delivery_filter.type))
    if delivery_filter.tenant:
        plan.tenant = delivery_filter.tenant
        plan.residual_conditions.append(select_event_tenant(Delivery.event_id) == delivery_filter.tenant)
    if delivery_filter.recipient:
        query = select(Recipient.id).where(Recipient.key == delivery_filter.recipient)
        _add_recipient_filter(plan, list(get_connection().scalars(query)))
    if address := delivery_filter.address.strip().lower():
        _add_address_filter(plan, address)
    if delivery_filter.through:
        plan.residual_conditions.append(figures.select_last_destination_key() == delivery_filter.through)
    if delivery_filter.figure:
        _add_figure_filter(plan, delivery_filter, delivery_filter.figure)
    if delivery_filter.destination:
        _add_destination_filter(plan, delivery_filter.destination)
    if delivery_filter.event is not None:
        _add_event_filter(plan, delivery_filter.event)
    if delivery_filter.since:
        start = get_local_midnight(delivery_filter.since)
        plan.start_id = max(plan.start_id, _find_first_id_since(start - MAX_ID_ORDER_SKEW))
        plan.residual_conditions.append(Delivery.created_at >= start)
    if delivery_filter.until:
        end = get_local_midnight(delivery_filter.until + timedelta(days=1))
        plan.end_id = min(plan.end_id, _find_first_id_since(end + MAX_ID_ORDER_SKEW))
        plan.residual_conditions.append(Delivery.created_at < end)
    if text := delivery_filter.q.strip():
        _add_search_filter(plan, text)
    return plan


def _add_recipient_filter(plan: DeliveryQueryPlan, ids: list[int]) -> None:
    if len(ids) == 1:
        plan.index_scans.append(IndexScan(Delivery.recipient_id, ids[0]))
    else:
        plan.selective_conditions.append(Delivery.recipient_id.in_(ids) if ids else false())


def _add_figure_filter(plan: DeliveryQueryPlan, delivery_filter: DeliveryFilter, figure: Figure) -> None:
    is_in_period = Delivery.finished_at >= figures.list_bucket_starts(delivery_filter.days)[0]
    plan.residual_conditions += [figures.IS_FINISHED, is_in_period, figures.build_figure_condition(figure)]
    report_filter = ReportFilter(
        **delivery_filter.model_dump(include=set(ReportFilter.model_fields), exclude_none=True)
    )
    if figure in (Figure.SENT, Figure.DELIVERED):
        plan.find_start_id = partial(reports.find_first_possible_id, report_filter, figure)
        plan.index_scans.append(IndexScan(Delivery.status, DeliveryStatus.SENT))
        return
    plan.start_id = reports.find_first_possible_id(report_filter, figure)
    if figure is Figure.FAILED:
        plan.index_scans.append(IndexScan(Delivery.status, DeliveryStatus.FAILED))
        return
    outcomes = [outcome.value for outcome in figures.OUTCOMES_BY_FIGURE.get(figure, ())]
    id_query = select(Delivery.id).where(Delivery.id >= plan.start_id).correlate(None)
    reported_ids = id_query.where(HAS_OUTCOME, Delivery.outcome.in_(outcomes))
    rejected_ids = id_query.where(figures.build_rejected_address_condition())
    plan.selective_conditions.append(
        Delivery.id.in_(reported_ids.union(rejected_ids) if figure is Figure.BOUNCED else reported_ids)
    )


def _add_address_filter(plan: DeliveryQueryPlan, address: str) -> None:
    """Match the deliveries to `address`, which are indexed through its current and former holders."""
    _add_recipient_filter(plan, _list_holder_ids(address))
    plan.residual_conditions.append(_build_address_condition(address))


def _build_address_condition(address: str) -> SqlCondition:
    """Return the condition that a delivery is addressed to `address`, or that an attempt went there."""
    address_id = get_connection().scalar(select(Address.id).where(IS_EMAIL_ADDRESS, Address.value == address))
    was_attempted = contains_text(f'"{address}"', delivery_search.ATTEMPT_LOG_TEXT)
    return was_attempted | (Delivery.address_id == address_id) if address_id else false()


def _list_holder_ids(address: str) -> list[int]:
    """Return the recipients that have or had `address`, which is in lower case."""
    current_query = select(Recipient.id).where(Recipient.email_key == address)
    former_query = (
        select(FormerAddress.recipient_id)
        .join(Address, Address.id == FormerAddress.address_id)
        .where(IS_EMAIL_ADDRESS, Address.value == address)
    )
    return list(get_connection().scalars(current_query.union(former_query).limit(MAX_SORTED_IDS)))


def _add_destination_filter(plan: DeliveryQueryPlan, key: str) -> None:
    destination = store.find_destination(key)
    if key == ALL_MAIL_KEY:
        plan.residual_conditions.append(queues.IS_MAIL)
    elif destination is None:
        plan.selective_conditions.append(false())
    elif destination.medium is Medium.MAIL:  # only the attempt log records which destination sent a mail
        was_attempted = (
            Delivery.last_attempt_at >= destination.created_at
        ) & delivery_search.ATTEMPT_LOG_TEXT.contains(
            f'"destination":{"" if is_sqlite() else " "}"{key}"', autoescape=True
        )
        primary_queues = [
            queue
            for queue in queues.list_queues()
            if queue.destination.id == destination.id and not queue.primary_destination_id
        ]
        plan.residual_conditions.append(
            queues.IS_MAIL
            & or_(was_attempted, *(queue.delivery_condition & IS_UNFINISHED for queue in primary_queues))
        )
    else:
        plan.index_scans.append(IndexScan(Delivery.destination_id, destination.id, HAS_DESTINATION))


def _add_event_filter(plan: DeliveryQueryPlan, event_id: int) -> None:
    is_for_event = Delivery.event_id == event_id
    id_range = select(Event.first_delivery_id, Event.last_delivery_id).where(Event.id == event_id)
    first_id, last_id = get_connection().execute(id_range).one_or_none() or (None, None)
    row_past_sort_limit = (
        select(Delivery.recipient_id)
        .where(is_for_event)
        .order_by(Delivery.recipient_id)
        .offset(MAX_SORTED_IDS)
        .limit(1)
    )
    if first_id is None or last_id is None or get_connection().scalar(row_past_sort_limit) is None:
        plan.selective_conditions.append(is_for_event)
    else:
        plan.start_id, plan.end_id = max(plan.start_id, first_id), last_id + 1
        plan.residual_conditions.append(is_for_event)


def get_local_midnight(day: date) -> datetime:
    return datetime.combine(day, time(), ZoneInfo(stored_settings.get_settings().timezone))


def _find_first_id_since(timestamp: datetime) -> int:
    """Return the lowest delivery id created at or after `timestamp`.

    Ids increase with time, so a binary search replaces an index that would slow down every publish.
    """
    created_at_query = select(Delivery.created_at).order_by(Delivery.id).limit(1)
    if (max_id := get_connection().scalar(select(func.max(Delivery.id)))) is None:
        return 0
    return bisect_left(
        range(max_id + 1),
        timestamp,
        key=lambda delivery_id: (
            get_connection().execute(created_at_query.where(Delivery.id >= delivery_id)).scalar_one()
        ),
    )


def _add_search_filter(plan: DeliveryQueryPlan, text: str) -> None:
    is_named = (Recipient.key == text) | (Recipient.email_key == text.lower())
    recipient_ids = list(get_connection().scalars(select(Recipient.id).where(is_named).limit(200)))
    if text.startswith("+"):
        recipient_ids += contact_points.list_phone_holder_ids(text)
    id_match = _DELIVERY_ID.fullmatch(text)
    has_id = Delivery.id == int(id_match[1] or id_match[2]) if id_match else None
    if has_id is not None and get_connection().scalar(select(Delivery.id).where(has_id)):
        plan.selective_conditions.append(
            has_id | Delivery.recipient_id.in_(recipient_ids) if recipient_ids else has_id
        )
    elif former_holder_ids := set(_list_holder_ids(text.lower())).difference(recipient_ids):
        _add_recipient_filter(plan, [*recipient_ids, *former_holder_ids])
        plan.residual_conditions.append(
            Delivery.recipient_id.in_(recipient_ids) | _build_address_condition(text.lower())
        )
    elif recipient_ids:
        _add_recipient_filter(plan, recipient_ids)
    else:
        plan.search_text = unquote_search_text(text)
        plan.residual_conditions.append(delivery_search.build_text_condition(plan.search_text))
        return
    plan.is_exact_match = True
