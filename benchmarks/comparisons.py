"""Throughput comparisons. Each run measures Notify and then a peer on the same workload."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial

import psutil
import redis
from rq import Queue

from benchmarks import load, submission
from benchmarks.harness import BenchmarkInstall, BenchmarkStack, pause_processes
from benchmarks.peer import create_peer_site
from benchmarks.peers import rq_webhooks
from benchmarks.peers.content import PARAGRAPH, build_recipient_fields
from tests.support.servers import RedisServer, wait_until

MESSAGE_COUNT = 5_000
RECIPIENT_COUNT = 10_000
NOTICES_PER_RECIPIENT = 100
ACTIVE_RECIPIENT_COUNT = 200  # recipients whose inboxes are read
MIN_MAIL_BYTES = 5_500

NEWS_DECLARATION = {
    "title": "Weekly news",
    "defaults": {
        "subject": "{{ recipientName }}, your week",
        "blocks": [
            {"type": "heading", "text": "Hello {{ recipientName }}"},
            *[{"type": "text", "html": PARAGRAPH}] * 3,
            {"type": "button", "label": "Open", "url": "{{ profile-link }}"},
        ],
    },
}


@dataclass(frozen=True)
class ComparisonOptions:
    run_count: int
    with_peers: bool


@dataclass(frozen=True)
class ComparisonResult:
    """The rates of one run, per second. `peer_rate` is None if the peer was not run."""

    name: str
    notify_rate: float
    peer_rate: float | None


def build_news_event(numbers: range) -> bytes:
    recipients = [
        {"id": f"reader{number}", "email": address, "name": name, "profile": {"link": link}}
        for number in numbers
        for address, name, link in [build_recipient_fields(number)]
    ]
    return json.dumps({"type": "news", "to": recipients}).encode()


def prepare_server(install: BenchmarkInstall, stack: BenchmarkStack, delay_seconds: float = 0) -> None:
    """Warm up the server so that its code is loaded. The warm-up uses none of the timed recipients."""
    install.call_api("PUT", "/types/news", NEWS_DECLARATION)
    stack.sink.reset_counts()
    install.call_api("POST", "/events", build_news_event(range(-1000, 0)))
    stack.sink.wait_for_messages(1000)
    install.wait_for_empty_queue()
    stack.sink.reset_counts(delay_seconds)


def assert_sent(install: BenchmarkInstall, count: int) -> None:
    install.wait_for_empty_queue()
    assert install.execute_sql("SELECT count(*) FROM deliveries WHERE status = 'sent'") >= count


def compare_bulk_mail(
    name: str, delay_seconds: float, connections: int, stack: BenchmarkStack, options: ComparisonOptions
) -> Iterator[ComparisonResult]:
    for _ in range(options.run_count):
        with stack.start_notify(connections=connections) as install:
            prepare_server(install, stack, delay_seconds)
            body, start = build_news_event(range(MESSAGE_COUNT)), time.time()
            install.call_api("POST", "/events", body)
            notify_counts = stack.sink.wait_for_messages(MESSAGE_COUNT)
            assert_sent(install, MESSAGE_COUNT)
        assert notify_counts["bytes"] >= MESSAGE_COUNT * MIN_MAIL_BYTES, notify_counts
        peer_rate = None
        if options.with_peers:
            with create_peer_site("post_office_site", stack) as site:
                site.run_command("prepare")
                stack.sink.reset_counts(delay_seconds)
                peer_start = float(site.run_command("bulk", MESSAGE_COUNT).split()[0])
                peer_counts = stack.sink.wait_for_messages(MESSAGE_COUNT)
            assert notify_counts["bytes"] >= peer_counts["bytes"] >= MESSAGE_COUNT * MIN_MAIL_BYTES, (
                notify_counts,
                peer_counts,
            )
            peer_rate = MESSAGE_COUNT / (peer_counts["last"] - peer_start)
        yield ComparisonResult(name, MESSAGE_COUNT / (notify_counts["last"] - start), peer_rate)


def _wait_for_message_rate(stack: BenchmarkStack, start: float) -> float:
    """Wait for MESSAGE_COUNT messages, and return the messages per second from `start` to the last one."""
    return MESSAGE_COUNT / (stack.sink.wait_for_messages(MESSAGE_COUNT)["last"] - start)


def _measure_notify_separate_events(stack: BenchmarkStack) -> float:
    with stack.start_notify() as install:
        prepare_server(install, stack)
        headers = {"Authorization": f"Bearer {install.api_key}"}
        requests = [
            load.build_request("POST", "/api/v1/events", headers, build_news_event(range(index, index + 1)))
            for index in range(MESSAGE_COUNT)
        ]
        start = time.time()
        load.send_requests(install.server.port, requests)
        rate = _wait_for_message_rate(stack, start)
        assert_sent(install, MESSAGE_COUNT)
        return rate


def _measure_peer_separate_events(stack: BenchmarkStack) -> float:
    with create_peer_site("post_office_site", stack) as site:
        site.run_command("prepare")
        sender = site.start_python("post_office_site.py", "drain")
        assert sender.stdout
        sender.stdout.readline()
        stack.sink.reset_counts()
        with site.serve_with_gunicorn() as port:
            requests = [
                load.build_request("POST", "/send", {}, b'{"reader": %d}' % index)
                for index in range(MESSAGE_COUNT)
            ]
            start = time.time()
            load.send_requests(port, requests)
            sender.communicate("\n")  # the peer is fastest when it sends everything as one batch
        return _wait_for_message_rate(stack, start)


def compare_separate_events(stack: BenchmarkStack, options: ComparisonOptions) -> Iterator[ComparisonResult]:
    """Publish one event per request, with each side in its fastest configuration.

    The peer runs two web processes. Notify runs one, because two would halve the size of its write batches.
    """
    for _ in range(options.run_count):
        notify_rate = _measure_notify_separate_events(stack)
        peer_rate = _measure_peer_separate_events(stack) if options.with_peers else None
        yield ComparisonResult("singles", notify_rate, peer_rate)


def _prepare_reply_event(install: BenchmarkInstall) -> bytes:
    """Create the recipients and return an event for all of them: on-site only, as the peer sends no mail."""
    install.call_api("PUT", "/types/reply", {"title": "Reply", "channels": ["onsite"]})
    recipient_ids = [f"reader{number}" for number in range(RECIPIENT_COUNT)]
    install.call_api(
        "POST", "/recipients", {"items": [{"id": recipient_id} for recipient_id in recipient_ids]}
    )
    event = {
        "type": "reply",
        "to": recipient_ids,
        "title": "Ana replied",
        "message": PARAGRAPH,
        "actor": {"name": "Ana"},
    }
    return json.dumps(event).encode()


def compare_notice_fan_out(stack: BenchmarkStack, options: ComparisonOptions) -> Iterator[ComparisonResult]:
    for _ in range(options.run_count):
        with stack.start_notify() as install:
            body = _prepare_reply_event(install)
            install.call_api("POST", "/events", {"type": "reply", "to": ["reader0"]})
            start = time.perf_counter()
            install.call_api("POST", "/events", body)
            notify_rate = RECIPIENT_COUNT / (time.perf_counter() - start)
            assert install.execute_sql("SELECT count(*) FROM notices") == RECIPIENT_COUNT + 1
        peer_rate = None
        if options.with_peers:
            with create_peer_site("notifications_site", stack) as site:
                site.run_command("create_users", RECIPIENT_COUNT)
                peer_rate = RECIPIENT_COUNT / float(site.run_command("create_notices"))
        yield ComparisonResult("notices", notify_rate, peer_rate)


def _fill_notify_inboxes(install: BenchmarkInstall, stack: BenchmarkStack) -> None:
    body = _prepare_reply_event(install)
    for _ in range(NOTICES_PER_RECIPIENT):
        install.call_api("POST", "/events", body)
    install.execute_sql("UPDATE notices SET read_at = created_at, read_through = id WHERE event_id % 5 > 0")
    if stack.postgres:
        install.execute_sql("VACUUM ANALYZE")
    assert install.call_api("GET", "/recipients/reader7/unread-count") == {
        "count": NOTICES_PER_RECIPIENT // 5
    }
    assert len(install.call_api("GET", "/recipients/reader7/notices?limit=20")["items"]) == 20


@contextmanager
def _serve_peer_inboxes(stack: BenchmarkStack) -> Iterator[Callable[[str], float]]:
    """Fill and serve the peer's inboxes. Yield a function that measures the request rate of a route."""
    with create_peer_site("notifications_site", stack) as site:
        site.run_command("create_users", RECIPIENT_COUNT)
        site.run_command("create_notices")
        site.run_command("copy_notices", NOTICES_PER_RECIPIENT)
        session_ids = site.run_command("create_sessions", ACTIVE_RECIPIENT_COUNT).split()

        def measure_route(port: int, route: str) -> float:
            requests = [
                load.build_request("GET", f"/api/{route}", {"Cookie": f"sessionid={session_id}"})
                for session_id in session_ids
            ]
            return load.measure_request_rate(port, requests)

        with site.serve_with_gunicorn() as port:
            yield partial(measure_route, port)


