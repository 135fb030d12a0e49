"""A constant mixed load on PostgreSQL, with pruning. It fails if latency, memory or the database grows."""

import argparse
import random
import sys
import time
from collections.abc import Iterator
from itertools import count
from statistics import median, quantiles
from typing import NamedTuple

from benchmarks import budgets, comparisons, harness, notice_events, small_writes
from benchmarks.harness import BenchmarkInstall

REQUESTS_PER_SECOND = 50
BULK_INTERVAL_REQUESTS = 500
BULK_RECIPIENT_COUNT = 500
WINDOW_COUNT = 10
WARM_UP_WINDOW_COUNT = 3  # until rows expire, and autovacuum has made their space reusable
MAX_GROWTH = 1.25

# The shortest retention period is a day, so this process prunes as if it were almost a day later.
PRUNE_SCRIPT = """
import math, sys, time
from datetime import timedelta
from notify import factory
from notify.core import clock
from notify.privacy import pruning

retention = timedelta(seconds=float(sys.argv[1]))
app, pruning.PRUNE_INTERVAL = factory.create_engine_app(), timedelta()
clock.offset = timedelta(days=1) - retention
while True:
    with app.app_context():
        pruning.prune_expired_records(math.inf)
    time.sleep(retention.total_seconds() / 4)
"""


class SoakWindow(NamedTuple):
    median_ms: float
    p95_ms: float
    memory_megabytes: float
    database_megabytes: float
    delivery_count: int


def iter_requests() -> Iterator[tuple[str, str, object]]:
    generator = random.Random(1)
    for number in count():
        index = generator.randrange(small_writes.TOTAL_COUNT)
        user = f"user{index}"
        if number % BULK_INTERVAL_REQUESTS == 0:
            indexes = generator.sample(range(small_writes.TOTAL_COUNT), BULK_RECIPIENT_COUNT)
            event = {"type": "news", "title": str(number), "to": [f"user{index}" for index in indexes]}
            yield "POST", "/events", event
        method, path, comment = small_writes.CASES["comment"].build_request(index)
        yield generator.choice(
            [
                ("POST", "/events", {"type": "general", "to": [user], "title": f"Order {number}"}),
                ("POST", "/events", notice_events.build_event(number) | {"to": [user]}),
                *[("GET", f"/recipients/{user}/unread-count", None)] * 3,
                ("GET", f"/recipients/{user}/notices", None),
                ("POST", f"/recipients/{user}/notices/read", {"all": True}),
                ("PUT", f"/recipients/{user}", {"name": f"User {number}"}),
                small_writes.CASES["follow"].build_request(index),
                (method, path, comment | {"text": f"Edit {number}"}),
            ]
        )


def measure_window(
    install: BenchmarkInstall, requests: Iterator[tuple[str, str, object]], seconds: float
) -> SoakWindow:
    start, latencies = time.monotonic(), []
    for index in range(round(seconds * REQUESTS_PER_SECOND)):
        time.sleep(max(start + index / REQUESTS_PER_SECOND - time.monotonic(), 0))
        latencies.append(budgets.measure_milliseconds(lambda: install.call_api(*next(requests))))
    return SoakWindow(
        median(latencies),
        quantiles(latencies, n=20)[-1],
        budgets.measure_memory_megabytes(install),
        install.execute_sql("SELECT pg_database_size(current_database())") / 2**20,
        install.execute_sql("SELECT count(*) FROM deliveries"),
    )


def list_grown_fields(windows: list[SoakWindow]) -> list[str]:
    """Compare the medians of the first and the last three windows after the warm-up."""
    columns = zip(SoakWindow._fields, zip(*windows[WARM_UP_WINDOW_COUNT:], strict=True), strict=True)
    return [name for name, values in columns if median(values[-3:]) > MAX_GROWTH * median(values[:3])]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    window_seconds = parser.parse_args().minutes * 60 / WINDOW_COUNT
    with harness.start_stacks(["postgresql"]) as [stack], stack.start_notify() as install:
        small_writes.prepare_install(install)
        small_writes.measure_case(install, small_writes.CASES["put-recipient"])
        install.call_api("PUT", "/types/news", comparisons.NEWS_DECLARATION)
        for setting in ("keep_deliveries_days", "keep_events_days"):
            install.run_command("config", "set", setting, "1")
        pruner = install.processes.start_command(
            window_seconds, program=[sys.executable, "-c", PRUNE_SCRIPT], **install.variables
        )
        print("| Minute | Median ms | p95 ms | Memory MB | Database MB | Deliveries |\n" + "|--:" * 6 + "|")
        requests, windows = iter_requests(), []
        for index in range(1, WINDOW_COUNT + 1):
            windows.append(window := measure_window(install, requests, window_seconds))
            cells = (f"{value:,.1f}".removesuffix(".0") for value in (index * window_seconds / 60, *window))
            print(f"| {' | '.join(cells)} |", flush=True)
        assert pruner.popen.poll() is None, pruner.log
        assert install.execute_sql("SELECT count(*) FROM deliveries WHERE status = 'failed'") == 0
        print(f"\n{stack.sink.fetch_counts()['total']:,} mails reached the sink.")
    if grown_fields := list_grown_fields(windows):
        sys.exit(f"These grew by more than a factor of {MAX_GROWTH}: {', '.join(grown_fields)}")


if __name__ == "__main__":
    main()
