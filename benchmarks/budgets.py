"""Measurements that have a fixed limit instead of a peer. Each function yields `(name, value)` pairs."""

import json
import os
import subprocess
import sys
import time
from base64 import b64encode
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import median, quantiles

import psutil

from benchmarks import comparisons, signed_mail, streams
from benchmarks.harness import BenchmarkInstall, BenchmarkStack

BudgetMeasurements = Iterator[tuple[str, float]]

RULE_COUNT = 500
BACKLOG_SIZE = 100_000


def measure_milliseconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return (time.perf_counter() - start) * 1000


def _list_server_processes(install: BenchmarkInstall) -> list[psutil.Process]:
    return [psutil.Process(install.server.pid), *install.server.list_children()]


def measure_memory_megabytes(install: BenchmarkInstall) -> float:
    """Return the proportional set size of the server's processes, which counts shared memory once."""
    return sum(process.memory_full_info().pss for process in _list_server_processes(install)) / 2**20


def measure_mail_latency_ms(
    install: BenchmarkInstall, stack: BenchmarkStack, type_key: str, address: str
) -> float:
    start = time.time()
    install.call_api("POST", "/events", {"type": type_key, "to": [{"email": address}], "title": "For you"})
    return (stack.sink.wait_for_arrival_time(address) - start) * 1000


def measure_idle_server(stack: BenchmarkStack) -> BudgetMeasurements:
    command = [sys.executable, "-m", "notify", "--help"]
    yield (
        "help",
        median(measure_milliseconds(lambda: subprocess.run(command, capture_output=True)) for _ in range(3)),
    )
    with stack.start_notify() as install:
        comparisons.prepare_server(install, stack)
        latencies = []
        for number in range(5):
            time.sleep(3)  # long enough for the workers to close their connections
            latencies.append(
                measure_mail_latency_ms(install, stack, "general", f"alone{number}@example.test")
            )
        yield "idle-mail", median(latencies)

        time.sleep(3)
        cpu_seconds_before = sum(sum(process.cpu_times()[:2]) for process in _list_server_processes(install))
        time.sleep(seconds := 30)
        cpu_seconds_used = (
            sum(sum(process.cpu_times()[:2]) for process in _list_server_processes(install))
            - cpu_seconds_before
        )
        yield "idle-cpu", cpu_seconds_used / seconds * 100
        yield "memory", measure_memory_megabytes(install)
        start_times = []
        for _ in range(3):
            install.server.stop_process()
            start_times.append(measure_milliseconds(install.server.start_process))
        yield "ready", median(start_times)


def measure_preview_latency(stack: BenchmarkStack) -> BudgetMeasurements:
    """Time previews of the order mail, which has a table. Each draft differs, as it does while typing."""
    with stack.start_notify(workers=0) as install:
        install.run_command("config", "set", "packs", "account,store")
        send_admin_request, path = install.sign_in(), "/templates/preview/store.order?language=default"
        drafts = [
            json.dumps({"subject": f"Order {index} for {{{{ recipientName }}}}"}) for index in range(60)
        ]
        durations = [
            measure_milliseconds(lambda draft=draft: send_admin_request("POST", path, draft))
            for draft in drafts
        ]
        yield "preview", quantiles(durations[1:], n=20)[-1]


def measure_rule_overhead(stack: BenchmarkStack) -> BudgetMeasurements:
    """Time the overhead of rules that all apply to the event type and evaluate both of their conditions."""
    event = {"type": "general", "to": ["kim"], "message": comparisons.PARAGRAPH, "amount": "12.50"}
    with stack.start_notify(workers=0) as install:

        def measure_publish_ms() -> float:
            return median(
                measure_milliseconds(lambda: install.call_api("POST", "/events", event)) for _ in range(500)
            )

        baseline_ms, columns = measure_publish_ms(), "rules (name, enabled, definition, created_at)"
        for number in range(RULE_COUNT):
            amount_condition = {"subject": "amount", "comparison": "over", "value": str(1000 + number)}
            text_condition = {"subject": "text", "comparison": "contains", "value": f"rare {number}"}
            rule = json.dumps(
                {"match": "any", "conditions": [amount_condition, text_condition], "topic": "watch"}
            )
            install.execute_sql(f"INSERT INTO {columns} VALUES ('{number}', true, '{rule}', 0)")
        install.execute_sql("UPDATE config_revision SET token = 'with rules'")
        dry_run = install.call_api("POST", "/events?dry_run=true", event | {"amount": "5000"})
        assert len(dry_run["rules"]) == RULE_COUNT
        yield "rules", measure_publish_ms() - baseline_ms


def measure_bell_latency(stack: BenchmarkStack) -> BudgetMeasurements:
    with stack.start_notify() as install:
        yield "bells", quantiles(streams.measure_stream_latencies(install), n=20)[-1]


