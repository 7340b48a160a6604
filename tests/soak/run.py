"""One soak: a stretch in which daemons die, two that a single daemon lives through, and the verdict."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

import hostler
from hostler.events import TurnEnded
from soak import ledger, oracle
from soak.faults import daemons, eventually
from soak.jobs import prompt
from support import PATIENCE, of, processes, stored

QUIET_SECONDS = 1.5  # by then the daemon has given its memory back
RESUMED = 0.1  # conversations that must still work in the end, for each fault


@dataclass
class Footprint:
    pid: int
    descriptors: list[str]
    memory: int
    blocks: int  # of Python's heap, that are in use
    modules: int
    conversations: int  # in memory
    active: list[str]  # those that keep the daemon from resting


class Soak:
    def __init__(self, random, home, storm, ledgers):
        self._random, self._home, self._storm, self._ledgers = random, home, storm, ledgers
        self.rows = {}
        self.findings = []

    async def run(self, faults, pace):
        web = subprocess.run([sys.executable, "-m", "hostler", "web", "--json"], capture_output=True, check=True)
        os.environ["SOAK_WEB"] = web.stdout.decode()
        warming, measured = faults // 5, faults * 2 // 5
        await self._storm.blow(faults - warming - measured, pace)
        await self._rest()
        await self._storm.blow(warming, pace, sparing=["kill_daemon"])
        before = await self._rest()
        await self._storm.blow(measured, pace, sparing=["kill_daemon"])
        after = await self._rest()
        self.rows[f"descriptors over {measured} faults"] = f"{len(before.descriptors)} -> {len(after.descriptors)}"
        self.rows[f"MiB over {measured} faults"] = f"{before.memory / 2**20:.1f} -> {after.memory / 2**20:.1f}"
        self.rows[f"blocks over {measured} faults"] = f"{before.blocks} -> {after.blocks}"
        self.rows["modules"] = f"{before.modules} -> {after.modules}"
        self.findings += oracle.grown(before, after)
        await self._resume(round(faults * RESUMED))
        for daemon in daemons():
            daemon.terminate()
        await _quiet(list)
        await self._judge()

    async def _rest(self):
        """Every turn must end with no more help than answers. Once all is closed, only the daemon may be left."""
        deadline = time.monotonic() + 2 * PATIENCE
        async with hostler.connect() as host:
            while busy := [info for info in await host.conversations() if info.state != "idle" or info.queued]:
                assert time.monotonic() < deadline, f"A turn never ends in {[info.id for info in busy]}.\n{_tree()}"
                for request in await host.requests():
                    with suppress(hostler.RequestNotOpen):
                        await (await host.conversation(request.conversation)).deny(request.id)
                await asyncio.sleep(0.1)
            for info in await host.conversations():
                if info.live:
                    await (await host.conversation(info.id)).close()
        await _quiet(daemons)
        [daemon] = daemons()
        descriptors = [os.readlink(path) for path in Path(f"/proc/{daemon.pid}/fd").iterdir()]
        with suppress(ValueError):  # it is opened for its first line
            descriptors.remove(str(self._home.hostler_home / "daemon.log"))
        memory, census = daemon.memory_info().rss, Path(os.environ["SOAK_CENSUS"])
        census.unlink(missing_ok=True)
        daemon.send_signal(signal.SIGUSR2)
        await eventually(census.exists, "The daemon takes no census.")
        return Footprint(daemon.pid, descriptors, memory, **json.loads(census.read_text()))

    async def _resume(self, count):
        """Those whose last turn went wrong come first."""
        async with hostler.connect() as host:
            used = [await host.conversation(info.id) for info in await host.conversations() if info.turns]
            ends = {each: await each.wait() for each in used}
            for conversation in sorted(used, key=lambda each: ends[each].status == "completed")[:count]:
                async with asyncio.timeout(2 * PATIENCE):
                    end = await (await conversation.send(prompt(self._random, "talk"))).result()
                    await conversation.close()
                if end.status != "completed":
                    self.findings.append(f"{conversation} no longer works: {end.error}")

    async def _judge(self):
        async with hostler.Host() as host:
            infos = await host.conversations(archived=True)
            logs = {info.id: await stored(await host.conversation(info.id)) for info in infos}
        entries, home = ledger.read(self._ledgers), self._home.hostler_home
        self.findings += oracle.lost(entries, logs)
        self.findings += oracle.malformed(infos, logs)
        self.findings += oracle.unexplained(entries, logs, home)
        self.findings += oracle.damaged(home / "store.db")
        ends = [end for log in logs.values() for end in of(TurnEnded, log)]
        self.rows |= {
            "conversations": _tally(info.agent for info in infos),
            "turns": _tally(end.error.code if end.error else end.status for end in ends),
            "calls refused": _tally(entry.code for entry in of(ledger.Refused, entries)),
            "prompts acknowledged": len(of(ledger.Sent, entries)),
            "answers acknowledged": len(of(ledger.Answered, entries)),
            "events seen": len(of(ledger.Saw, entries)),
        }


def _tree():
    """Each process under this one, and where in the kernel it waits."""
    lines = []
    for each in processes():
        with suppress(psutil.Error, OSError):
            waits = Path(f"/proc/{each.pid}/wchan").read_text()
            lines.append(f"{each.pid} under {each.ppid()}, {each.status()} in {waits}: {each.cmdline()[:4]}")
    return "\n".join(lines)


async def _quiet(allowed):
    """Wait until only those processes have run for a while. A spare starts some time after a turn."""
    since = began = time.monotonic()
    while time.monotonic() < since + QUIET_SECONDS:
        await asyncio.sleep(0.1)
        spared = allowed()
        if left := [process for process in processes() if process not in spared]:
            since = time.monotonic()
            assert since < began + PATIENCE, f"Processes are left: {[(each.pid, each.cmdline()) for each in left]}"


def _tally(names):
    return ", ".join(f"{count} {name}" for name, count in Counter(names).most_common())


def end_descendants():
    while left := processes():
        for process in left:
            with suppress(psutil.NoSuchProcess):
                process.kill()
