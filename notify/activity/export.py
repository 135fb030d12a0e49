"""Streams the activity log as CSV, one page of events at a time."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from zoneinfo import ZoneInfo

from notify.activity import event_log
from notify.models.events import Event
from notify.settings import stored_settings

_METADATA_COLUMNS = ("severity", "actor_id", "actor_name", "actor_role", "actor_ip", "producer")
_CONTENT_COLUMNS = ("title", "message", "link", "item_id", "amount")
CSV_HEADERS = (
    "id",
    "time",
    "type",
    *_METADATA_COLUMNS,
    *_CONTENT_COLUMNS,
    "currency",
    "data",
    "topics",
    "rules",
)

_FORMULA_PATTERN = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r\n]")
_NUMBER_PATTERN = re.compile(r"-?[0-9]+(\.[0-9]+)?")


def stream_events_csv(query: event_log.EventLogQuery) -> Iterator[str]:
    zone = ZoneInfo(stored_settings.get_settings().timezone)
    yield "\ufeff" + format_csv_rows([CSV_HEADERS])  # Excel needs the byte order mark to detect UTF-8
    for events in event_log.iter_event_pages(query):
        if events:
            yield format_csv_rows(_build_row(event, zone) for event in events)


def _build_row(event: Event, zone: ZoneInfo) -> list[object]:
    content = [
        *(getattr(event, name) for name in _CONTENT_COLUMNS),
        event.amount and event.currency,
        event.data and json.dumps(event.data, ensure_ascii=False),
    ]
    return [
        event.id,
        event.created_at.astimezone(zone).isoformat(timespec="seconds"),
        event.type_key,
        *(getattr(event, name) for name in _METADATA_COLUMNS),
        *(None if event.sensitive else value for value in content),
        ", ".join(event.topics or ()),
        ", ".join(match["name"] for match in event.rule_matches or ()),
    ]


def _escape_cell(value: object) -> str:
    """Return `value` as text, with a leading apostrophe if a spreadsheet would evaluate it as a formula."""
    text = "" if value is None else str(value)
    return f"'{text}" if _FORMULA_PATTERN.match(text) and not _NUMBER_PATTERN.fullmatch(text) else text


def format_csv_rows(rows: Iterable[Iterable[object]]) -> str:
    buffer = io.StringIO()
    # Quoting every cell also keeps it intact in a spreadsheet that uses semicolons as delimiters.
    csv.writer(buffer, quoting=csv.QUOTE_ALL).writerows(map(_escape_cell, row) for row in rows)
    return buffer.getvalue()
