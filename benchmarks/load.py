"""A minimal HTTP client for many small requests, which leaves most of the CPU to the server."""

import asyncio
import time
from collections.abc import Iterable, Iterator
from itertools import cycle, takewhile

import httptools
import uvloop

CLIENT_COUNT = 8


def build_request(method: str, path: str, headers: dict[str, str], body: bytes = b"") -> bytes:
    fields = {"Host": "127.0.0.1", "Content-Type": "application/json", "Content-Length": len(body), **headers}
    lines = [f"{method} {path} HTTP/1.1", *(f"{name}: {value}" for name, value in fields.items())]
    return "\r\n".join([*lines, "", ""]).encode() + body


class _HttpClientProtocol(asyncio.Protocol):
    def __init__(self) -> None:
        self.status_future: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self.parser, self.is_open = httptools.HttpResponseParser(self), True

    def data_received(self, data: bytes) -> None:
        self.parser.feed_data(data)

    def on_message_complete(self) -> None:
        self.is_open = self.parser.should_keep_alive()
        self.status_future.set_result(self.parser.get_status_code())

    def connection_lost(self, error: Exception | None) -> None:
        if not self.status_future.done():
            self.status_future.set_exception(
                ConnectionError("The server closed the connection before responding.")
            )


async def _run_client(port: int, requests: Iterator[bytes]) -> int:
    loop, request_count, client, transport = asyncio.get_running_loop(), 0, None, None
    for request in requests:
        if client is None or not client.is_open:
            if transport:
                transport.close()
            transport, client = await loop.create_connection(_HttpClientProtocol, "127.0.0.1", port)
        client.status_future = loop.create_future()
        transport.write(request)
        status = await client.status_future
        assert status < 300, f"{request[:80]!r} returned status {status}"
        request_count += 1
    if transport:
        transport.close()
    return request_count


def send_requests(port: int, requests: Iterable[bytes], client_count: int = CLIENT_COUNT) -> int:
    async def run_clients(shared_requests: Iterator[bytes]) -> int:
        return sum(await asyncio.gather(*(_run_client(port, shared_requests) for _ in range(client_count))))

    return uvloop.run(run_clients(iter(requests)))


def measure_request_rate(port: int, requests: list[bytes], duration_seconds: float = 2) -> float:
    """Return the requests per second while cycling through `requests`, after one warm-up pass."""
    send_requests(port, requests)
    start = time.perf_counter()
    request_count = send_requests(
        port, takewhile(lambda _: time.perf_counter() < start + duration_seconds, cycle(requests))
    )
    return request_count / (time.perf_counter() - start)
