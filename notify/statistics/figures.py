"""The one definition of each figure. The counters and the lists both use it, so they agree."""

from datetime import UTC, datetime, time, timedelta
from zoneinfo import ZoneInfo

from sqlalchemy import ColumnElement, Text, func, literal_column, select

from notify.channels.contract import Fault, Outcome
from notify.core import clock
from notify.db.transactions import is_sqlite
from notify.models.deliveries import Delivery, DeliveryStatus
from notify.models.destinations import REMOVED_SUFFIX, Destination
from notify.models.notices import Notice
from notify.models.reports import Figure
from notify.settings import stored_settings

PERIOD_LABELS = {1: "24 hours", 7: "7 days", 30: "30 days"}
INBOX_MEDIUM = "onsite"

# A group is one row of the inbox, and so counts once.
IS_READ_NOTICE = Notice.read_at.is_not(None) & (
    (Notice.read_through == 0) | (Notice.read_through == Notice.id)
)
IS_FINISHED = Delivery.status.in_([DeliveryStatus.SENT, DeliveryStatus.FAILED])

_UNSUBSCRIBED_OUTCOMES = (Outcome.OPTED_OUT, Outcome.UNSUBSCRIBED)
OUTCOMES_BY_FIGURE = {
    Figure.DELIVERED: (Outcome.DELIVERED, Outcome.COMPLAINED, *_UNSUBSCRIBED_OUTCOMES),
    Figure.BOUNCED: (Outcome.BOUNCED,),
    Figure.COMPLAINED: (Outcome.COMPLAINED,),
    Figure.UNSUBSCRIBED: _UNSUBSCRIBED_OUTCOMES,
}


def select_last_attempt_field(name: str) -> ColumnElement[str]:
    """Select the field `name` of a delivery's last attempt, or ""."""
    value: ColumnElement[str] = (
        func.json_extract(Delivery.attempt_log, literal_column(f"'$[#-1].{name}'"))
        if is_sqlite()
        else func.jsonb_extract_path_text(
            Delivery.attempt_log, literal_column("'-1'"), literal_column(f"'{name}'")
        )
    )
    return func.coalesce(value, literal_column("''"), type_=Text)


def select_last_destination_key() -> ColumnElement[str]:
    """Select the key of the last attempt's destination, with `REMOVED_SUFFIX` if that was removed, or ""."""
    key = select_last_attempt_field("destination")
    current_key = select(Destination.key).where(
        Destination.key == key, Destination.created_at <= Delivery.last_attempt_at
    )
    removed_key = func.nullif(key, "", type_=Text).concat(REMOVED_SUFFIX)
    return func.coalesce(current_key.correlate(Delivery).scalar_subquery(), removed_key, "")


def build_rejected_address_condition() -> ColumnElement[bool]:
    """Return the condition for a bounce during the attempt, as opposed to one that was reported later."""
    is_failed = Delivery.status == DeliveryStatus.FAILED
    return is_failed & (select_last_attempt_field("fault") == Fault.NO_SUCH_ADDRESS.value)


def build_figure_condition(figure: Figure) -> ColumnElement[bool]:
    """Return the condition that a delivery which `IS_FINISHED` counts toward `figure`."""
    if figure in (Figure.SENT, Figure.FAILED):
        return Delivery.status == DeliveryStatus(figure.value)
    has_outcome = Delivery.outcome.in_([outcome.value for outcome in OUTCOMES_BY_FIGURE.get(figure, ())])
    return has_outcome | build_rejected_address_condition() if figure is Figure.BOUNCED else has_outcome


def list_bucket_starts(days: int) -> list[datetime]:
    """Return the last 24 clock hours if `days` is 1, and otherwise the site's last `days` midnights."""
    now = clock.now()
    if days == 1:
        return [
            now.replace(minute=0, second=0, microsecond=0) - timedelta(hours=age) for age in range(23, -1, -1)
        ]
    zone = ZoneInfo(stored_settings.get_settings().timezone)
    today = now.astimezone(zone).date()
    midnights = (datetime.combine(today - timedelta(age), time(), zone) for age in range(days - 1, -1, -1))
    # Counters are hourly, so in a zone with a half-hour offset a day starts at the next full hour.
    return [(midnight + timedelta(minutes=59)).astimezone(UTC).replace(minute=0) for midnight in midnights]
