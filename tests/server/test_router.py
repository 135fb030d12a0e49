"""The ASGI application, called as uvicorn calls it."""

import asyncio
import itertools
import sqlite3
import threading
from contextlib import closing

import pytest
from flask import Response, request

from notify.accounts import api_keys
from notify.core import config, limits
from notify.factory import create_app
from notify.inbox import notices
from notify.recipients import directory
from notify.server import request_body, wsgi_adapter
from notify.server.router import RequestRouter
from notify.web.middleware.access import PUBLIC, allow_access
from tests.support.asgi import build_chunk, build_length_header, call_router
from tests.support.servers import wait_until

CHUNKED = (b"transfer-encoding", b"chunked")
DISCONNECT = {"type": "http.disconnect"}
COUNT_PATH = "/api/v1/recipients/kim/unread-count"


@pytest.fixture
def web_app(engine):
    return create_app()


@pytest.fixture
def call_view(web_app, monkeypatch):
    monkeypatch.setattr(request_body, "BODY_TIMEOUT_SECONDS", 0.05)
    monkeypatch.setattr(wsgi_adapter, "SEND_TIMEOUT_SECONDS", 0.05)

    def post_request(view, *arguments, path="/api/v1/view", **options):
        web_app.post(path, endpoint="view")(allow_access(PUBLIC)(view))
        return asyncio.run(call_router(RequestRouter(web_app), "POST", path, *arguments, **options))

    return post_request


def read_body():
    return request.get_data()


@pytest.mark.parametrize("framing", [CHUNKED, build_length_header(6)])
def test_body_in_chunks_arrives_complete(call_view, framing):
    assert (
        call_view(read_body, [framing], [build_chunk(b"abc"), build_chunk(b"def", False)])[1]["body"]
        == b"abcdef"
    )


def test_body_larger_than_the_memory_buffer_arrives_complete(call_view):
    chunks = [build_chunk(bytes([index]) * 200_000, index < 2) for index in range(3)]
    assert call_view(read_body, [CHUNKED], chunks)[1]["body"] == b"".join(chunk["body"] for chunk in chunks)


@pytest.mark.parametrize("ending", [[DISCONNECT], []], ids=["disconnects", "stalls"])
@pytest.mark.parametrize("framing", [CHUNKED, build_length_header(6), build_length_header(300_000)])
def test_incomplete_body_is_rejected(call_view, framing, ending):
    assert call_view(read_body, [framing], [build_chunk(b"abc"), *ending])[0]["status"] == 400


def test_declared_length_over_the_limit_is_rejected_without_reading(call_view, monkeypatch):
    monkeypatch.setattr(request_body, "BODY_TIMEOUT_SECONDS", 3600)
    assert call_view(read_body, [build_length_header(limits.MAX_REQUEST_BYTES + 1)])[0]["status"] == 413


def test_chunked_body_over_the_limit_is_rejected_before_it_ends(call_view, monkeypatch):
    monkeypatch.setattr(request_body, "BODY_TIMEOUT_SECONDS", 3600)
    chunks = [build_chunk(b"x" * limits.MAX_WIDGET_REQUEST_BYTES)] * 2
    assert call_view(read_body, [CHUNKED], chunks, path="/widget/view")[0]["status"] == 413


@pytest.mark.parametrize("framing", [CHUNKED, build_length_header(2**40)])
def test_heartbeat_view_reads_the_start_of_a_body_of_any_length(call_view, framing):
    def read_start():
        request.max_content_length = 2**62
        return request.stream.read(3)

    chunks = [build_chunk(b"abc" * 100_000)]
    assert call_view(read_start, [framing], chunks, path="/heartbeat/view")[1]["body"] == b"abc"


def test_large_upload_beyond_the_total_buffer_size_is_a_503(call_view, monkeypatch):
    monkeypatch.setattr(request_body, "MAX_TOTAL_BYTES", 1)
    assert call_view(read_body, [CHUNKED], [build_chunk(b"x" * 300_000, False)])[0]["status"] == 503


