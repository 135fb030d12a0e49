"""Notice-only events, one per request and in batches, beside the messages that ntfy stores."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from benchmarks import load
from benchmarks.comparisons import ComparisonOptions, ComparisonResult, PeerComparison
from benchmarks.harness import BenchmarkStack
from benchmarks.peer import VIRTUALENVS_DIRECTORY
from tests.support.servers import find_free_port, is_listening, wait_until

EVENT_COUNT = 10_000
WARM_UP_COUNT = 1_000
RECIPIENT_COUNT = 1_000
TITLE, MESSAGE = "Ana replied", "Thanks, that worked. I have posted the steps in the thread for the others."
# ntfy's default does not fsync each commit. These make its messages as durable as Notify's events.
NTFY_PRAGMAS = "pragma journal_mode=WAL; pragma synchronous=full; pragma busy_timeout=15000;"


def _measure_rate(port: int, requests: list[bytes], client_count: int) -> float:
    """Return the events per second. `requests` hold WARM_UP_COUNT events, and then EVENT_COUNT."""
    warm_up_request_count = len(requests) * WARM_UP_COUNT // (WARM_UP_COUNT + EVENT_COUNT)
    load.send_requests(port, requests[:warm_up_request_count], client_count)
    start = time.perf_counter()
    load.send_requests(port, requests[warm_up_request_count:], client_count)
    return EVENT_COUNT / (time.perf_counter() - start)


def build_event(number: int) -> dict[str, object]:
    recipient_id = f"reader{number % RECIPIENT_COUNT}"
    return {"type": "reply", "to": [recipient_id], "title": TITLE, "message": f"{MESSAGE} {number}"}


def _measure_notify(stack: BenchmarkStack, client_count: int, batch_size: int | None) -> float:
    events = [build_event(number) for number in range(WARM_UP_COUNT + EVENT_COUNT)]
    path, bodies = "/api/v1/events", events
    if batch_size:
        path += "/batch"
        bodies = [
            {"items": events[start : start + batch_size]} for start in range(0, len(events), batch_size)
        ]
    with stack.start_notify() as install:
        install.call_api("PUT", "/types/reply", {"title": "Reply", "channels": ["onsite"]})
        headers = {"Authorization": f"Bearer {install.api_key}"}
        requests = [load.build_request("POST", path, headers, json.dumps(body).encode()) for body in bodies]
        rate = _measure_rate(install.server.port, requests, client_count)
        assert install.execute_sql("SELECT count(*) FROM notices") == len(events)
    return rate


def _measure_ntfy(client_count: int) -> float | None:
    search_path = os.pathsep.join([str(VIRTUALENVS_DIRECTORY / "ntfy" / "bin"), os.environ["PATH"]])
    if not (program := shutil.which("ntfy", path=search_path)):
        print("ntfy is not on PATH or in build/peers/ntfy/bin, so only Notify is timed.", file=sys.stderr)
        return None
    events = [build_event(number) for number in range(WARM_UP_COUNT + EVENT_COUNT)]
    requests = [
        load.build_request("POST", f"/{event['to'][0]}", {"Title": TITLE}, event["message"].encode())
        for event in events
    ]
    with tempfile.TemporaryDirectory(prefix="notify-peer-") as directory:
        port, cache_file = find_free_port(), Path(directory, "cache.db")
        options = {
            "listen-http": f"127.0.0.1:{port}",
            "cache-file": cache_file,
            "cache-startup-queries": NTFY_PRAGMAS,
            "visitor-request-limit-exempt-hosts": "127.0.0.1",
        }
        command = [program, "serve", *(f"--{name}={value}" for name, value in options.items())]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
            try:
                wait_until(lambda: is_listening(port))
                rate = _measure_rate(port, requests, client_count)
            finally:
                server.terminate()
        with closing(sqlite3.connect(cache_file)) as connection:
            assert connection.execute("SELECT count(*) FROM messages").fetchone()[0] == len(events)
    return rate


def compare_notice_events(
    name: str, client_count: int, batch_size: int | None, stack: BenchmarkStack, options: ComparisonOptions
) -> Iterator[ComparisonResult]:
    """Batches come from one client. ntfy has no batch route, so it always has `client_count` clients."""
    for _ in range(options.run_count):
        notify_rate = _measure_notify(stack, 1 if batch_size else client_count, batch_size)
        yield ComparisonResult(name, notify_rate, _measure_ntfy(client_count) if options.with_peers else None)


COMPARISONS = {
    name: PeerComparison(workload, "ntfy", target, partial(compare_notice_events, name, clients, batch_size))
    for name, workload, target, clients, batch_size in (
        ("events", "Notice-only events, 8 clients", 1, 8, None),
        ("events-64", "Notice-only events, 64 clients", 2, 64, None),
        ("batches", "Notice-only events, 500 a request", 5, 8, 500),
    )
}