def _enqueue_mails(install: BenchmarkInstall, count: int) -> None:
    """Publish `count` mails while the workers are suspended, so that all of them are pending at once."""
    with install.pause_workers():
        for start in range(0, count, 10_000):
            install.call_api("POST", "/events", comparisons.build_news_event(range(start, start + 10_000)))


def measure_backlog_latency(stack: BenchmarkStack) -> BudgetMeasurements:
    with stack.start_notify() as install:
        comparisons.prepare_server(install, stack, delay_seconds=0.02)
        install.call_api("PUT", "/types/reset", {"title": "Reset", "urgent": True})
        _enqueue_mails(install, BACKLOG_SIZE)
        for name, type_key in (("urgent", "reset"), ("ordinary", "general")):
            time.sleep(1)
            yield (
                name,
                max(
                    measure_mail_latency_ms(install, stack, type_key, f"{name}{index}@example.test")
                    for index in range(3)
                ),
            )
        assert stack.sink.fetch_counts()["total"] < BACKLOG_SIZE / 10


def measure_sending_memory(stack: BenchmarkStack) -> BudgetMeasurements:
    """Measure peak memory of all processes while they send mails that were published 10,000 per request."""
    for name, count in (("drain-small", 10_000), ("drain-large", 500_000)):
        with stack.start_notify() as install:
            comparisons.prepare_server(install, stack)
            _enqueue_mails(install, count)
            yield name, _measure_peak_megabytes(install, stack, count)


def measure_attachment_memory(stack: BenchmarkStack) -> BudgetMeasurements:
    attachment = {"filename": "report.pdf", "content": b64encode(os.urandom(20 * 2**20)).decode()}
    for name, count in (("attachment-small", 100), ("attachment-large", 1_000)):
        with stack.start_notify() as install:
            comparisons.prepare_server(install, stack)
            to = [{"email": f"reader{number}@example.test"} for number in range(count)]
            install.call_api(
                "POST", "/events", {"type": "news", "to": to, "email": {"attachments": [attachment]}}
            )
            yield name, _measure_peak_megabytes(install, stack, count)
            assert stack.sink.fetch_counts()["bytes"] > count * len(attachment["content"])


def _measure_peak_megabytes(install: BenchmarkInstall, stack: BenchmarkStack, mail_count: int) -> float:
    peak_megabytes = 0.0
    while stack.sink.fetch_counts()["distinct"] < mail_count:
        peak_megabytes = max(peak_megabytes, measure_memory_megabytes(install))
        time.sleep(0.2)
    stack.sink.wait_for_messages(mail_count)
    return peak_megabytes


@dataclass(frozen=True)
class PerformanceBudget:
    description: str
    limit: str
    unit: str
    measure: Callable[[BenchmarkStack], BudgetMeasurements]


BUDGETS = {
    "signed-mail": PerformanceBudget(
        "5,000 personalised mails, with STARTTLS and DKIM",
        "",
        "a second",
        signed_mail.measure_signed_mail_rate,
    ),
    "idle-mail": PerformanceBudget("Call to mail, on an idle server", "300 ms", "ms", measure_idle_server),
    "urgent": PerformanceBudget("An urgent mail behind 100,000", "1,000 ms", "ms", measure_backlog_latency),
    "ordinary": PerformanceBudget("An ordinary mail behind 100,000", "", "ms", measure_backlog_latency),
    "bells": PerformanceBudget(
        "Publish to bell, 2,000 streams, p95", "300 ms; 100 with Redis", "ms", measure_bell_latency
    ),
    "preview": PerformanceBudget("A template preview, p95", "50 ms", "ms", measure_preview_latency),
    "rules": PerformanceBudget("What 500 rules add to a publish", "2 ms", "ms", measure_rule_overhead),
    "ready": PerformanceBudget("`notify serve` is ready", "3,000 ms", "ms", measure_idle_server),
    "help": PerformanceBudget("`notify --help`", "300 ms", "ms", measure_idle_server),
    "idle-cpu": PerformanceBudget("Idle, all processes", "1% of a core", "%", measure_idle_server),
    "memory": PerformanceBudget(
        "Memory of `notify serve`, all processes", "300 MB", "MB", measure_idle_server
    ),
    "drain-small": PerformanceBudget(
        "Peak memory, sending 10,000 mails", "300 MB", "MB", measure_sending_memory
    ),
    "drain-large": PerformanceBudget(
        "Peak memory, sending 500,000 mails", "the same", "MB", measure_sending_memory
    ),
    "attachment-small": PerformanceBudget(
        "Peak memory, a 20 MB file to 100", "", "MB", measure_attachment_memory
    ),
    "attachment-large": PerformanceBudget(
        "Peak memory, a 20 MB file to 1,000", "the same", "MB", measure_attachment_memory
    ),
}
