"""Shared benchmark infrastructure, all on loopback: the sink, the databases and a running Notify."""

import argparse
import json
import re
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import psutil
import urllib3
from sqlalchemy import create_engine, text

from notify.core.config import Config
from notify.db.write_lock import WriteLock
from tests.support.processes import ProcessLauncher, ServerProcess
from tests.support.servers import PostgresServer, RedisServer, find_free_port, is_listening, wait_until

http_pool = urllib3.PoolManager(retries=False, timeout=600)


class SinkProcess:
    def __init__(self) -> None:
        self.smtp_port, self.http_port = find_free_port(), find_free_port()
        self.url = f"http://127.0.0.1:{self.http_port}"
        self._directory = tempfile.TemporaryDirectory(prefix="notify-sink-")
        self.authority_file = Path(self._directory.name, "authority.pem")
        arguments = map(str, (self.smtp_port, self.http_port, self.authority_file))
        self.process = subprocess.Popen([sys.executable, "-m", "benchmarks.sink", *arguments])
        wait_until(lambda: is_listening(self.http_port))

    def reset_counts(self, delay_seconds: float = 0) -> None:
        http_pool.request("GET", f"{self.url}/reset?delay={delay_seconds}")

    def set_delay(self, delay_seconds: float) -> None:
        http_pool.request("GET", f"{self.url}/delay?delay={delay_seconds}")

    def set_fault(self, name: str) -> None:
        """Start the fault `name` of `sink.FAULT_NAMES`, or end the current one if `name` is empty."""
        http_pool.request("GET", f"{self.url}/fault?name={name}")

    def fetch_counts(self) -> dict[str, Any]:
        return http_pool.request("GET", f"{self.url}/count").json()

    def wait_for_messages(self, expected_count: int, timeout_seconds: float = 600) -> dict[str, Any]:
        """Wait for exactly `expected_count` messages without duplicates, and return the sink's counts."""
        deadline = time.monotonic() + timeout_seconds
        while (counts := self.fetch_counts())["distinct"] < expected_count and time.monotonic() < deadline:
            time.sleep(0.05)
        assert counts["total"] == counts["distinct"] == expected_count, (
            f"expected {expected_count} distinct messages; sink counts are {counts}"
        )
        return counts

    def wait_for_arrival_time(self, address: str) -> float:
        """Wait for the mail to `address`, and return its arrival time in epoch seconds."""
        return wait_until(
            lambda: http_pool.request("GET", f"{self.url}/arrival?{address}").json(), 60, address
        )

    def close(self) -> None:
        self.process.terminate()
        self.process.wait()
        self._directory.cleanup()


