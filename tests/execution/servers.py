"""Loopback servers on the far side of hostler's proxy."""

import asyncio
import re
from contextlib import asynccontextmanager, suppress

from aiohttp import web


@asynccontextmanager
async def origin():
    """Yields its port, and the requests that it has had. It answers with the body that it got, or `hello`."""
    requests = []

    async def answer(request):
        requests.append(request)
        return web.Response(body=await request.content.read() or b"hello")

    runner = web.ServerRunner(web.Server(answer), shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield runner.addresses[0][1], requests
    finally:
        await runner.cleanup()


@asynccontextmanager
async def upstream():
    """A user's own proxy, for which every name is this machine. Yields its port, and what each connection sent."""
    heard, tasks = [], set()

    async def copy(reader, writer, log):
        with suppress(OSError):
            while data := await reader.read(2**16):
                log += data
                writer.write(data)
        writer.close()

    async def serve(reader, writer):
        tasks.add(asyncio.current_task())
        try:
            head = await reader.readuntil(b"\r\n\r\n")
            heard.append(log := bytearray(head))
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", int(re.search(rb":(\d+)[ /]", head)[1]))
            if head.startswith(b"CONNECT"):
                writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                far_writer.write(re.sub(rb"http://[^/]+", b"", head, count=1))
            await asyncio.gather(copy(reader, far_writer, log), copy(far_reader, writer, bytearray()))
        except (OSError, EOFError):
            writer.write(b"HTTP/1.1 503 Service Unavailable\r\n\r\n")
        finally:
            writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        yield server.sockets[0].getsockname()[1], heard
        await asyncio.gather(*tasks)
