"""What is measured, and each target."""

import asyncio
import json
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks import (
    batch,
    cluster,
    editor,
    exec_server,
    gateway,
    growth,
    interfaces,
    proxy,
    relay,
    sandbox,
    scale,
    spares,
    web,
)
from benchmarks.report import Result
from benchmarks.script import BURST_WORDS
from benchmarks.stage import BARE, CONTENDERS, HOSTLER, MIB, SANDBOX_AGENT, SDK, Runner, Stage
from benchmarks.timing import SETTLE_SECONDS, interleave, medians

STORED_CONVERSATIONS = 36
LIVE_CONVERSATIONS = 8


async def latency(stage: Stage, agent: str, repeats: int) -> list[Result]:
    async with _runners(stage, agent, conversing=True) as runners:
        turns = await interleave(runners, repeats, lambda runner: runner.client.call("paced"))
    ms = {name: median(delay for turn in each for delay in turn) * 1e3 for name, each in turns.items()}
    added = {name: ms[name] - ms[BARE] for name in (HOSTLER, SANDBOX_AGENT)}
    return [
        Result("Model to client, per paced delta", agent, ms, "ms", 1.5, BARE),
        Result("The same, less bare", agent, added, "ms", 0.5, SANDBOX_AGENT),
    ]


async def burst(stage: Stage, agent: str, repeats: int) -> list[Result]:
    async def measure(runner: Runner) -> tuple[float, bool, float]:
        await runner.open()  # a new conversation, or the history would grow by a burst each time
        await asyncio.sleep(SETTLE_SECONDS)
        before = runner.cpu_seconds()
        seconds, whole = await runner.client.call("burst")
        cpu = runner.cpu_seconds() - before
        await runner.client.call("close")
        return seconds, whole, cpu

    async with _runners(stage, agent) as runners:
        bursts = await interleave(runners, repeats, measure)
    ms = medians({name: [seconds for seconds, _, _ in each] for name, each in bursts.items()})
    broken = {name: sum(not whole for _, whole, _ in each) for name, each in bursts.items()}
    cpu = {name: [cpu / len(BURST_WORDS) for _, _, cpu in bursts[name]] for name in (HOSTLER, SANDBOX_AGENT)}
    return [
        Result(f"Burst of {len(BURST_WORDS):,} deltas", agent, ms, "ms", 1.15, BARE),
        Result(f"Bursts that lost text, of {repeats}", agent, broken, "", 0),
        Result("Host CPU per delta in a burst", agent, medians(cpu, 1e6), "µs", 0.2, SANDBOX_AGENT),
    ]


async def warm(stage: Stage, agent: str, repeats: int) -> list[Result]:
    async with _runners(stage, agent, conversing=True) as runners:
        seconds = await interleave(runners, repeats, lambda runner: runner.client.call("turn"), settle=0.03)
    return [Result("Warm turn", agent, medians(seconds), "ms", 1.1, BARE)]


async def new(stage: Stage, agent: str, repeats: int) -> list[Result]:
    async def row(title: str, new_workspace: bool) -> Result:
        async def measure(runner: Runner) -> float:
            seconds = await runner.open(new_workspace=new_workspace)
            await runner.client.call("close")
            return seconds

        return Result(title, agent, medians(await interleave(runners, repeats, measure)), "ms", 1.25, BARE)

    async with _runners(stage, agent) as runners:
        return [
            await row("New conversation, used workspace", False),
            await row("New conversation, new workspace", True),
        ]


async def step(title: str, name: str, stage: Stage, agent: str, repeats: int) -> list[Result]:
    async with _runners(stage, agent, [HOSTLER, BARE]) as runners:
        for runner in runners.values():
            await runner.client.call("begin", name == "tool")
            await runner.client.call(name)  # unmeasured: it warms the step, and leaves `resume` with no process
        seconds = await interleave(runners, repeats, lambda runner: runner.client.call(name), settle=0.05)
    return [Result(title, agent, medians(seconds), "ms", 1.25, BARE, slack=2)]


async def one_shot(stage: Stage, agent: str, repeats: int) -> list[Result]:
    async with _runners(stage, agent, [HOSTLER, SDK]) as runners:
        seconds = await interleave(runners, repeats, lambda runner: runner.client.call("one_shot"))
    return [Result("One prompt from a new interpreter", agent, medians(seconds), "ms", 0.5, SDK)]


