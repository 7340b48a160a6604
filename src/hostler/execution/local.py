"""Runs commands on this machine."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, contextmanager
from pathlib import Path, PurePath, PurePosixPath

from msgspec.structs import replace

from hostler.execution import bubblewrap as bwrap
from hostler.execution import limits, standins
from hostler.execution.network import Network
from hostler.execution.policy import Policy
from hostler.model.errors import Misuse, SpawnFailed
from hostler.process import Command, NewSocket, Process, open_process
from hostler.process.lifeline import KeeperFailed, Wrapper
from hostler.process.markers import VARIABLE, end_marked, new_marker


class LocalExecutor:
    """`markers` is a directory in which to record trees for `sweep`.

    `bubblewrap` lists copies of that program to use when PATH has none.
    """

    path_flavour: type[PurePath] = PurePosixPath

    def __init__(self, markers: Path | None = None, bubblewrap: Sequence[Path] = ()) -> None:
        self._markers = markers
        self._bubblewrap = bubblewrap

    async def resolve(self, directory: str) -> str:
        if not (os.path.isabs(directory) and os.path.isdir(directory)):
            raise Misuse(
                f"{directory} is not a directory. Name the one that the agent is to work in, by its full path."
            )
        return os.path.realpath(directory)

    def spawn(
        self, command: Command, policy: Policy | None = None, on_refused: Callable[[str], None] | None = None
    ) -> AbstractAsyncContextManager[Process]:
        return self._unsandboxed(command) if policy is None else self._sandboxed(command, policy, on_refused)

    def check_sandbox(self) -> Path:
        """Find bubblewrap, without trying it. Raises `SandboxUnavailable`."""
        return bwrap.find(self._bubblewrap, Policy({}))

    def sweep(self) -> None:
        """End what is left of the trees whose owner was killed. Call it before anyone spawns with these markers."""
        if self._markers and (records := list(self._markers.glob("*"))):
            markers = {record.name for record in records}
            end_marked(markers)
            limits.sweep(markers)
            for record in records:
                record.unlink()
        if self._markers:
            standins.sweep(self._markers)

    @asynccontextmanager
    async def _sandboxed(
        self, command: Command, policy: Policy, on_refused: Callable[[str], None] | None
    ) -> AsyncIterator[Process]:
        program = bwrap.find(self._bubblewrap, policy)
        async with AsyncExitStack() as stack:
            # It ends without a sweep too, but a host that starts meanwhile must not resume an agent that still runs.
            marker = stack.enter_context(self._recorded_marker())
            command = replace(command, env={**command.env, VARIABLE: marker})
            stack.enter_context(standins.held(policy, self._markers))
            before, after = stack.enter_context(limits.enforced(policy, marker))

            def open_network(new_socket: NewSocket) -> Awaitable[Mapping[str, str]]:
                network = Network(policy.hosts or (), command.env, self._unsandboxed, on_refused)
                return stack.enter_async_context(network.open(new_socket))

            try:
                with bwrap.wrapper(program, policy) as wrapper:
                    limited = Wrapper([*before, *wrapper.argv, *after], wrapper.fds)
                    prepare = None if policy.hosts is None else open_network
                    process = await stack.enter_async_context(open_process(command, limited, prepare=prepare))
            except KeeperFailed as error:
                raise bwrap.explain(program, error.output) from None
            yield process

    @asynccontextmanager
    async def _unsandboxed(self, command: Command) -> AsyncIterator[Process]:
        with self._recorded_marker() as marker:
            async with open_process(command, marker) as process:
                yield process

    @contextmanager
    def _recorded_marker(self) -> Iterator[str]:
        marker = new_marker()
        if self._markers is None:
            yield marker
            return
        record = self._markers / marker
        try:
            self._markers.mkdir(0o700, parents=True, exist_ok=True)
            record.touch(0o600)
        except OSError as error:
            raise SpawnFailed(f"Cannot record a new process in {self._markers}: {error.strerror}.") from error
        try:
            yield marker
        finally:
            record.unlink(missing_ok=True)
