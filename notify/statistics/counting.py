"""Counts stale blocks again. A block's counters are replaced whole, so no retry or crash makes them drift."""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from sqlalchemy import (
    BigInteger,
    Select,
    Table,
    case,
    delete,
    func,
    insert,
    literal,
    literal_column,
    select,
    type_coerce,
)

from notify.core import clock
from notify.db.base import Timestamp
from notify.db.hints import disable_indexes
from notify.db.transactions import get_connection, write_transaction, yield_write_lock
from notify.models.deliveries import Delivery, DeliveryStatus
from notify.models.events import Event, select_event_tenant
from notify.models.notices import Notice
from notify.models.reports import (
    BLOCK_SIZE,
    COUNTER_COLUMNS,
    LATENCY_BOUNDS_SECONDS,
    LATENCY_COLUMNS,
    CountedTable,
    Figure,
    StaleBlock,
    report_counts,
    tenant_report_counts,
)
from notify.statistics import figures, rollups
from notify.statistics.rollups import CounterRow
from notify.statistics.stale_blocks import mark_blocks_stale

MAX_PERIODIC_SECONDS = 0.3
RETENTION = timedelta(days=max(figures.PERIOD_LABELS) + 1)
# A worker can die between storing results and marking their block, so every block is counted this often.
RECOUNT_INTERVAL = timedelta(hours=12)

_HOUR_MICROSECONDS = 3_600_000_000
_KEY_COLUMNS = ("hour", "type_key", "medium", "destination_key")
_DELIVERY_FIGURES = [figure for figure in Figure if figure is not Figure.READ]


def _select_hour(column: Any) -> Any:
    microseconds = type_coerce(column, BigInteger)
    return type_coerce(microseconds - microseconds % _HOUR_MICROSECONDS, Timestamp).label("hour")


def _select_delivery_rows(first_id: int) -> Select[*tuple[Any, ...]]:
    latency = type_coerce(Delivery.finished_at, BigInteger) - type_coerce(Delivery.created_at, BigInteger)
    bounds = (literal(int(bound * 1_000_000), BigInteger) for bound in LATENCY_BOUNDS_SECONDS)
    bucket = case(
        *((latency <= bound, index) for index, bound in enumerate(bounds)), else_=len(LATENCY_BOUNDS_SECONDS)
    )
    return select(
        _select_hour(Delivery.finished_at),
        Delivery.type_key,
        Delivery.medium,
        select_event_tenant(Delivery.event_id).label("tenant"),
        figures.select_last_destination_key().label("destination_key"),
        bucket.label("bucket"),
        *(figures.build_figure_condition(figure).label(figure.value) for figure in _DELIVERY_FIGURES),
    ).where(
        Delivery.id.between(first_id, first_id + BLOCK_SIZE - 1),
        disable_indexes(figures.IS_FINISHED & (Delivery.finished_at > clock.now() - RETENTION)),
    )


def _select_notice_rows(first_id: int) -> Select[*tuple[Any, ...]]:
    return select(
        _select_hour(Notice.read_at),
        select(Event.type_key).where(Event.id == Notice.event_id).scalar_subquery().label("type_key"),
        select_event_tenant(Notice.event_id).label("tenant"),
        literal(figures.INBOX_MEDIUM).label("medium"),
        literal("").label("destination_key"),
        literal(True).label(Figure.READ.value),
    ).where(
        Notice.id.between(first_id, first_id + BLOCK_SIZE - 1),
        disable_indexes(figures.IS_READ_NOTICE & (Notice.read_at > clock.now() - RETENTION)),
    )