def test_slow_uploads_occupy_no_request_thread(web_app):
    async def check_during_uploads():
        router = RequestRouter(web_app)
        headers = [(b"authorization", f"Bearer {key}".encode()), build_length_header(1_000_000)]
        uploads = [
            asyncio.create_task(call_router(router, "POST", "/api/v1/events", headers, [build_chunk(b"{")]))
            for _ in range(wsgi_adapter.REQUEST_THREAD_COUNT * 2)
        ]
        await asyncio.sleep(0.05)
        [start, _] = await call_router(router, "GET", "/healthz")
        return start["status"], any(upload.done() for upload in uploads)

    key = api_keys.create_api_key("Site")
    assert asyncio.run(check_during_uploads()) == (200, False)


def test_long_response_is_streamed(call_view, monkeypatch):
    monkeypatch.setattr(wsgi_adapter, "SEND_TIMEOUT_SECONDS", 20)
    start, *chunks = call_view(lambda: Response(bytes([index]) * 100_000 for index in range(7)))
    assert (start["status"], [chunk["more_body"] for chunk in chunks]) == (200, [True, True, False])
    assert b"".join(chunk["body"] for chunk in chunks) == b"".join(
        bytes([index]) * 100_000 for index in range(7)
    )


def test_client_that_stops_reading_releases_its_thread(call_view):
    closed, endless = [], Response(itertools.repeat(b"x" * 100_000))
    endless.call_on_close(lambda: closed.append(True))
    assert (call_view(lambda: endless, is_reading=False), closed) == ([], [True])


def test_header_with_underscores_cannot_spoof_the_proxys(call_view):
    headers = [(b"x-forwarded-for", b"192.0.2.1"), (b"x_forwarded_for", b"192.0.2.99")]
    assert call_view(lambda: request.headers["X-Forwarded-For"], headers)[1]["body"] == b"192.0.2.1"


@pytest.mark.parametrize(
    ("database", "count_thread"), [("sqlite", "MainThread"), ("postgresql", "request")], indirect=["database"]
)
def test_only_inbox_reads_on_sqlite_run_on_the_event_loop(web_app, count_thread):
    thread_names = set()

    @web_app.teardown_appcontext
    def record_thread(_error):
        thread_names.add(threading.current_thread().name.partition("_")[0])

    router = RequestRouter(web_app)
    headers = [(b"authorization", f"Bearer {api_keys.create_api_key('Site')}".encode())]
    asyncio.run(call_router(router, "GET", "/api/v1/types", headers))  # records the key's use
    for method, path, expected_thread in [
        ("GET", COUNT_PATH, count_thread),
        ("GET", "/widget/api/count", count_thread),
        ("POST", COUNT_PATH, "request"),
        ("GET", "/healthz", "request"),
    ]:
        thread_names.clear()
        asyncio.run(call_router(router, method, path, headers))
        assert thread_names == {expected_thread}, path


def test_unread_count_is_served_under_a_write_lock_and_the_keys_use_is_recorded_later(web_app):
    headers = [(b"authorization", f"Bearer {api_keys.create_api_key('Site')}".encode())]
    with closing(sqlite3.connect(config.get_config().sqlite_file)) as other_writer:
        other_writer.execute("BEGIN IMMEDIATE")
        start, body = asyncio.run(call_router(RequestRouter(web_app), "GET", COUNT_PATH, headers))
        assert (start["status"], body["body"]) == (200, b'{"count":0}')
    wait_until(lambda: api_keys.list_api_keys()[0].last_used_at)


def test_write_on_the_event_loop_raises_instead_of_waiting(web_app, caplog, monkeypatch):
    monkeypatch.setattr(notices, "count_unread_notices", lambda key, tenant: directory.save_recipient(key))
    headers = [(b"authorization", f"Bearer {api_keys.create_api_key('Site')}".encode())]
    assert asyncio.run(call_router(RequestRouter(web_app), "GET", COUNT_PATH, headers))[0]["status"] == 500
    assert "must not run on the event loop" in caplog.text