async def ls(stage: Stage, agent: str, repeats: int) -> list[Result]:
    commands = {
        HOSTLER: [str(Path(sys.executable).with_name("hostler")), "ls", "--json"],
        BARE: [sys.executable, "-c", "pass"],
    }
    async with stage.runner(HOSTLER, agent) as runner:
        while len(json.loads((await runner.client.call("command", *commands[HOSTLER]))[1])) < STORED_CONVERSATIONS:
            await runner.open()
            await runner.client.call("close")
        runs = await interleave(commands, repeats, lambda argv: runner.client.call("command", *argv), settle=0)
    ms = medians({name: [seconds for seconds, _ in each] for name, each in runs.items()})
    return [Result("`hostler ls --json`; bare is `python -c pass`", agent, ms, "ms", 4, BARE)]


async def memory(stage: Stage, agent: str, repeats: int) -> list[Result]:
    idle, live = [], []
    for _ in range(repeats):
        async with stage.runner(HOSTLER, agent) as runner:
            idle.append(runner.pss_bytes())
            for _ in range(LIVE_CONVERSATIONS):
                await runner.open()
            live.append((runner.pss_bytes() - idle[-1]) / LIVE_CONVERSATIONS)
    return [
        Result("PSS of the idle daemon", agent, {HOSTLER: median(idle) / MIB}, "MiB", 50),
        Result("PSS per live conversation", agent, {HOSTLER: median(live) / MIB}, "MiB", 5),
    ]


Row = Callable[[Stage, str, int], Awaitable[list[Result]]]

ROWS: dict[str, tuple[Row, int]] = {  # with the default number of repeats
    "latency": (latency, 8),
    "burst": (burst, 8),
    "warm": (warm, 48),
    "new": (new, 16),
    "spare": (spares.first_turn, 12),
    "spare-opencode": (spares.first_turn, 4),
    "steer": (partial(step, "Steer, until the model has it", "steer"), 20),
    "stop": (partial(step, "Stop, until the turn has ended", "stop"), 20),
    "fork": (partial(step, "Fork and a first turn", "fork"), 12),
    "resume": (partial(step, "Resume and a turn", "resume"), 12),
    "tool": (partial(step, "Python tool call", "tool"), 20),
    "one-shot": (one_shot, 8),
    "ls": (ls, 40),
    "memory": (memory, 1),
    "import": (growth.importing, 1),
    "long-fork": (growth.long_fork, 1),
    "batch": (batch.speed, 1),
    "batch-memory": (batch.memory, 1),
    "capacity": (batch.capacity, 1),
    "sandbox": (sandbox.cost, 8),
    "proxy": (proxy.streams, 3),
    "exec-calls": (exec_server.calls, 6),
    "exec-memory": (exec_server.stalled_reader, 1),
    "exec-turn": (exec_server.codex_turn, 3),
    "gateway": (gateway.requests, 8),
    "gateway-match": (gateway.matching, 40),
    "gateway-load": (gateway.load, 30),
    "editor": (editor.serving, 6),
    "sse": (web.sse, 8),
    "page": (web.page, 10),
    "diff": (web.diff, 10),
    "relay-latency": (relay.latency, 8),
    "relay-burst": (relay.burst, 8),
    "relay-file": (relay.file, 6),
    "relay-reconnect": (relay.reconnect, 5),
    "relay-hosts": (relay.idle_hosts, 1),
    "interfaces": (interfaces.features, 2),
    "past": (scale.past, 16),
    "crowd": (scale.crowd, 1),
    "audience": (scale.audience, 4),
    "idle": (scale.idle, 1),
    "idle-logins": (scale.idle_with_logins, 1),
    "ray": (cluster.scaling, 1),
}
LONG = {"batch-memory", "gateway-load", "past", "crowd", "ray"}  # measured only when named
# These are measured once, whichever agents are chosen: with the agent named here, if they run one.
ONCE = {"sandbox": "claude", "proxy": "", "exec-calls": "", "exec-memory": "", "exec-turn": "codex"}
ONCE |= {"spare-opencode": "opencode", "editor": "claude", "interfaces": "claude"}
ONCE |= {"gateway": "claude", "gateway-match": "", "gateway-load": "claude", "page": "claude", "diff": "claude"}
ONCE |= {"past": "claude", "crowd": "codex", "audience": "codex", "idle-logins": ""}
ONCE |= {
    "batch-memory": "claude",
    "relay-file": "claude",
    "relay-reconnect": "claude",
    "relay-hosts": "",
    "ray": "codex",
}


@asynccontextmanager
async def _runners(
    stage: Stage, agent: str, names: Iterable[str] = CONTENDERS, *, conversing: bool = False
) -> AsyncIterator[dict[str, Runner]]:
    async with AsyncExitStack() as stack:
        runners = {name: await stack.enter_async_context(stage.runner(name, agent)) for name in names}
        if conversing:
            for runner in runners.values():
                await runner.open()
        yield runners
