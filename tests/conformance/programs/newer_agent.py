"""Runs an agent, and adds an unknown event and an unknown content block after each frame that says MIDWAY."""

import asyncio
import json
import re
import sys

import aiohttp
from aiohttp import web


def novelties(line):
    match json.loads(line) if b"MIDWAY" in line else None:
        case {"type": "stream_event"} as frame:  # Claude Code
            block = {"type": "content_block_start", "index": 9, "content_block": {"type": "hologram"}}
            yield {"type": "novelty"}
            yield frame | {"event": block}
            yield frame | {"event": {"type": "content_block_stop", "index": 9}}
        case {"method": "item/agentMessage/delta", "params": params}:  # Codex
            yield {"method": "novelty", "params": params}
            for method in "item/started", "item/completed":
                yield {"method": method, "params": params | {"item": {"type": "hologram", "id": "h"}}}
        case {"payload": {"type": "message.part.delta", "properties": properties}} as frame:  # OpenCode
            part = properties | {"type": "hologram", "id": "h"}
            yield frame | {"payload": {"type": "novelty", "properties": properties}}
            yield frame | {"payload": {"type": "message.part.updated", "properties": properties | {"part": part}}}


async def proxy(upstream):
    """OpenCode's frames come over HTTP."""

    async def forward(request):
        headers = {name: request.headers[name] for name in ("Authorization", "Content-Type", "Accept-Encoding")}
        url, body = upstream + request.raw_path, await request.read() or None
        async with aiohttp.request(request.method, url, headers=headers, data=body) as answer:
            if answer.content_type != "text/event-stream":
                return web.Response(status=answer.status, body=await answer.read())
            stream = web.StreamResponse()
            await stream.prepare(request)
            async for line in answer.content:
                added = [f"\ndata: {json.dumps(frame)}\n" for frame in novelties(line.removeprefix(b"data:"))]
                await stream.write(line + "".join(added).encode())
            return stream

    runner = web.ServerRunner(web.Server(forward))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    return f"http://127.0.0.1:{runner.addresses[0][1]}"


async def main():
    agent = await asyncio.create_subprocess_exec(*sys.argv[1:], stdout=asyncio.subprocess.PIPE, limit=2**24)
    async for line in agent.stdout:
        if listening := re.search(rb"listening on (\S+)", line):
            line = line.replace(listening[1], (await proxy(listening[1].decode())).encode())
        sys.stdout.buffer.write(line + "".join(f"{json.dumps(frame)}\n" for frame in novelties(line)).encode())
        sys.stdout.flush()


asyncio.run(main())
