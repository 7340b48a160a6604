"""Runs commands on this machine."""

import os
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, contextmanager, nullcontext
from pathlib import Path, PurePath, PurePosixPath
from typing import Any, Self, cast

from msgspec.structs import replace

from hostler.execution import bubblewrap as bwrap
from hostler.execution import limits, seatbelt, standins
from hostler.execution.executor import Files, Request, Response
from hostler.execution.network import Network
from hostler.execution.policy import Policy
from hostler.model.errors import Misuse, SandboxUnavailable, SpawnFailed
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

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        pass

    async def resolve(self, directory: str) -> str:
        if not (os.path.isabs(directory) and os.path.isdir(directory)):
            raise Misuse(
                f"{directory} is not a directory. Name the one that the agent is to work in, by its full path."
            )
        return os.path.realpath(directory)

    def spawn(
        self, command: Command, policy: Policy | None = None, on_refused: Callable[[str], None] | None = None
    ) -> AbstractAsyncContextManager[Process]:
        if policy and not policy.unix_sockets:
            raise SandboxUnavailable("This sandbox cannot refuse Unix sockets. Use a policy that allows them.")
        if policy is None:
            return self._unsandboxed(command)
        return (self._in_seatbelt if _on_macos() else self._in_bubblewrap)(command, policy, on_refused)

    def files(self, policy: Policy | None = None) -> Files:
        from hostler.execution import files  # an agent's start needs neither this nor `http`

        async def call(*arguments: object) -> Any:
            assert policy
            async with files.sandboxed(self.spawn, policy) as helper:
                return await cast(files.LocalFiles, helper)._call(*arguments)

        return files.LocalFiles(call) if policy else files.LocalFiles()

    def http(self, request: Request) -> AbstractAsyncContextManager[Response]:
        from hostler.execution import http

        return http.request(request)

    def check_sandbox(self) -> Path:
        """Find the sandbox's program, without trying it. Raises `SandboxUnavailable`."""
        return seatbelt.find() if _on_macos() else bwrap.find(self._bubblewrap, Policy({}))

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
    async def _in_bubblewrap(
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
    async def _in_seatbelt(
        self, command: Command, policy: Policy, on_refused: Callable[[str], None] | None
    ) -> AsyncIterator[Process]:
        seatbelt.find()
        network = Network(policy.hosts or (), command.env, self._unsandboxed, on_refused)
        async with nullcontext(command.env) if policy.hosts is None else network.open() as env:
            with seatbelt.confine(replace(command, env=env), policy, network.ports) as confined:
                async with self._unsandboxed(confined) as process:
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


def _on_macos() -> bool:
    return sys.platform == "darwin"
