"""A long past, many agents at once, many readers of one, and nothing to do."""

import asyncio
import shutil
import sys
import tempfile
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from pathlib import Path
from statistics import median

from benchmarks import history, script
from benchmarks.peers import AGENTS
from benchmarks.report import Result
from benchmarks.stage import HOSTLER, MIB, ONE_READER, SMALL, Runner, Stage
from benchmarks.timing import interleave, medians
from hostler.testing import IsolatedHome

STORED = {HOSTLER: 10_000, SMALL: 36}
LIVE = {"codex": 100, "claude": 30}
READERS = {HOSTLER: 200, ONE_READER: 1}
IDLE_SECONDS, CALM_SECONDS = 5, 3
LOGINS = {
    "codex": (".codex/auth.json", '{"OPENAI_API_KEY": "scripted"}', 0),
    "opencode": (".local/share/opencode/auth.json", "{}", None),  # no target, as it sends a heartbeat every 10 s
}
LONG_PATIENCE = 600

COMPLETING = "env", "_HOSTLER_COMPLETE=bash_complete", "COMP_WORDS=hostler show 7", "COMP_CWORD=2", "hostler"


async def past(stage: Stage, agent: str, repeats: int) -> list[Result]:
    async def row(title: str, measure: Callable[[str], Awaitable[float]], limit: float | None = None) -> None:
        rounds = repeats if limit else max(1, repeats // 4)
        ms = medians(await interleave({name: name for name in STORED}, rounds, measure, settle=0.02))
        results.append(Result(title, "", ms, "ms", limit, SMALL))

    def call(*words: str) -> Callable[[str], Awaitable[float]]:
        return lambda name: runners[name].client.call(*words)

    def on_another(*words: str, then: tuple[str, ...] = ()) -> Callable[[str], Awaitable[float]]:
        """Each time on the next conversation, so that none is in memory."""

        def measure(name: str) -> Awaitable[float]:
            ids[name].append(id := ids[name].pop(0))
            return runners[name].client.call(*words, id, *then)

        return measure

    results: list[Result] = []
    runners: dict[str, Runner] = {}
    ids: dict[str, list[str]] = {}
    async with AsyncExitStack() as stack:
        for name, count in STORED.items():
            home = IsolatedHome(Path(tempfile.mkdtemp(dir=stage.root)), stage.model_url, [AGENTS / ".bin"])
            ids[name] = history.write(home.hostler_home / "store.db", count, home.tmp)
            runners[name] = await stack.enter_async_context(stage.runner(HOSTLER, agent, home, module="past"))
        events = STORED[HOSTLER] * history.EVENTS_PER_CONVERSATION
        await row(f"`ls` on {STORED[HOSTLER]:,} conversations and {events:,} events", call("run", "hostler", "ls"), 1.5)
        await row("Opening one, with its newest page", on_another("read"), 1.5)
        await row("`logs` of one", on_another("run", "hostler", "logs"), 1.5)
        await row("`requests --json`", call("run", "hostler", "requests", "--json"), 1.5)
        await row("`ls --json --limit 100`", call("run", "hostler", "ls", "--json", "--limit=100"), 1.5)
        await row("All of them: `ls --json`", call("run", "hostler", "ls", "--json"))
        await row("All of them: `host.conversations()`", call("python_list"))
        await row("All of them: `GET /api/conversations`", call("http_list"))
        await row("All of them: `host.watch()`, until caught up", call("watch"))
        await row("Completing an id in the shell", call("run", *COMPLETING))
        await row("`usage`", call("run", "hostler", "usage"))
        for words, what in (("ls", "--json"), "`ls --json`"), (("usage",), "`usage`"), (("search", "word7"), ""):
            took, longest = await runners[HOSTLER].client.call("beside", "hostler", *words, patience=LONG_PATIENCE)
            if not what:
                results.append(Result(what := "The first `search`", "", {HOSTLER: took}, "s"))
            results.append(Result(f"{what}: the longest wait of another call", "", {HOSTLER: longest * 1e3}, "ms", 100))
        await row("A later `search`", call("run", "hostler", "search", "word7", "word11"))
        for runner in runners.values():
            await runner.client.call("launch", shutil.which("chromium") or shutil.which("chromium-browser"))
        await row("The page, until its list shows", call("sidebar"))
        await row("The page, until a conversation shows", on_another("show", then=(history.LAST_WORDS,)))
        await row("`rm`", lambda name: runners[name].client.call("run", "hostler", "rm", ids[name].pop()))
        await row("Daemon start, until it answers", call("restart"), 1.5)
    return results


async def crowd(stage: Stage, agent: str, repeats: int) -> list[Result]:
    agents = [name for name, count in LIVE.items() for _ in range(count)]
    async with stage.runner(HOSTLER, agent, module="crowd") as runner:
        seconds, failures = await runner.client.call("gather", agents, patience=LONG_PATIENCE)
        for failure in failures:
            print(failure, file=sys.stderr)
        before, memory = runner.cpu_seconds(), runner.pss_bytes()
        wrong, delays = await runner.client.call("chorus", patience=LONG_PATIENCE)
        cpu, peak = runner.cpu_seconds() - before, runner.peak_bytes()
    title = f"Starting {LIVE['codex']} Codex and {LIVE['claude']} Claude Code conversations at once"
    return [
        Result(title, "", {HOSTLER: seconds}, "s"),
        Result("Starts that failed", "", {HOSTLER: len(failures)}, "", 0),
        Result(f"Replies that came wrong, as all streamed {script.CHORUS_DELTAS} deltas", "", {HOSTLER: wrong}, "", 0),
        Result("Model to client among them, median", "", {HOSTLER: median(delays) * 1e3}, "ms"),
        Result("The same, at worst", "", {HOSTLER: max(delays) * 1e3}, "ms"),
        Result("Host CPU per delta among them", "", {HOSTLER: cpu / len(delays) * 1e6}, "µs"),
        Result("The daemon's peak memory among them", "", {HOSTLER: peak / MIB}, "MiB"),
        Result("PSS of the daemon and all keepers", "", {HOSTLER: memory / MIB}, "MiB", 50 + 5 * len(agents)),
    ]


async def audience(stage: Stage, agent: str, repeats: int) -> list[Result]:
    async def measure(readers: int) -> tuple[int, list[float], float]:
        before = runner.cpu_seconds()
        wrong, delays = await runner.client.call("audience", way, readers, script.PACED)
        return wrong, delays, (runner.cpu_seconds() - before) / script.PACED_DELTAS

    results = []
    async with stage.runner(HOSTLER, agent, module="crowd") as runner:
        for way in "socket", "SSE":
            await runner.client.call("stage")
            turns = await interleave(READERS, repeats, measure)
            lost, _ = await runner.client.call("audience", way, READERS[HOSTLER], script.BURST)
            lost += sum(wrong for wrong, _, _ in turns[HOSTLER])
            delays = {name: [delay for _, some, _ in each for delay in some] for name, each in turns.items()}
            cpu = {name: [cpu for _, _, cpu in each] for name, each in turns.items()}
            results += [
                Result(f"Model to each of {READERS[HOSTLER]} readers ({way}), median", agent, medians(delays), "ms"),
                Result("The same, at worst", agent, {name: max(each) * 1e3 for name, each in delays.items()}, "ms"),
                Result("Host CPU per delta, with subscribing", agent, medians(cpu), "ms"),
                Result(f"Readers that lost text ({way}), in those turns and a burst", agent, {HOSTLER: lost}, "", 0),
            ]
    return results


async def idle(stage: Stage, agent: str, repeats: int) -> list[Result]:
    async with stage.runner(HOSTLER, agent) as runner:
        results = [await _wake_ups(runner, agent, "with nothing live")]
        await runner.open()
        results.append(await _wake_ups(runner, agent, "with a live conversation"))
        for listener in "web", "gateway":
            await runner.client.call("command", "hostler", listener, "--port=0", "--json")
        return [*results, await _wake_ups(runner, agent, "with the web and the gateway listening too")]


async def idle_with_logins(stage: Stage, agent: str, repeats: int) -> list[Result]:
    """These two have a copy of the login in their sandbox, which hostler keeps in step."""
    results = []
    for agent, (file, text, limit) in LOGINS.items():
        async with stage.runner(HOSTLER, agent) as runner:
            (runner.home.home / file).write_text(text)
            await runner.open()
            results.append(await _wake_ups(runner, agent, "with a live conversation and a login file", limit))
    return results


async def _wake_ups(runner: Runner, agent: str, state: str, limit: int | None = 0) -> Result:
    await asyncio.sleep(CALM_SECONDS)
    before = runner.wake_ups()
    await asyncio.sleep(IDLE_SECONDS)
    return Result(f"Wake-ups in {IDLE_SECONDS} s, {state}", agent, {HOSTLER: runner.wake_ups() - before}, "", limit)
