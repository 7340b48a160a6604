"""The rows in which a job grows tenfold, and the daemon's memory must not."""

from collections.abc import Awaitable, Callable
from statistics import median

from benchmarks import transcripts
from benchmarks.report import Result
from benchmarks.stage import HOSTLER, MIB, Runner, Stage
from benchmarks.transcripts import EVENTS_PER_TURN

IMPORTED_TURNS, LONG_ANSWER = 300, "word " * 3200
FORKED_TURNS, SHORT_ANSWER = 1500, "word " * 100

Cost = tuple[float, float]  # seconds, and MiB


async def importing(stage: Stage, agent: str, repeats: int) -> list[Result]:
    async def measure(turns: int) -> tuple[str, Cost]:
        async with stage.runner(HOSTLER, agent) as runner:
            session, size = transcripts.write(runner.home, agent, turns, LONG_ANSWER)
            return f"Import of {size / 1e6:.0f} MB", await _cost(runner, "import_session", session, turns)

    return await _compare(agent, IMPORTED_TURNS, repeats, measure)


async def long_fork(stage: Stage, agent: str, repeats: int) -> list[Result]:
    async def measure(turns: int) -> tuple[str, Cost]:
        async with stage.runner(HOSTLER, agent) as runner:
            session, _ = transcripts.write(runner.home, agent, turns, SHORT_ANSWER)
            _, source, _ = await runner.client.call("import_session", session)
        async with stage.runner(HOSTLER, agent, runner.home) as runner:  # what the import freed would hide any growth
            return f"Fork of {turns * EVENTS_PER_TURN:,} events", await _cost(runner, "copy", source, turns)

    return await _compare(agent, FORKED_TURNS, repeats, measure)


async def _cost(runner: Runner, method: str, source: str, turns: int) -> Cost:
    before = runner.reset_peak()
    seconds, _, events = await runner.client.call(method, source)
    if events != turns * EVENTS_PER_TURN:
        raise RuntimeError(f"{turns} turns became {events} events.")
    return seconds, (runner.peak_bytes() - before) / MIB


async def _compare(
    agent: str, fewest: int, repeats: int, measure: Callable[[int], Awaitable[tuple[str, Cost]]]
) -> list[Result]:
    results, limit = [], None
    for turns in fewest, 10 * fewest:
        titles, costs = zip(*[await measure(turns) for _ in range(repeats)], strict=True)
        seconds, growth = map(median, zip(*costs, strict=True))
        results += [
            Result(titles[0], agent, {HOSTLER: seconds * 1e3}, "ms"),
            Result("The daemon's peak growth in it", agent, {HOSTLER: growth}, "MiB", limit),
        ]
        limit = 1.5 * growth + 4
    return results
