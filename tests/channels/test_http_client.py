import socket
import threading
import time
from email.utils import formatdate
from ipaddress import ip_network

import pytest

from notify.channels import address_guard, http
from notify.channels.contract import Fault
from tests.channels.samples import build_post, capture_send_error, open_channel


@pytest.fixture
def resolver(monkeypatch):
    """A fake DNS resolver: each lookup returns the next list of addresses, and no real query is made."""
    responses = []

    def resolve_host(host, port, **options):
        if not responses:
            raise socket.gaierror
        addresses = responses.pop(0)
        return [(socket.AF_INET6 if ":" in ip else socket.AF_INET, 0, 0, "", (ip, port)) for ip in addresses]

    monkeypatch.setattr(socket, "getaddrinfo", resolve_host)
    return responses


@pytest.fixture
def webhook(endpoint):
    with open_channel("webhook", {"url": endpoint.url}) as channel:
        yield channel


@pytest.mark.parametrize(
    "address",
    [
        *("127.0.0.1", "0.0.0.0", "10.1.2.3", "172.16.0.1", "192.168.1.1", "169.254.1.1", "100.64.0.1"),
        *("224.0.0.1", "192.0.0.8", "::", "::1", "fe80::1", "fd00::1", "fec0::1", "ff02::1"),
        *("::ffff:10.1.2.3", "::10.1.2.3", "64:ff9b::10.1.2.3", "64:ff9b:1::1", "2002:a01:203::", "2001::1"),
    ],
)
def test_guard_rejects_private_address_in_any_notation(address):
    assert not address_guard.is_address_allowed(address, ())


@pytest.mark.parametrize(
    "address", ["93.184.216.34", "::ffff:93.184.216.34", "64:ff9b::93.184.216.34", "2606:2800::1"]
)
def test_guard_allows_public_addresses(address):
    assert address_guard.is_address_allowed(address, ())


def test_allowed_network_does_not_allow_other_networks():
    allowed = (ip_network("10.1.0.0/16"),)
    addresses = ["10.1.2.3", "::ffff:10.1.2.3", "10.2.0.1", "::1"]
    assert [address_guard.is_address_allowed(address, allowed) for address in addresses] == [
        True,
        True,
        False,
        False,
    ]


@pytest.mark.parametrize("address", ["127.0.0.1", "::ffff:127.0.0.1"])
def test_host_that_resolves_to_loopback_is_rejected(endpoint, resolver, address):
    resolver.append([address])
    with open_channel(
        "webhook", {"url": f"http://shop.test:{endpoint.port}"}, allowed_networks=()
    ) as webhook:
        assert "private or local" in capture_send_error(webhook, build_post()).reply
    assert endpoint.sockets == []


def test_host_is_resolved_once_per_connection(endpoint, resolver):
    resolver.append(["127.0.0.1"])  # a second lookup would fail
    with open_channel("webhook", {"url": f"http://bücher.test:{endpoint.port}"}) as webhook:
        webhook.send(build_post())
        assert endpoint.requests[0].headers["host"] == f"xn--bcher-kva.test:{endpoint.port}"
        webhook.close()
        assert "could not be looked up" in capture_send_error(webhook, build_post()).reply


def test_hanging_resolver_exceeds_deadline(monkeypatch):
    done = threading.Event()
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: done.wait() and [])
    with open_channel("webhook", {"url": "http://shop.test"}, deadline_seconds=0.05) as webhook:
        error = capture_send_error(webhook, build_post())
    done.set()
    assert (error.fault, error.reply) == (Fault.DOWN, "shop.test timed out after 0.05 seconds.")


def test_proxy_environment_variable_is_ignored(endpoint, start_endpoint, monkeypatch):
    proxy = start_endpoint()
    monkeypatch.setenv("http_proxy", proxy.url)
    monkeypatch.setenv("no_proxy", "")
    with open_channel("webhook", {"url": endpoint.url}) as webhook:
        webhook.send(build_post())
    assert (len(endpoint.requests), proxy.sockets) == (1, [])


def test_https_reuses_connection_and_enforces_deadline(start_endpoint, create_tls_context):
    endpoint = start_endpoint(create_tls_context())
    with open_channel("webhook", {"url": endpoint.url}) as webhook:
        webhook.send(build_post())
        webhook.send(build_post())
        endpoint.set_response(byte_interval_seconds=0.05)
        webhook.deadline_seconds = 0.2
        assert "timed out after" in capture_send_error(webhook, build_post()).reply
    assert len(endpoint.sockets) == 1


@pytest.mark.parametrize("certificate_options", [{"trusted": False}, {"name": "other.example"}])
def test_invalid_certificate_prevents_request(start_endpoint, create_tls_context, certificate_options):
    endpoint = start_endpoint(create_tls_context(**certificate_options))
    with open_channel("webhook", {"url": endpoint.url}) as webhook:
        assert "is not trusted" in capture_send_error(webhook, build_post()).reply
    assert endpoint.requests == []


def test_oversized_response_is_truncated_and_next_request_succeeds(endpoint, webhook):
    endpoint.set_response(200, "x" * 20 * http.MAX_RESPONSE_BYTES, times=1)
    assert len(webhook.send(build_post()).reply) < 600
    assert webhook.send(build_post()).reply == "HTTP 200"


def test_success_status_with_incomplete_body_is_accepted(endpoint, webhook):
    endpoint.set_response(200, "abc", {"Content-Length": "1000"})
    webhook.deadline_seconds = 1
    assert webhook.send(build_post()).reply.startswith("HTTP 200")


def test_request_is_retried_once_when_reused_connection_closes(endpoint, webhook):
    webhook.send(build_post())
    endpoint.set_response(disconnect=True, times=1)
    assert webhook.send(build_post()).reply == "HTTP 200"
    endpoint.set_response(disconnect=True)
    assert capture_send_error(webhook, build_post()).fault is Fault.DOWN
    assert len(endpoint.requests) == 5


@pytest.mark.parametrize(
    ("header", "wait"), [("7", 7), ("-1", 0), ("1e30", 86_400), ("nan", None), ("soon", None)]
)
def test_retry_after_is_clamped(endpoint, webhook, header, wait):
    endpoint.set_response(503, headers={"Retry-After": header})
    assert capture_send_error(webhook, build_post()).wait == wait


def test_retry_after_accepts_http_date(endpoint, webhook):
    endpoint.set_response(429, headers={"Retry-After": formatdate(time.time() + 600, usegmt=True)})
    assert capture_send_error(webhook, build_post()).wait == pytest.approx(600, abs=30)
