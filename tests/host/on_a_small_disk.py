"""Run with hostler's home on a small file system. Fills it during a turn, and reports what came of that."""

import asyncio
import json
import os
import sqlite3
import sys
from contextlib import suppress
from pathlib import Path

import hostler
from hostler.events import TextDelta, TurnEnded

HOME = Path(os.environ["HOSTLER_HOME"])


def fill():
    with suppress(OSError), open(HOME / "filler", "ab", buffering=0) as filler:
        while filler.write(b"x" * 4096):
            pass


async def main():
    report, seen = {}, []
    async with hostler.Host() as host:
        conversation = await (await host.workspace(sys.argv[1])).conversation("claude")
        await (await conversation.send("one")).result()
        async for event in await conversation.send("two"):
            seen.append(event)
            if isinstance(event, TextDelta) and not (HOME / "filler").exists():
                fill()

    async with hostler.Host() as host:
        conversation = await host.conversation(conversation.id)
        fill()
        stored = [event async for event in conversation.events(follow=False)]
        report["seen is stored"] = stored[-len(seen) :] == seen
        try:
            await conversation.send("refused")
        except hostler.HostlerError as error:
            report["while full"] = error.code
        (HOME / "filler").unlink()
        await (await conversation.send("three")).result()
        ends = [event async for event in conversation.events(follow=False) if isinstance(event, TurnEnded)]
    report["ends"] = [[end.status, end.error and end.error.code] for end in ends]
    [[report["integrity"]]] = sqlite3.connect(HOME / "store.db").execute("PRAGMA integrity_check")
    print(json.dumps(report))


asyncio.run(main())
