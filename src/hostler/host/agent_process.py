"""One agent process, from its spawn to the end of its tree."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, nullcontext, suppress

from hostler.agents.base import Driver
from hostler.agents.damage import may_be_frame
from hostler.agents.signals import Emit
from hostler.host.diagnostics import log
from hostler.host.handle import Handle
from hostler.host.launcher import Recipe, make_directory
from hostler.host.planted import Watch
from hostler.host.sandbox import TEMPORARY_CACHE
from hostler.model.errors import AgentExited, AgentFailed, HostlerError, StdinClosed, TimedOut, describe_exit
from hostler.model.events import Notice
from hostler.model.hosts import refusal
from hostler.process import Exited, Output
from hostler.process.events import STDERR_TAIL
from hostler.rpc.lines import LineSplitter

AT_A_LIMIT = "It may have reached a limit of its sandbox. `--max-memory` and `--max-processes` raise those."
RIVAL_SECONDS = 0.1  # how long an exit and a driver's own error wait for each other, so that the clearer one is told


class AgentProcess(Handle):
    driver: Driver

    def __init__(
        self,
        recipe: Recipe,
        emit: Emit,
        on_end: Callable[[HostlerError], None],
        beside: Callable[[], AbstractAsyncContextManager[None]] = nullcontext,
    ) -> None:
        """`beside` is open for as long as the process lives."""
        super().__init__(recipe.launch.settings, recipe.idle_seconds, emit, on_end)
        self.recipe = recipe
        self.forked = recipe.launch.fork is not None
        self._title = recipe.profile.agent.title
        self._stderr = b""  # its end
        self.driver = recipe.profile.agent.driver(recipe.launch, self._write, self._emit)
        if recipe.launch.cache and recipe.launch.cache != TEMPORARY_CACHE:
            make_directory(recipe.launch.cache)
        self._command, self._policy = recipe.complete(self.driver.invocation())
        self._fingerprint = self._policy and self._policy.fingerprint()
        self.life = asyncio.create_task(self._live(beside))
        self.life.add_done_callback(lambda _: self.driver.clear_up())  # it may be cancelled before its first step

    @property
    def is_prepared(self) -> bool:
        """Whether its start has gone as far as a spare's goes."""
        return self.session is not None or self.driver.is_waiting

    async def is_confined(self) -> bool:
        return not self._policy or self._policy.fingerprint() == self._fingerprint

    async def planted(self, watch: Watch) -> list[Notice]:
        return await asyncio.to_thread(
            watch.check, self.recipe.policy, await self.is_confined(), self.recipe.launch.env
        )

    async def has_commands_younger_than(self, seconds: float) -> bool:
        names = [] if self.error else await self._process.started_within(seconds)
        return any(name not in self.recipe.profile.agent.helpers for name in names)

    def fail(self, error: BaseException) -> None:
        if isinstance(error, TimedOut) and self.session is None and self._stderr.strip():
            error = TimedOut(f"{error} It said:\n{self._stderr.decode(errors='replace').strip()}")  # which redacts it
        limited = self._policy and (self._policy.max_memory or self._policy.max_processes)
        if limited and isinstance(error, AgentExited | TimedOut):
            error.args = (f"{error}\n{AT_A_LIMIT}",)
        super().fail(error)

    async def _live(self, beside: Callable[[], AbstractAsyncContextManager[None]]) -> None:
        try:
            async with beside(), AsyncExitStack() as stack:
                starting = await stack.enter_async_context(AsyncExitStack())
                await starting.enter_async_context(self.driver.starting())
                spawn = self.recipe.executor.spawn(self._command, self._policy, self._on_refused)
                self._process = await stack.enter_async_context(spawn)
                self.root = self._process.root
                self.driver.new_socket = self._process.new_socket
                stack.push_async_callback(self._cancel_tasks)
                channels = [self._run(self._read()), self._run(self._watch())]
                self._run(self._start())
                await self._settled.wait()
                await starting.aclose()
                await self._wind_up(channels)
        except Exception as error:
            self.fail(error)

    def _on_refused(self, host: str) -> None:
        if host not in self.recipe.profile.agent.chatter:
            self._emit([Notice("host_refused", refusal(host))])

    async def _watch(self) -> None:
        try:
            await self.driver.watch()
        except HostlerError:
            await asyncio.sleep(RIVAL_SECONDS)
            raise

    async def _read(self) -> None:
        lines = LineSplitter(self._title)
        async for event in self._process.events():
            match event:
                case Output(_, "stdout", data):
                    for line in lines.feed(data):
                        self._receive(line)
                case Output(_, _, data):
                    self._stderr = (self._stderr + data)[-STDERR_TAIL:]
                case Exited(_, code):
                    if self.session is None:
                        await asyncio.sleep(RIVAL_SECONDS)
                    otherwise = "The next prompt starts it again."
                    error = AgentExited(describe_exit(self._title, code, self._stderr, otherwise))
                    error.exit_code = code
                    raise error

    def _receive(self, line: bytes, *, whole: bool = True) -> None:
        try:
            self.driver.receive(line)
        except Exception as error:
            start = line.find(b"{")  # a launcher's terminal escape has no line feed, so a frame may follow it
            log.info("Skipped output of %s (%r): %r", self._title, error, (line[:start] if start > 0 else line)[:200])
            if start > 0:
                self._receive(line[start:], whole=False)
            elif whole and self.session is not None and may_be_frame(line):  # the turn may be waiting for it
                raise AgentFailed(
                    f"{self._title} sent a message that hostler cannot read: {str(error)[:200].rstrip('.')}. "
                    "Send the prompt again. If this goes on, run `hostler doctor`."
                ) from None

    def _write(self, data: bytes) -> None:
        with suppress(StdinClosed):  # its exit follows, and says more
            self._process.write(data)