@dataclass
class BenchmarkInstall:
    server: ServerProcess
    processes: ProcessLauncher
    api_key: str
    variables: dict[str, Any]

    def call_api(self, method: str, path: str, body: Any = None) -> Any:
        data = body if body is None or isinstance(body, bytes) else json.dumps(body)
        headers = {"Authorization": f"Bearer {self.api_key}", "Content-Type": "application/json"}
        response = http_pool.request(method, f"{self.server.url}/api/v1{path}", body=data, headers=headers)
        assert response.status < 300, (path, response.status, response.data[:500])
        return response.json() if response.data else None

    def run_command(self, *arguments: str, **options: Any) -> str:
        result = self.processes.run_command(*arguments, **options, **self.variables)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def sign_in(self) -> Callable[..., bytes]:
        """Create an owner, and return a function that sends requests in that owner's session."""
        account = {"email": f"{secrets.token_hex(4)}@example.test", "password": secrets.token_hex(12)}
        self.run_command("admin", "create", account["email"], "--password-stdin", stdin=account["password"])
        headers: dict[str, str] = {}

        def send_admin_request(method: str, path: str, body: str | None = None) -> bytes:
            response = http_pool.request(method, self.server.url + path, body=body, headers=headers)
            assert response.status < 400, (path, response.status, response.data[:500])
            if cookie := response.headers.get("Set-Cookie"):
                headers["Cookie"] = cookie.partition(";")[0]
            if token := re.search(rb'name="csrf.token" (?:value|content)="([^"]+)', response.data):
                headers["X-CSRFToken"] = token[1].decode()
            return response.data

        send_admin_request("GET", "/sign-in")
        headers["Content-Type"] = "application/x-www-form-urlencoded"
        send_admin_request("POST", "/sign-in", urlencode(account))
        headers["Content-Type"] = "application/json"
        send_admin_request("GET", "/")
        return send_admin_request

    def _build_config(self) -> Config:
        return Config(**{name: self.variables.get(name) for name in ("data_dir", "database_url")})

    def execute_sql(self, statement: str) -> Any:
        """Execute `statement`, and return the first column of the first row, or None."""
        engine = create_engine(self._build_config().sqlalchemy_url, isolation_level="AUTOCOMMIT")
        try:
            with engine.connect() as connection:
                result = connection.execute(text(statement))
                return result.scalar() if result.returns_rows else None
        finally:
            engine.dispose()

    def add_webhook(self, key: str, url: str, topic: str) -> None:
        self.call_api("PUT", f"/destinations/{key}", {"channel": "webhook", "settings": {"url": url}})
        self.call_api("PUT", f"/topics/{topic}/destinations/{key}", {})

    @contextmanager
    def pause_workers(self) -> Iterator[None]:
        """Suspend the workers while none holds SQLite's write lock, which would block requests."""
        sqlite_file = self._build_config().sqlite_file
        with ExitStack() as cleanup:
            with WriteLock(sqlite_file) if sqlite_file else nullcontext():
                cleanup.enter_context(pause_processes(self.server.list_children()))
            yield

    def make_pending_deliveries_due(self, condition: str = "true") -> float:
        """Make the pending deliveries that match `condition` due, and return that time in epoch seconds."""
        self.execute_sql(
            f"UPDATE deliveries SET due_at = {time.time() * 1e6:.0f} WHERE status = 'pending' AND {condition}"
        )
        return time.time()

    def wait_for_empty_queue(self, timeout_seconds: float = 600, poll_seconds: float = 0.25) -> None:
        pending_count_query = "SELECT count(*) FROM deliveries WHERE status IN ('pending', 'sending')"
        while (
            self.execute_sql(pending_count_query) and (timeout_seconds := timeout_seconds - poll_seconds) > 0
        ):
            time.sleep(poll_seconds)


@dataclass
class BenchmarkStack:
    """SQLite with the built-in runner, or PostgreSQL with RQ. Both at their default durability."""

    name: str
    sink: SinkProcess
    postgres: PostgresServer | None = None

    @contextmanager
    def start_notify(
        self, *arguments: str, workers: int = 2, connections: int = 8, **overrides: Any
    ) -> Iterator[BenchmarkInstall]:
        with ExitStack() as cleanup:
            directory = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="notify-bench-")))
            variables = {
                "data_dir": directory / "data",
                "base_url": "https://notify.example.test",
                "smtp_url": f"smtp://127.0.0.1:{self.sink.smtp_port}?connections={connections}",
                "mail_from": "Example <news@example.test>",
                "allow_networks": "127.0.0.1/32",
            }
            if self.postgres:
                variables["redis_url"] = cleanup.enter_context(closing(RedisServer())).url
                if "database_url" not in overrides:
                    variables["database_url"] = self.postgres.create_database()
            variables |= overrides
            processes = ProcessLauncher(directory)
            cleanup.callback(lambda: [process.kill_process_group() for process in processes.started])
            api_key = processes.run_command(
                "key", "create", "Benchmark", "--scope", "manage", **variables
            ).stdout.strip()
            install = BenchmarkInstall(
                processes.start_server(*arguments, workers=workers, **variables),
                processes,
                api_key,
                variables,
            )
            worker_count_query = (
                f"SELECT count(*) FROM workers WHERE started_at > {(time.time() - 60) * 1e6:.0f}"
            )
            wait_until(
                lambda: time.sleep(0.1) or install.execute_sql(worker_count_query) >= workers,
                90,
                "the workers",
            )
            yield install


@contextmanager
def pause_processes(processes: list[psutil.Process]) -> Iterator[None]:
    for process in processes:
        process.suspend()
    try:
        yield
    finally:
        for process in processes:
            process.resume()


def add_stacks_option(parser: argparse.ArgumentParser) -> None:
    stack_names = ["sqlite", "postgresql"]
    parser.add_argument("--stacks", nargs="+", choices=stack_names, default=stack_names)


@contextmanager
def start_stacks(names: list[str]) -> Iterator[list[BenchmarkStack]]:
    with ExitStack() as cleanup:
        sink = cleanup.enter_context(closing(SinkProcess()))
        yield [
            BenchmarkStack(
                name,
                sink,
                cleanup.enter_context(closing(PostgresServer(durable=True)))
                if name == "postgresql"
                else None,
            )
            for name in names
        ]