def compare_inbox_reads(stack: BenchmarkStack, options: ComparisonOptions) -> Iterator[ComparisonResult]:
    """Read inboxes through two web processes, with 100 notices (20 unread) for each of 10,000 recipients."""
    routes = ("count", "unread-count", "unread_count/"), ("list", "notices?limit=20", "all_list/?max=20")
    with stack.start_notify("--web-processes", "2") as install:
        _fill_notify_inboxes(install, stack)
        headers = {"Authorization": f"Bearer {install.api_key}"}
        with _serve_peer_inboxes(stack) if options.with_peers else nullcontext() as measure_peer_route:
            for name, notify_route, peer_route in routes * options.run_count:
                requests = [
                    load.build_request("GET", f"/api/v1/recipients/reader{index}/{notify_route}", headers)
                    for index in range(ACTIVE_RECIPIENT_COUNT)
                ]
                notify_rate = load.measure_request_rate(install.server.port, requests)
                peer_rate = measure_peer_route(peer_route) if measure_peer_route else None
                yield ComparisonResult(name, notify_rate, peer_rate)


def measure_drain_rate(
    stack: BenchmarkStack, pause: AbstractContextManager[None], fill_queue: Callable[[], object]
) -> float:
    """Call `fill_queue` while `pause` suspends the workers, and return the messages per second."""
    with pause:
        fill_queue()
        stack.sink.reset_counts()
        start = time.time()
    return _wait_for_message_rate(stack, start)


