"""Keeps a service up: one shared start, restarts by the rule, and a stop that wins every race.

One task runs the generations one after another, so an old one cannot disturb the next. The supervisor sets no
time-out of its own: each step of a start has its budget, and nothing outside can cut it short.
"""

import asyncio
import logging
import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from typing import Generic, Literal, NoReturn, Self, TypeVar

from msgspec import Struct

from hostler.model.errors import Closed, HostlerError, ServiceFailed, describe_exit
from hostler.model.redaction import redact
from hostler.model.services import ServiceInfo
from hostler.process.events import STDERR_TAIL, Exited, Output, ProcessEvent
from hostler.process.restarts import PAUSE_SECONDS, RestartRule
from hostler.process.standing import Standing
from hostler.process.tree import Process
from hostler.process.waiting import outlast_tasks

A = TypeVar("A")
log = logging.getLogger("hostler")

HEALTH_SECONDS = 30

_LIVE = ("starting", "restarting", "running")


class Running(Struct, Generic[A], frozen=True):
    """A healthy service. `ended` waits for its end and returns why; `Closed` means that it was ended on purpose."""

    address: A
    ended: Callable[[], Awaitable[HostlerError]]


class Supervisor(Generic[A]):
    """`start` opens a block in which the service is healthy. `dependents` is opened inside it, with its address.

    `restart` says who starts the service again. "on demand": the next caller. "on exit": the supervisor, until a start
    fails or restarts are paused. "always": the supervisor, which then tries again after a pause.

    As a context manager, it starts nothing until asked, and stops when the block ends.
    """

    def __init__(
        self,
        name: str,
        start: Callable[[], AbstractAsyncContextManager[Running[A]]],
        *,
        restart: Literal["on demand", "on exit", "always"] = "on exit",
        dependents: Callable[[A], AbstractAsyncContextManager[object]] = nullcontext,
    ) -> None:
        self.name = name
        self.standing = Standing(name)
        self._start = start
        self._restart = restart
        self._dependents = dependents
        self._task: asyncio.Task[None] | None = None
        self._releasing = False
        self._up: tuple[Running[A], float] | None = None  # and since when
        self._callers: list[asyncio.Future[A]] = []
        self._renew = asyncio.Event()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()

    @property
    def rule(self) -> RestartRule:
        return self.standing.rule

    def info(self) -> ServiceInfo:
        return self.standing.info()

    def begin(self) -> None:
        """Start the service unless that is under way, without waiting for it."""
        if not (self.standing.retired or self._task):
            self.standing.starting()
            self._task = asyncio.create_task(self._supervise())
            self._task.add_done_callback(self._on_rest)

    async def address(self) -> A:
        """Where the service is, once it is healthy. Raises why it did not start, or that its restarts are paused."""
        return self._up[0].address if self._up else await self._next_start()

    async def restart_dependents(self) -> None:
        """Returns once new dependents run. Requests that overlap each other, or a start, share its outcome."""
        self._renew.set()
        await self._next_start()

    async def release(self) -> None:
        """End the service, or its start, until it is asked for again. Even if cancelled, wait until it is gone."""
        self._tell(self._closed())
        if task := self._task:
            if not self._releasing:
                self._releasing = True
                self._went_down(self._closed())
                task.cancel()
            await outlast_tasks(task)

    async def stop(self) -> None:
        """Release it for good."""
        self.standing.retired = True
        await self.release()

    async def _next_start(self) -> A:
        if self.standing.retired:
            raise self._closed()
        if self.rule.paused(_now()):
            raise self._paused()
        caller: asyncio.Future[A] = asyncio.get_running_loop().create_future()
        self._callers.append(caller)
        self.begin()
        return await caller

    async def _supervise(self) -> None:
        while True:
            if delay := self.rule.delay(_now()):
                await asyncio.sleep(delay)
            failure = await self._generation()
            if self._releasing:  # a clean-up that raises takes the place of the cancellation
                return
            if paused := self.rule.paused(_now()):
                failure = self._paused()
            if failure:
                self._tell(failure)
            if self._restart == "on demand" or (failure and self._restart == "on exit"):
                return
            if not failure:
                self.standing.state = "restarting"
            elif not paused:
                await asyncio.sleep(PAUSE_SECONDS)

    async def _generation(self) -> Exception | None:
        """Run the service until it is gone. Returns why it never came up, if so."""
        standing = self.standing
        standing.starting()
        standing.restarts += standing.crashed
        standing.crashed = came_up = False

        async def watch(running: Running[A]) -> NoReturn:
            self._went_down(error := await running.ended())
            raise error

        async def serve(running: Running[A]) -> NoReturn:
            nonlocal came_up
            while True:
                async with self._dependents(running.address):
                    if standing.state in _LIVE:  # or it went down as the last of them started
                        came_up, self._up, standing.state = True, self._up or (running, _now()), "running"
                        self._tell(running)
                    self._renew.clear()
                    await self._renew.wait()

        try:
            async with self._start() as running:
                await _race(serve(running), watch(running))
        except Exception as error:
            self._went_down(error)
            return None if came_up else error

    def _went_down(self, why: Exception) -> None:
        """Only the first word of a generation's end counts."""
        if self.standing.state not in _LIVE:
            return
        on_purpose = isinstance(why, Closed)
        if self._up:
            self.rule.ended(self._up[1], _now(), on_purpose=on_purpose)
            self._up, self.standing.crashed = None, not on_purpose
        self.standing.state = "stopped" if on_purpose else "paused" if self.rule.paused(_now()) else "failed"
        if not on_purpose:
            self.standing.last_error = redact(str(why))
            log.info("The %s failed. %s", self.name, why)

    def _on_rest(self, _: object) -> None:
        self._task, self._releasing = None, False
        if self._callers:  # they came while the last generation was on its way out
            self.begin()
        elif self._restart == "on demand" and self.standing.state != "stopped":
            self.standing.linger()

    def _tell(self, outcome: Running[A] | Exception) -> None:
        callers, self._callers = self._callers, []
        for caller in callers:
            if caller.done():
                continue
            if isinstance(outcome, Exception):
                caller.set_exception(outcome)
            else:
                caller.set_result(outcome.address)

    def _closed(self) -> Closed:
        return Closed(f"The {self.name} was stopped.")

    def _paused(self) -> ServiceFailed:
        return ServiceFailed(
            f"Restarts of the {self.name} are paused, as it exited {self.rule.exits} times in a row. "
            f"Try again in {math.ceil(self.rule.delay(_now()))} s. The last time: {self.standing.last_error}"
        )


