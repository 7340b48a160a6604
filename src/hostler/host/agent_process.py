"""One agent process, from its spawn to the end of its tree."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack, suppress
from typing import Any

from hostler.agents.signals import Emit
from hostler.host.launcher import Recipe, make_cache
from hostler.model.errors import AgentExited, AgentFailed, Closed, HostlerError, StdinClosed
from hostler.model.prompts import Reply
from hostler.process import Exited, Output
from hostler.rpc.lines import LineSplitter

log = logging.getLogger("hostler")

STDERR_TAIL = 2000
FAREWELL_SECONDS = 0.5
RIVAL_SECONDS = 0.1  # how long an exit and a driver's own error wait for each other, so that the clearer one is told


class AgentProcess:
    """`on_end` is called once, as soon as the agent is of no more use. Nothing is emitted after it."""

    def __init__(self, recipe: Recipe, emit: Emit, on_end: Callable[[HostlerError], None]) -> None:
        self.recipe = recipe
        self.session: str | None = None  # set once it is ready
        self.error: HostlerError | None = None  # set once it has ended
        self._title = recipe.profile.agent.title
        self._on_end = on_end
        self._settled = asyncio.Event()  # ready, or ended
        self._ended = asyncio.Event()
        self._tasks: set[asyncio.Task[None]] = set()
        self._polite = False
        self.driver = recipe.profile.agent.driver(
            recipe.launch, self._write, lambda signals: None if self.error else emit(signals)
        )
        make_cache(recipe.launch)
        self._command, self._policy = recipe.complete(self.driver.invocation())
        self._fingerprint = self._policy and self._policy.fingerprint()
        self.life = asyncio.create_task(self._live())

    async def ready(self) -> None:
        await self._settled.wait()
        if self.error:
            raise self.error

    def sandbox_holds(self) -> bool:
        """A guarded file that was replaced since the spawn is no longer guarded."""
        return not self._policy or self._policy.fingerprint() == self._fingerprint

    def reply(self, key: str, reply: Reply) -> None:
        self._run(self.driver.reply(key, reply))

    async def abort(self) -> None:
        """Ask the agent to stop, twice if need be. If both fail, it is ended. Returns early if it ends meanwhile."""

        async def attempts() -> None:
            try:
                await self.driver.abort()
            except Exception:
                log.info("%s refused to stop, and is asked again", self._title, exc_info=True)
                await self.driver.abort()

        await asyncio.wait([self._run(attempts())])

    async def has_commands_younger_than(self, seconds: float) -> bool:
        names = [] if self.error else await self._process.started_within(seconds)
        return any(name not in self.recipe.profile.agent.helpers for name in names)

    async def end(self, *, polite: bool = True) -> None:
        """Returns once the whole tree is gone. The end goes on even if the caller is cancelled."""
        self.begin_end(polite=polite)
        await asyncio.wait([self.life])

    def begin_end(self, *, polite: bool = True) -> None:
        if not self.error:
            self._polite = polite and self.session is not None
            self._fail(Closed("The conversation was closed."))
            if self.session is None:
                self.life.cancel()  # it may not even have been spawned yet

    async def _live(self) -> None:
        try:
            async with AsyncExitStack() as stack:
                starting = await stack.enter_async_context(AsyncExitStack())
                await starting.enter_async_context(self.driver.starting())
                self._process = await stack.enter_async_context(self.recipe.executor.spawn(self._command, self._policy))
                stack.push_async_callback(self._cancel_tasks)
                channels = [self._run(self._read()), self._run(self._watch())]
                self._run(self._start())
                await self._settled.wait()
                await starting.aclose()
                await self._ended.wait()
                for task in self._tasks.difference(channels):
                    task.cancel()
                if self._polite:
                    await self._say_farewell()
        except Exception as error:
            self._fail(error)

    async def _cancel_tasks(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _start(self) -> None:
        self.session = await self.driver.start()
        self._settled.set()

    async def _watch(self) -> None:
        try:
            await self.driver.watch()
        except HostlerError:
            await asyncio.sleep(RIVAL_SECONDS)
            raise

    async def _read(self) -> None:
        lines = LineSplitter(self._title)
        stderr = b""
        async for event in self._process.events():
            match event:
                case Output(_, "stdout", data):
                    for line in lines.feed(data):
                        self._receive(line)
                case Output(_, _, data):
                    stderr = (stderr + data)[-STDERR_TAIL:]
                case Exited(_, code):
                    if self.session is None:
                        await asyncio.sleep(RIVAL_SECONDS)
                    raise _exit_error(self._title, code, stderr)

    def _receive(self, line: bytes) -> None:
        try:
            self.driver.receive(line)
        except Exception as error:
            start = line.find(b"{")  # a launcher's terminal escape has no line feed, so a frame may follow it
            log.info("Skipped output of %s (%r): %r", self._title, error, (line[:start] if start > 0 else line)[:200])
            if start > 0:
                self._receive(line[start:])

    async def _say_farewell(self) -> None:
        for last_words in (self.driver.abort, self.driver.close):
            with suppress(Exception):
                async with asyncio.timeout(FAREWELL_SECONDS / 2):
                    await last_words()

    def _write(self, data: bytes) -> None:
        with suppress(StdinClosed):  # its exit follows, and says more
            self._process.write(data)

    def _run(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """A task that ends with the process, and whose failure ends the process."""

        def done(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if not task.cancelled() and (error := task.exception()):
                self._fail(error)

        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(done)
        if self.error:
            task.cancel()
        return task

    def _fail(self, error: BaseException) -> None:
        if not self.error:
            self.error = explained(error)
            self._settled.set()
            self._ended.set()
            self._on_end(self.error)


def explained(error: BaseException) -> HostlerError:
    if isinstance(error, HostlerError):
        return error
    log.error("Unexpected error", exc_info=error)
    return AgentFailed(f"Cannot drive the agent: {type(error).__name__}: {error}. Send the prompt again.")


def _exit_error(title: str, code: int, stderr: bytes) -> AgentExited:
    how = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
    said = stderr.decode(errors="replace").strip()
    error = AgentExited(f"{title} {how}." + (f" It said:\n{said}" if said else " The next prompt starts it again."))
    error.exit_code = code
    return error
