"""The counters behind Reports. `statistics.counting` derives them from blocks of consecutive row ids."""

from enum import StrEnum

from sqlalchemy import BigInteger, Column, Index, Table, Text
from sqlalchemy.orm import Mapped, mapped_column

from notify.db.base import Base, Timestamp, build_partial_index

BLOCK_SIZE = 4_096  # row ids; one block is counted in about 20 ms
# The upper bounds of the buckets for the time from publish to send. The last bucket has none.
LATENCY_BOUNDS_SECONDS = (0.25, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 900, 3_600, 21_600, 86_400)
LATENCY_COLUMNS = tuple(f"latency_{index}" for index in range(len(LATENCY_BOUNDS_SECONDS) + 1))


class Figure(StrEnum):
    SENT = "sent"
    DELIVERED = "delivered"
    FAILED = "failed"
    BOUNCED = "bounced"
    COMPLAINED = "complained"
    UNSUBSCRIBED = "unsubscribed"
    READ = "read"  # counts notices; the others count deliveries


class CountedTable(StrEnum):
    DELIVERIES = "deliveries"
    NOTICES = "notices"


class RollupPeriod(StrEnum):
    DAY = "day"  # a UTC day, for each type
    HOUR = "hour"  # for all types together: `type_key` is empty


class StaleBlock(Base):
    """A block whose rows have changed since it was counted."""

    __tablename__ = "stale_report_blocks"

    source: Mapped[CountedTable] = mapped_column(primary_key=True)
    block: Mapped[int] = mapped_column(primary_key=True)


COUNTER_COLUMNS = (*(figure.value for figure in Figure), *LATENCY_COLUMNS)
report_counts = Table(
    "report_counts",
    Base.metadata,
    Column("source", Text, primary_key=True),
    Column("block", BigInteger, primary_key=True),
    Column("hour", Timestamp, primary_key=True),  # in which the delivery finished, or the notice was read
    Column("type_key", Text, primary_key=True),
    Column("medium", Text, primary_key=True),
    Column("destination_key", Text, primary_key=True),  # of the last attempt
    Column("counted_at", Timestamp, nullable=False, index=True),
    *(Column(name, BigInteger, nullable=False) for name in COUNTER_COLUMNS),
    Index(None, "hour"),
    build_partial_index("ix_report_counts_failed", "block", "failed", where="failed > 0"),
)
# The sums of `report_counts` across blocks; see `statistics.rollups`.
report_rollups = Table(
    "report_rollups",
    Base.metadata,
    Column("period", Text, primary_key=True),  # a `RollupPeriod`
    Column("hour", Timestamp, primary_key=True),  # the start of the period
    *(Column(name, Text, primary_key=True) for name in ("type_key", "medium", "destination_key")),
    *(Column(name, BigInteger, nullable=False) for name in COUNTER_COLUMNS),
)
# A separate table, so that the number of tenants does not slow down the unfiltered report.
tenant_report_counts = Table(
    "tenant_report_counts",
    Base.metadata,
    *(Column(item.name, item.type, primary_key=item.primary_key, nullable=False) for item in report_counts.c),
    Column("tenant", Text, primary_key=True),
    Index("ix_tenant_report_counts_tenant", "tenant", "hour"),
)
