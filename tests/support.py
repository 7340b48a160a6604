"""Helpers for tests that hold a conversation through the public API."""

import asyncio
import re
from contextlib import aclosing, asynccontextmanager, suppress

import psutil

import hostler
from hostler import events

PATIENCE = 60  # seconds; only a test that is about to fail waits this long


@asynccontextmanager
async def open_host():
    """A host. Once it has shut down, all that it stored must be well formed."""
    async with hostler.Host() as host:
        yield host
    async with hostler.Host() as host:
        for info in await host.conversations(archived=True):
            check_log(info, await stored(await host.conversation(info.id)))


def check_log(info, log):
    assert [event.seq for event in log] == list(range(1, info.last_seq + 1))
    assert all(event.conversation == info.id for event in log)
    assert {event.turn for event in log} - {None} == set(range(1, info.turns + 1))
    for number in range(1, info.turns + 1):
        turn = [event for event in log if event.turn == number]
        assert of(events.TurnStarted, turn) == turn[:1]
        assert of(events.TurnEnded, turn) == turn[-1:]
        if turn[0].origin == "user":  # any later message is a steer or a correction
            assert of(events.UserMessage, timeline(turn))[:1] == turn[1:2]
        _check_tools(timeline(turn))
    assert of((events.UserMessage, events.ToolStarted), [event for event in timeline(log) if not event.turn]) == []
    for subagent in {event.subagent for event in log} - {None}:
        assert of(events.SubagentUpdated, timeline(log, subagent))
        _check_tools(timeline(log, subagent))
    _check_pairs(log, "request", events.RequestOpened, events.RequestClosed)


def _check_tools(log):
    _check_pairs(log, "item", events.ToolStarted, events.ToolEnded, between=events.ToolOutput)


def _check_pairs(log, key, opening, closing, between=()):
    lives = {}
    for event in of((opening, between, closing), log):
        lives.setdefault(getattr(event, key), []).append(event)
    for life in lives.values():
        assert (of(opening, life), of(closing, life)) == (life[:1], life[-1:])


def of(kind, log):
    return [event for event in log if isinstance(event, kind)]


def timeline(log, subagent=None):
    """The events of one subagent, which may span turns, or else those of the agent itself."""
    return [event for event in log if event.subagent == subagent]


def text_of(kind, log):
    return "".join(event.text for event in of(kind, log))


def among(text, *words):
    """Those of `words` that `text` holds, in its order and as often as it does."""
    return re.findall("|".join(map(re.escape, words)), text)


async def stored(conversation):
    return [event async for event in conversation.events(follow=False)]


async def play(conversation, prompt, **options):
    """The events of a whole turn, which must complete."""
    log = [event async for event in await conversation.send(prompt, **options)]
    assert (log[-1].status, log[-1].error) == ("completed", None), log[-1]
    return log


async def first(kind, turn, after=0):
    """Wait for the first event of that kind with a `seq` above `after`, in a turn or in `conversation.events()`."""
    async with asyncio.timeout(PATIENCE), aclosing(aiter(turn)) as stream:
        async for event in stream:
            if isinstance(event, kind) and event.seq > after:
                return event
    raise AssertionError(f"The turn had no {kind}. It ended with {event}.")


async def until(condition):
    """Wait until `condition()` gives something true, and return that."""
    async with asyncio.timeout(PATIENCE):
        while not (value := condition()):
            await asyncio.sleep(0.02)
    return value


def processes(*argv):
    """The live processes under this one whose arguments begin with `argv`. The leak check adopts orphans."""
    found = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if process.status() != psutil.STATUS_ZOMBIE and tuple(process.cmdline()[: len(argv)]) == argv:
                found.append(process)
    return found


def agent_port():
    """The one port on which a process under this one listens."""
    ports = set()
    for process in processes():
        with suppress(psutil.NoSuchProcess, psutil.AccessDenied):  # a keeper lets only root look
            ports |= {each.laddr.port for each in process.net_connections() if each.status == psutil.CONN_LISTEN}
    (port,) = ports
    return port
