"""Calls an ASGI application in process, as uvicorn would."""

import asyncio


def build_chunk(body, has_more=True):
    return {"type": "http.request", "body": body, "more_body": has_more}


def build_length_header(length):
    return b"content-length", str(length).encode()


async def call_router(router, method, path, headers=(), incoming=(), is_reading=True, query=""):
    """Return the messages sent to a client that is silent after `incoming`."""
    pending, sent = list(incoming), []

    async def receive():
        return pending.pop(0) if pending else await asyncio.Future()

    async def send(message):
        sent.append(message if is_reading else await asyncio.Future())

    scope = {
        "method": method,
        "path": path,
        "query_string": query.encode(),
        "http_version": "1.1",
        "headers": headers,
    }
    await asyncio.wait_for(router(scope, receive, send), 30)
    return sent
