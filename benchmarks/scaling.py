"""Throughput on PostgreSQL with a slow provider, and with a database across a network."""

import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks import comparisons, harness, load, small_writes
from benchmarks.harness import BenchmarkInstall, BenchmarkStack
from tests.support.servers import find_free_port, is_listening, wait_until

PROVIDER_SECONDS = 0.1
DATABASE_ROUND_TRIP_SECONDS = 0.002
WORKER_COUNTS = (1, 2, 4)
MAX_CONNECTIONS = 500  # of one destination


def measure_mail_rate(install: BenchmarkInstall, stack: BenchmarkStack, count: int, delay: float) -> float:
    comparisons.prepare_server(install, stack, delay)
    body, start = comparisons.build_news_event(range(count)), time.time()
    install.call_api("POST", "/events", body)
    return count / (stack.sink.wait_for_messages(count)["last"] - start)


def measure_slow_provider(stack: BenchmarkStack, workers: int, connections: int) -> float:
    with stack.start_notify(workers=workers, connections=connections) as install:
        return measure_mail_rate(install, stack, min(connections * 100, 20_000), PROVIDER_SECONDS)


@contextmanager
def _start_with_distant_database(stack: BenchmarkStack, workers: int) -> Iterator[BenchmarkInstall]:
    port, database_port = find_free_port(), stack.postgres.port
    arguments = map(str, (port, database_port, DATABASE_ROUND_TRIP_SECONDS))
    url = stack.postgres.create_database().replace(f":{database_port}/", f":{port}/")
    with subprocess.Popen([sys.executable, "-m", "benchmarks.latency_proxy", *arguments]) as proxy:
        try:
            wait_until(lambda: is_listening(port))
            with stack.start_notify(workers=workers, database_url=url) as install:
                yield install
        finally:
            proxy.terminate()


def measure_distant_database(stack: BenchmarkStack) -> Iterator[tuple[str, float]]:
    with _start_with_distant_database(stack, workers=2) as install:
        yield "Personalised mails", measure_mail_rate(install, stack, comparisons.MESSAGE_COUNT, 0)
    with _start_with_distant_database(stack, workers=0) as install:
        small_writes.prepare_install(install)
        for case in (small_writes.PUBLISH_CASE, *small_writes.CASES.values()):
            yield case.description, small_writes.measure_case(install, case)
        headers = {"Authorization": f"Bearer {install.api_key}"}
        request = load.build_request("GET", "/api/v1/recipients/user1/unread-count", headers)
        yield "Unread count", load.measure_request_rate(install.server.port, [request] * 100)


def main() -> None:
    with harness.start_stacks(["postgresql"]) as [stack]:
        print("| Workers | 50 connections for each worker | 500 connections in all |\n|--:|--:|--:|")
        for workers in WORKER_COUNTS:
            rates = (
                measure_slow_provider(stack, workers, count) for count in (50 * workers, MAX_CONNECTIONS)
            )
            print(f"| {workers} | {' | '.join(f'{rate:,.0f}' for rate in rates)} |", flush=True)
        print("\n| With 2 ms to the database | Per second |\n|---|--:|")
        for description, rate in measure_distant_database(stack):
            print(f"| {description} | {rate:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
