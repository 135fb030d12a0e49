"""Sockets with a total deadline. A socket's own timeout restarts with every byte that is received."""

import math
import socket
import ssl
import threading
import time
from concurrent.futures import Future
from contextvars import ContextVar
from functools import lru_cache
from ipaddress import ip_address
from typing import Any

import idna

from notify.channels import address_guard
from notify.channels.contract import Cause, Fault, Networks, SendError

MAX_IDLE_SECONDS = 60  # firewalls drop idle connections without notifying either end
_TIMEOUT_TOLERANCE_SECONDS = 0.1
_deadline: ContextVar[float] = ContextVar("deadline")


class SocketDeadline:
    """A context manager that limits this thread's operations on these sockets to `seconds` in total."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds

    def __enter__(self) -> None:
        self._token = _deadline.set(time.monotonic() + self.seconds)

    def __exit__(self, *_: object) -> None:
        _deadline.reset(self._token)


def set_deadline(seconds: float) -> None:
    """Like `SocketDeadline`, until the next call. It is cheaper for a protocol with many short commands."""
    _deadline.set(time.monotonic() + seconds)


def _get_remaining_seconds() -> float:
    remaining_seconds = _deadline.get() - time.monotonic()
    if remaining_seconds <= 0:
        raise TimeoutError
    return remaining_seconds


class _DeadlineSocket(socket.socket):
    def _apply_deadline(self) -> None:
        remaining_seconds = _get_remaining_seconds()
        # `settimeout` is a system call, so skip small adjustments.
        if abs(remaining_seconds - (self.gettimeout() or 0)) > _TIMEOUT_TOLERANCE_SECONDS:
            self.settimeout(remaining_seconds)

    def recv_into(self, *arguments: Any, **options: Any) -> int:
        # A timeout that ends before the deadline is extended only if it expires, which saves a system call.
        if (self.gettimeout() or math.inf) > _get_remaining_seconds():
            self._apply_deadline()
        while True:
            try:
                return super().recv_into(*arguments, **options)
            except TimeoutError as error:
                if error.errno:  # the kernel gave up on the connection
                    raise
                self.settimeout(_get_remaining_seconds())

    def send(self, *arguments: Any) -> int:
        self._apply_deadline()
        return super().send(*arguments)

    def sendall(self, *arguments: Any) -> None:
        self._apply_deadline()
        super().sendall(*arguments)


class _DeadlineTlsSocket(_DeadlineSocket, ssl.SSLSocket):
    def do_handshake(self, block: bool = False) -> None:
        self._apply_deadline()
        super().do_handshake(block)


@lru_cache(maxsize=2)
def _create_tls_context(_verify_paths: ssl.DefaultVerifyPaths, http2: bool) -> ssl.SSLContext:
    context = ssl.create_default_context()
    context.sslsocket_class = _DeadlineTlsSocket
    if http2:
        context.set_alpn_protocols(["h2"])
    return context


def get_tls_context(*, http2: bool = False) -> ssl.SSLContext:
    """Return a context that verifies certificates and host names against the system CAs or SSL_CERT_FILE."""
    return _create_tls_context(ssl.get_default_verify_paths(), http2)


@lru_cache(maxsize=4096)
def encode_hostname(host: str) -> str:
    """Return `host` in IDNA 2008 form. Raise `UnicodeError` if it is invalid.

    Python's built-in codec would encode faß.de as fass.de, which is a different domain.
    """
    return host if host.isascii() else idna.encode(host, uts46=True).decode()


def _resolve_host(host: str, port: int) -> list[Any]:
    try:
        literal = ip_address(host)
    except ValueError:
        pass
    else:
        return [(socket.AF_INET if literal.version == 4 else socket.AF_INET6, (host, port))]
    future: Future[list[Any]] = Future()

    def run_lookup() -> None:
        try:
            records = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
            future.set_result([(family, address) for family, *_, address in records])
        except (OSError, UnicodeError):
            future.set_exception(socket.gaierror())

    # `getaddrinfo` has no timeout and cannot be interrupted, so its thread is abandoned at the deadline.
    threading.Thread(target=run_lookup, name="resolver", daemon=True).start()
    return future.result(_get_remaining_seconds())


def open_socket(
    host: str, port: int, *, tls: bool, allowed_private_networks: Networks | None = None
) -> socket.socket:
    """Connect to `host`, applying the address guard unless `allowed_private_networks` is None.

    The name is resolved once, so the address that the guard checks is the one that is connected to.
    """
    candidates = _resolve_host(host, port)
    if allowed_private_networks is not None:
        first_address = candidates[0][1][0]
        candidates = [
            candidate
            for candidate in candidates
            if address_guard.is_address_allowed(candidate[1][0], allowed_private_networks)
        ]
        if not candidates:
            raise SendError(
                Fault.BROKEN,
                f"{host} is a private or local address ({first_address}). "
                "To allow it, add its network to NOTIFY_ALLOW_NETWORKS.",
            )
    connection = _connect_to_first_reachable(candidates)
    return get_tls_context().wrap_socket(connection, server_hostname=host.rstrip(".")) if tls else connection


def _connect_to_first_reachable(candidates: list[Any]) -> socket.socket:
    (family, address), *remaining_candidates = candidates
    # An unresponsive address must leave time for the next one.
    timeout_seconds = _get_remaining_seconds() / (3 if remaining_candidates else 1)
    connection = None
    try:
        connection = _DeadlineSocket(family, socket.SOCK_STREAM)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.settimeout(timeout_seconds)
        connection.connect(address)
    except OSError:
        if connection:
            connection.close()
        if not remaining_candidates:
            raise
        return _connect_to_first_reachable(remaining_candidates)
    return connection


def is_timeout_error(error: BaseException) -> bool:
    return isinstance(error, TimeoutError) or isinstance(error.__context__, TimeoutError)


def to_send_error(error: Exception, server: str, timeout_seconds: float) -> SendError:
    """Convert a network `error` to a `SendError`, omitting its text if that could contain request or response
    data.
    """
    if isinstance(error, ssl.SSLCertVerificationError):
        return SendError(Fault.BROKEN, f"The certificate of {server} is not trusted: {error.verify_message}")
    if is_timeout_error(error):
        reason = f"{server} timed out after {timeout_seconds:g} seconds."
    elif isinstance(error, socket.gaierror):
        reason = f"The name of {server} could not be looked up."
    elif isinstance(error, ConnectionRefusedError):
        reason = f"{server} refused the connection. Check the address and that the server is running."
    elif isinstance(error, ssl.SSLError) and not isinstance(error, ssl.SSLEOFError):
        reason = f"TLS with {server} failed ({error.reason}). Check that this port uses TLS."
    elif isinstance(error, OSError) and error.strerror:
        reason = f"The connection to {server} failed: {error.strerror}."
    else:
        reason = f"{server} closed the connection, or gave a reply that could not be read."
    cause = Cause.CONNECTION_REFUSED if isinstance(error, ConnectionRefusedError) else None
    return SendError(Fault.DOWN, reason, cause=cause)