@asynccontextmanager
async def process_service(
    name: str,
    spawn: AbstractAsyncContextManager[Process],
    health: Callable[[Process], Awaitable[A]],
    seconds: float = HEALTH_SECONDS,
) -> AsyncIterator[Running[A]]:
    """A child as a service. `health` returns its address once it is healthy, which may take `seconds`."""

    async def exit_error(events: AsyncIterator[ProcessEvent]) -> ServiceFailed:
        stderr = b""
        while not isinstance(event := await anext(events), Exited):
            if isinstance(event, Output) and event.stream == "stderr":
                stderr = (stderr + event.data)[-STDERR_TAIL:]
        return ServiceFailed(describe_exit(f"The {name}", event.code, stderr))

    async def ended() -> ServiceFailed:
        return await asyncio.shield(ending)

    async def exited() -> NoReturn:
        raise await ended()

    async def too_slow() -> NoReturn:
        await asyncio.sleep(seconds)
        raise ServiceFailed(f"The {name} did not pass its health check in {seconds:g} s.")

    async with spawn as process:
        ending: asyncio.Task[ServiceFailed] = asyncio.create_task(exit_error(process.events()))
        try:
            yield Running(await _race(health(process), exited(), too_slow()), ended)
        except Exception:
            if ending.done():  # a health check that trips over the exit knows less
                raise ending.result() from None
            raise
        finally:
            ending.cancel()


def _now() -> float:
    return asyncio.get_running_loop().time()


async def _race(*rivals: Awaitable[A]) -> A:
    """The outcome of the first to end, once the others are gone."""
    tasks = [asyncio.ensure_future(rival) for rival in rivals]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task.done()).result()
    finally:
        for task in tasks:
            task.cancel()
        await outlast_tasks(*tasks)
