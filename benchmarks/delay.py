"""A loopback proxy that holds back what a client sends, as distance would, and counts what comes back."""

from __future__ import annotations

import asyncio
import contextlib
import threading
import time
from collections.abc import Iterator
from urllib.parse import urlsplit


async def _relay(source: asyncio.StreamReader, target: asyncio.StreamWriter, delay: float, sizes: list[int]) -> None:
    """Each chunk leaves `delay` after it came, so a large request is delayed once and not once per chunk."""
    chunks: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue()

    async def deliver() -> None:
        while (item := await chunks.get())[1]:
            await asyncio.sleep(max(0, item[0] - time.monotonic()))
            target.write(item[1])
        target.close()

    delivering = asyncio.create_task(deliver())
    with contextlib.suppress(ConnectionError):
        while chunk := await source.read(1 << 16):
            sizes.append(len(chunk))
            chunks.put_nowait((time.monotonic() + delay, chunk))
    chunks.put_nowait((0, b""))
    await delivering


@contextlib.contextmanager
def delayed(url: str, seconds: float, received: list[int] | None = None) -> Iterator[str]:
    """`received` gets the size of each chunk that the client is sent."""
    sizes = [] if received is None else received

    async def connect(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", urlsplit(url).port)
        await asyncio.gather(_relay(reader, far_writer, seconds, []), _relay(far_reader, writer, 0, sizes))

    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(asyncio.start_server(connect, "127.0.0.1", 0))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    finally:
        loop.call_soon_threadsafe(server.close)
