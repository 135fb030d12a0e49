"""A TCP proxy on loopback that adds a round-trip time, as a database on another machine has.

Run it as `python -m benchmarks.latency_proxy PORT TARGET_PORT ROUND_TRIP_SECONDS`.
"""

import asyncio
import sys
from contextlib import closing, suppress

import uvloop


async def _forward_data(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, delay: float) -> None:
    with closing(writer), suppress(OSError):
        while data := await reader.read(2**20):
            if delay:
                await asyncio.sleep(delay)
            writer.write(data)


async def serve_proxy(port: int, target_port: int, round_trip_seconds: float) -> None:
    async def handle_client(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        target_reader, target_writer = await asyncio.open_connection("127.0.0.1", target_port)
        await asyncio.gather(
            _forward_data(reader, target_writer, 0), _forward_data(target_reader, writer, round_trip_seconds)
        )

    await (await asyncio.start_server(handle_client, "127.0.0.1", port)).serve_forever()


if __name__ == "__main__":
    uvloop.run(serve_proxy(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])))
