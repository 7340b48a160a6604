"""A web server on loopback."""

import asyncio
import random

from aiohttp import web

LARGE = random.Random(0).randbytes(3 * 2**20)


class Origin:
    async def __aenter__(self):
        self.release = asyncio.Event()
        self.heard = []
        self._runner = web.ServerRunner(web.Server(self._answer, handler_cancellation=True), shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_):
        self.release.set()
        await self._runner.cleanup()

    async def _answer(self, request):
        self.heard.append(request.path)
        if request.path == "/echo":
            word = request.headers.get("x-word", "")
            return web.Response(status=201, headers={"x-word": word}, body=await request.content.read())
        if request.path == "/moved":
            return web.Response(status=302, headers={"location": "/echo"})
        if request.path == "/silent":
            await self.release.wait()
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(b"first")
        if request.path == "/cut":
            request.transport.close()
        await self.release.wait()
        await response.write(b"second")
        return response


async def whole(response):
    return b"".join([chunk async for chunk in response.body])
