"""Runs the Flask application for the ASGI server.

A usual request crosses to its thread once and back once. General-purpose adapters cross for the headers and
for each chunk of both bodies, which takes longer than most views do.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context
from typing import Any

from flask import Flask
from sqlalchemy import Engine

from notify.db.base import nonblocking_engine
from notify.server.asgi import AsgiMessage, Environ, Send, build_body_message, build_start_message

REQUEST_THREAD_COUNT = 12
MAX_BUFFERED_RESPONSE_BYTES = 256 * 1024  # a larger response is streamed
SEND_TIMEOUT_SECONDS = 60  # a client that stops reading a download must not hold a thread indefinitely


class WsgiAdapter:
    def __init__(self, app: Flask) -> None:
        self._app = app
        self.executor = ThreadPoolExecutor(REQUEST_THREAD_COUNT, thread_name_prefix="request")

    async def serve_on_thread(self, environ: Environ, send: Send) -> None:
        loop = asyncio.get_running_loop()

        def send_blocking(message: AsgiMessage) -> None:
            coroutine = asyncio.wait_for(send(message), SEND_TIMEOUT_SECONDS)
            asyncio.run_coroutine_threadsafe(coroutine, loop).result()

        try:
            messages = await loop.run_in_executor(
                self.executor, Context().run, self._call_app, environ, send_blocking
            )
        except TimeoutError:
            return  # the server closes a connection whose response is incomplete
        for message in messages:
            await send(message)

    async def serve_on_loop(self, environ: Environ, send: Send, engine: Engine) -> None:
        """Serve a short read-only request without a thread, whose GIL handoffs would triple its cost.

        `engine` is from `create_nonblocking_engine`. If it cannot read at once, a thread serves the request.
        """
        context = Context()
        context.run(nonblocking_engine.set, engine)
        messages: list[AsgiMessage] = []
        messages += context.run(self._call_app, environ.copy(), messages.append)
        if messages[0]["status"] == 503:
            await self.serve_on_thread(environ, send)
            return
        for message in messages:
            await send(message)

    def _call_app(self, environ: Any, send_early: Callable[[AsgiMessage], None]) -> list[AsgiMessage]:
        """Call the application, and return the messages that were not passed to `send_early`."""
        unsent: list[AsgiMessage] = []

        def start_response(status: str, headers: list[tuple[str, str]]) -> None:
            unsent.append(build_start_message(int(status[:3]), headers))

        chunks: Any = self._app(environ, start_response)  # type: ignore[arg-type]  # Flask never uses `write`
        buffer = bytearray()
        try:
            for chunk in chunks:
                if len(buffer) > MAX_BUFFERED_RESPONSE_BYTES:
                    for message in (*unsent, build_body_message(buffer, has_more=True)):
                        send_early(message)
                    unsent, buffer = [], bytearray()
                buffer += chunk
        finally:
            if hasattr(chunks, "close"):
                chunks.close()
        return [*unsent, build_body_message(buffer)]
