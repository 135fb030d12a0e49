"""Sums the counters across blocks, so that a report reads a row per day and type, not one per block."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

from sqlalchemy import delete

from notify.db import bulk
from notify.db.transactions import get_connection
from notify.models.reports import COUNTER_COLUMNS, Figure, RollupPeriod, report_rollups

CounterRow = Mapping[Any, Any]  # a row of `report_counts`

_KEY_COLUMNS = ("period", "hour", "type_key", "medium", "destination_key")


def get_day_start(hour: datetime) -> datetime:
    """Return the midnight before `hour`, which is in UTC."""
    return hour.replace(hour=0)


def update_rollups(old_rows: Iterable[CounterRow], new_rows: Iterable[CounterRow]) -> None:
    """Replace `old_rows` with `new_rows` in the sums, in the transaction that replaces those counters."""
    deltas: dict[tuple[Any, ...], Counter[str]] = defaultdict(Counter)
    for sign, rows in ((-1, old_rows), (1, new_rows)):
        for row in rows:
            counts = {name: sign * row[name] for name in COUNTER_COLUMNS if row[name]}
            route = row["medium"], row["destination_key"]
            deltas[RollupPeriod.DAY, get_day_start(row["hour"]), row["type_key"], *route].update(counts)
            deltas[RollupPeriod.HOUR, row["hour"], "", *route].update(counts)
    changes = [
        dict(zip(_KEY_COLUMNS, key, strict=True)) | {name: delta[name] for name in COUNTER_COLUMNS}
        for key, delta in sorted(deltas.items())  # in one order, so that two transactions cannot deadlock
        if any(delta.values())
    ]
    if not changes:
        return
    upsert = bulk.build_upsert(report_rollups)
    sums = {name: report_rollups.c[name] + upsert.excluded[name] for name in COUNTER_COLUMNS}
    get_connection().execute(upsert.on_conflict_do_update(index_elements=_KEY_COLUMNS, set_=sums), changes)
    if any(count < 0 for delta in deltas.values() for count in delta.values()):
        get_connection().execute(delete(report_rollups).filter_by(**dict.fromkeys(Figure, 0)))
