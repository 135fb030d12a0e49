"""Drain Web Push messages with Notify and with pywebpush, and then decrypt every message that arrived."""

import json
import os
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

import http_ece
import psutil
import redis
from cryptography.hazmat.primitives.asymmetric import ec
from rq import Queue

from benchmarks import comparisons
from benchmarks.comparisons import ComparisonOptions, ComparisonResult, PeerComparison
from benchmarks.harness import BenchmarkStack, http_pool, pause_processes
from benchmarks.peer import PeerSite
from notify.channels.push import encode_base64url
from notify.channels.webpush import generate_private_key
from tests.support.fake_push_providers import encode_public_key
from tests.support.servers import RedisServer, wait_until

BODY = "Order 1042 has left the warehouse, and arrives tomorrow between 9:00 and 12:00."
DECLARATION = {
    "title": "Order shipped",
    "channels": ["push"],
    "defaults": {"push_title": "Hello {{ recipientName }}", "push_body": BODY},
}


@dataclass(frozen=True)
class Browser:
    name: str
    key: ec.EllipticCurvePrivateKey
    secret: bytes

    def build_subscription(self, stack: BenchmarkStack) -> dict[str, Any]:
        keys = {"p256dh": encode_public_key(self.key), "auth": encode_base64url(self.secret)}
        return {"endpoint": f"{stack.sink.url}/push/{self.name}", "keys": keys}


def _assert_decryptable(stack: BenchmarkStack, browsers: list[Browser]) -> None:
    bodies = http_pool.request("GET", f"{stack.sink.url}/pushes").json()
    for browser in browsers:
        body = bytes.fromhex(bodies[f"/push/{browser.name}"])
        payload = json.loads(http_ece.decrypt(body, private_key=browser.key, auth_secret=browser.secret))
        assert (payload["title"], payload["body"]) == (f"Hello {browser.name}", BODY), payload


def measure_notify(stack: BenchmarkStack, browsers: list[Browser]) -> float:
    """Return the messages per second. Unlike the peer's, this time includes fan-out and rendering."""
    with stack.start_notify() as install:
        install.call_api("PUT", "/destinations/push", {"channel": "webpush", "settings": {}})
        install.call_api("PUT", "/types/order.shipped", DECLARATION)
        for browser in browsers:
            device = {"channel": "webpush", "subscription": browser.build_subscription(stack)}
            install.call_api("PUT", f"/recipients/{browser.name}", {"name": browser.name})
            install.call_api("PUT", f"/recipients/{browser.name}/devices/browser", device)
        event = {"type": "order.shipped", "to": [{"id": browser.name} for browser in browsers]}
        publish_event = partial(install.call_api, "POST", "/events", event)
        rate = comparisons.measure_drain_rate(stack, install.pause_workers(), publish_event)
        comparisons.assert_sent(install, len(browsers))
    _assert_decryptable(stack, browsers)
    return rate


def measure_peer(stack: BenchmarkStack, browsers: list[Browser]) -> float:
    peer = PeerSite("rq_web_push", os.environ | {"PEER_VAPID_KEY": generate_private_key().get_secret_value()})
    jobs = [
        Queue.prepare_data(
            "rq_web_push.send_push",
            (browser.build_subscription(stack), {"title": f"Hello {browser.name}", "body": BODY}),
            result_ttl=0,
        )
        for browser in browsers
    ]
    with closing(RedisServer()) as server:
        queue = Queue(connection=redis.Redis.from_url(server.url))
        options = "--url", server.url, "--worker-class", "rq.SimpleWorker", "--quiet"
        script = "import rq_web_push, rq.cli; rq.cli.main()"  # imports pywebpush before the timing starts
        workers = [peer.start_python("-c", script, "worker", *options) for _ in range(2)]
        try:
            wait_until(lambda: queue.connection.scard("rq:workers") == len(workers))
            processes = [psutil.Process(worker.pid) for worker in workers]
            rate = comparisons.measure_drain_rate(
                stack, pause_processes(processes), partial(queue.enqueue_many, jobs)
            )
        finally:
            for worker in workers:
                worker.kill()
                worker.communicate()
    _assert_decryptable(stack, browsers)
    return rate


def create_browser(name: str) -> Browser:
    return Browser(name, ec.generate_private_key(ec.SECP256R1()), os.urandom(16))


def compare_web_push(stack: BenchmarkStack, options: ComparisonOptions) -> Iterator[ComparisonResult]:
    browsers = [create_browser(f"reader{index}") for index in range(comparisons.MESSAGE_COUNT)]
    for _ in range(options.run_count):
        notify_rate = measure_notify(stack, browsers)
        yield ComparisonResult(
            "web-push", notify_rate, measure_peer(stack, browsers) if options.with_peers else None
        )


COMPARISON = PeerComparison("5,000 Web Push messages", "pywebpush, an RQ job each", 3, compare_web_push)