def _measure_notify_webhooks(stack: BenchmarkStack, data: dict[str, str]) -> float:
    with stack.start_notify() as install:
        destination = {
            "channel": "webhook",
            "settings": {"url": stack.sink.url, "secret": rq_webhooks.SECRET},
        }
        install.call_api("PUT", "/destinations/hook", destination)
        install.call_api("PUT", "/topics/type:general/destinations/hook", {})
        headers, body = (
            {"Authorization": f"Bearer {install.api_key}"},
            json.dumps({"type": "general", **data}).encode(),
        )
        requests = [load.build_request("POST", "/api/v1/events", headers, body)] * MESSAGE_COUNT
        rate = measure_drain_rate(
            stack, install.pause_workers(), partial(load.send_requests, install.server.port, requests)
        )
        assert_sent(install, MESSAGE_COUNT)
        return rate


def _measure_peer_webhooks(stack: BenchmarkStack, data: dict[str, str]) -> float:
    with closing(RedisServer()) as server:
        queue = Queue(connection=redis.Redis.from_url(server.url))
        worker_options = "--url", server.url, "--worker-class", "rq.SimpleWorker", "--quiet"
        workers = [
            psutil.Popen(
                [sys.executable, "-m", "rq.cli", "worker", *worker_options], stdout=subprocess.DEVNULL
            )
            for _ in range(2)
        ]
        try:
            wait_until(lambda: queue.connection.scard("rq:workers") == 2)
            jobs = [
                Queue.prepare_data(
                    rq_webhooks.post_webhook, (stack.sink.url, f"m{index}", data), result_ttl=0
                )
                for index in range(MESSAGE_COUNT)
            ]
            return measure_drain_rate(stack, pause_processes(workers), partial(queue.enqueue_many, jobs))
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


def compare_webhooks(stack: BenchmarkStack, options: ComparisonOptions) -> Iterator[ComparisonResult]:
    data = {"title": "Order 1042", "message": PARAGRAPH * 4}
    for _ in range(options.run_count):
        notify_rate = _measure_notify_webhooks(stack, data)
        peer_rate = _measure_peer_webhooks(stack, data) if options.with_peers else None
        yield ComparisonResult("webhooks", notify_rate, peer_rate)


def compare_smtp_submission(stack: BenchmarkStack, options: ComparisonOptions) -> Iterator[ComparisonResult]:
    workload = submission.Workload(MESSAGE_COUNT)
    for _ in range(options.run_count):
        notify_rate = submission.measure_notify_relay(stack, workload)
        peer_rate = submission.measure_postfix_relay(stack, workload) if options.with_peers else None
        yield ComparisonResult("smtp", notify_rate, peer_rate)


@dataclass(frozen=True)
class PeerComparison:
    workload: str
    peer_name: str
    target_ratio: float
    compare: Callable[[BenchmarkStack, ComparisonOptions], Iterator[ComparisonResult]]


COMPARISONS = {
    "mail": PeerComparison(
        "5,000 personalised mails", "django-post_office", 4, partial(compare_bulk_mail, "mail", 0, 8)
    ),
    "slow-mail": PeerComparison(
        "The same, 20 ms a mail, 100 connections",
        "django-post_office",
        2,
        partial(compare_bulk_mail, "slow-mail", 0.02, 100),
    ),
    "notices": PeerComparison(
        "One notice to 10,000 recipients", "django-notifications", 10, compare_notice_fan_out
    ),
    "count": PeerComparison("Unread count at 1M notices", "django-notifications", 2, compare_inbox_reads),
    "list": PeerComparison("List of 20 at 1M notices", "django-notifications", 4, compare_inbox_reads),
    "webhooks": PeerComparison("5,000 signed webhooks", "an RQ job a POST", 6, compare_webhooks),
    "smtp": PeerComparison("5,000 mails by SMTP submission", "Postfix", 2, compare_smtp_submission),
    "singles": PeerComparison(
        "5,000 separate events", "post_office behind a view", 2.5, compare_separate_events
    ),
}