def _count_block(source: CountedTable, block: int) -> None:
    select_rows = _select_delivery_rows if source is CountedTable.DELIVERIES else _select_notice_rows
    rows = select_rows(block * BLOCK_SIZE).subquery()
    counters: dict[tuple[Any, ...], Counter[str]] = defaultdict(Counter)
    tenant_counters: dict[tuple[Any, ...], Counter[str]] = defaultdict(Counter)
    for row in (
        get_connection().execute(select(rows, func.count().label("total")).group_by(*rows.c)).mappings()
    ):
        names = [figure.value for figure in Figure if row.get(figure.value)]
        names += [LATENCY_COLUMNS[row["bucket"]]] if row.get(Figure.SENT.value) else []
        key, counts = tuple(row[name] or "" for name in _KEY_COLUMNS), dict.fromkeys(names, row["total"])
        counters[key].update(counts)
        if row["tenant"]:
            tenant_counters[*key, row["tenant"]].update(counts)
    rollups.update_rollups(*_replace_counters(report_counts, _KEY_COLUMNS, source, block, counters))
    _replace_counters(tenant_report_counts, (*_KEY_COLUMNS, "tenant"), source, block, tenant_counters)


def _replace_counters(
    table: Table,
    key_columns: tuple[str, ...],
    source: CountedTable,
    block: int,
    counters: dict[tuple[Any, ...], Counter[str]],
) -> tuple[Sequence[CounterRow], Sequence[CounterRow]]:
    """Return the old and the new rows."""
    statement = delete(table).filter_by(source=source.value, block=block).returning(table)
    old_rows = get_connection().execute(statement).mappings().all()
    shared_values = {"source": source.value, "block": block, "counted_at": clock.now()}
    if new_rows := [
        shared_values
        | dict(zip(key_columns, key, strict=True))
        | {name: counts[name] for name in COUNTER_COLUMNS}
        for key, counts in counters.items()
    ]:
        get_connection().execute(insert(table), new_rows)
    return old_rows, new_rows


def count_stale_blocks(max_seconds: float) -> bool:
    """Count stale blocks, newest first, for about `max_seconds`. Return whether none remains."""
    deadline = time.monotonic() + max_seconds
    query = select(StaleBlock.source, StaleBlock.block).order_by(StaleBlock.block.desc())
    for index, (source, block) in enumerate(get_connection().execute(query).all()):
        if index:
            if time.monotonic() > deadline:
                return False
            yield_write_lock()
        with write_transaction():  # the deleted mark's row lock excludes other counters of this block
            if get_connection().execute(delete(StaleBlock).filter_by(source=source, block=block)).rowcount:
                _count_block(source, block)
    return True


def mark_requeued_failures() -> None:
    """Mark the blocks with fewer failures than were counted. Many transitions can requeue a failure."""
    failed = report_counts.c[Figure.FAILED.value]
    is_counted = failed > literal_column("0")  # as in its partial index
    counted_query = select(report_counts.c.block, func.sum(failed)).where(is_counted)
    if not (counted := dict(get_connection().execute(counted_query.group_by(report_counts.c.block)).all())):
        return
    blocks = (
        select((Delivery.id // BLOCK_SIZE).label("block"))
        .where(Delivery.status == DeliveryStatus.FAILED, Delivery.id >= min(counted) * BLOCK_SIZE)
        .subquery()
    )
    actual = dict(
        get_connection().execute(select(blocks.c.block, func.count()).group_by(blocks.c.block)).all()
    )
    if changed_blocks := [block for block, count in counted.items() if actual.get(block, 0) < count]:
        with write_transaction():
            mark_blocks_stale(CountedTable.DELIVERIES, changed_blocks)


def mark_destination_stale(key: str) -> None:
    """Mark the blocks that count attempts of the destination `key`, in the caller's write transaction."""
    query = select(report_counts.c.block).filter_by(source=CountedTable.DELIVERIES.value, destination_key=key)
    mark_blocks_stale(CountedTable.DELIVERIES, get_connection().scalars(query.distinct()))


def update_counters() -> None:
    """The periodic task. Counting a block again also drops its hours beyond RETENTION."""
    query = select(report_counts.c.source, report_counts.c.block).where(
        report_counts.c.counted_at < clock.now() - RECOUNT_INTERVAL
    )
    if oldest := get_connection().execute(query.order_by(report_counts.c.counted_at).limit(1)).first():
        with write_transaction():
            mark_blocks_stale(CountedTable(oldest.source), [oldest.block])
    count_stale_blocks(MAX_PERIODIC_SECONDS)
