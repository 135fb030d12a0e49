"""Serves the application with uvicorn, and runs the workers and any further web processes beside it."""

import asyncio
import errno
import os
import signal
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import uvicorn
from flask import Flask

from notify.core import allocator, file_limits, gc_tuning
from notify.core.errors import ConflictError, InvalidInputError
from notify.server import supervisor
from notify.server.coalescing_transport import CoalescingHttpProtocol
from notify.server.router import create_asgi_app
from notify.server.supervisor import SupervisedProcess
from notify.web.widget import stream

if TYPE_CHECKING:
    from notify.server.submission.listener import SubmissionServer

REQUEST_GRACE_SECONDS = 30
TICKS_PER_SECOND = 10  # how often uvicorn calls `on_tick`
KEEP_ALIVE_SECONDS = 75  # longer than a proxy's own, so that the proxy closes first


def create_listener(
    host: str,
    port: int,
    *,
    reuse_port: bool = False,
    host_option: str = "--host",
    port_option: str = "--port",
) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=2048, reuse_port=reuse_port)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise ConflictError(
                f"Port {port} is in use. Stop the process that listens on it, or pass another {port_option}."
            ) from None
        raise InvalidInputError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Check {host_option} and {port_option}."
        ) from None


def get_local_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class UvicornServer(uvicorn.Server):
    def __init__(
        self,
        app: Flask,
        *,
        children: Sequence[SupervisedProcess] = (),
        on_ready: Callable[[], None] | None = None,
        parent_pid: int | None = None,
        submission_server: "SubmissionServer | None" = None,
    ) -> None:
        options = uvicorn.Config(
            create_asgi_app(app),
            interface="asgi3",
            http=CoalescingHttpProtocol,
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,  # NOTIFY_TRUSTED_PROXIES alone decides that
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=REQUEST_GRACE_SECONDS,
        )
        super().__init__(options)
        self.children, self.on_ready, self.parent_pid = children, on_ready, parent_pid
        self.submission_server = submission_server

    def run_until_stopped(self, listener: socket.socket) -> None:
        # uvicorn raises the signal again once it has stopped, which must not end this process yet.
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, self.handle_exit)
        file_limits.raise_open_file_limit()
        allocator.configure_allocator()
        self.config.load()
        gc_tuning.freeze_gc_objects()
        self.run([listener])

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        if self.submission_server:
            await self.submission_server.start_serving()
        if self.on_ready:
            self.on_ready()
        for child in self.children:  # last, so that their start-up does not delay this process
            child.start_supervisor_thread()

    async def on_tick(self, counter: int) -> bool:
        if counter % TICKS_PER_SECOND == 0:
            allocator.release_free_memory()
        is_orphaned = self.parent_pid is not None and os.getppid() != self.parent_pid
        return await super().on_tick(counter) or is_orphaned

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for child in self.children:
            child.request_stop()
        stream.close_all_streams()
        shutdowns = [super().shutdown(sockets)]
        if self.submission_server:
            shutdowns.append(self.submission_server.stop_serving(REQUEST_GRACE_SECONDS))
        await asyncio.gather(*shutdowns)


@contextmanager
def fork_child_processes(
    listener: socket.socket, run_command: Callable[[list[str]], object], *, workers: int, web_processes: int
) -> Iterator[list[SupervisedProcess]]:
    """Fork the workers and additional web processes. `run_command` runs a `notify` command in each fork."""
    children = [SupervisedProcess("worker") for _ in range(workers)]
    if web_processes > 1:
        # With one socket per process, the kernel balances connections. On a shared socket, one takes all.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        host, port = listener.getsockname()[:2]
        children += [
            SupervisedProcess("serve", "--host", host, "--port", str(port)) for _ in range(web_processes - 1)
        ]

    def run_without_listener(arguments: list[str]) -> None:
        listener.close()
        run_command(arguments)

    try:
        for child in children:
            child.fork_process(run_without_listener)
        yield children
    finally:
        supervisor.stop_processes(children)
