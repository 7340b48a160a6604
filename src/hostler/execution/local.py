"""Runs commands on this machine."""

import os
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, contextmanager, nullcontext
from itertools import count
from pathlib import Path, PurePath, PurePosixPath
from typing import TYPE_CHECKING, Any, Self

from msgspec.structs import replace

from hostler.execution import bubblewrap as bwrap
from hostler.execution import limits, seatbelt, standins
from hostler.execution.executor import Request, Response
from hostler.execution.network import Network
from hostler.execution.policy import Policy
from hostler.model.errors import Misuse, SpawnFailed
from hostler.process import Command, NewSocket, Process, open_process
from hostler.process.lifeline import Lifeline, Wrapper
from hostler.process.markers import end_marked, new_marker
from hostler.process.tree import KeeperFailed

if TYPE_CHECKING:
    from hostler.execution.files import LocalFiles
    from hostler.execution.warm import Warm


class LocalExecutor:
    """`markers` is a directory in which to record trees for `sweep`.

    `bubblewrap` lists copies of that program to use when PATH has none.

    As a context manager, it keeps keepers, sandboxes and file helpers for the next call. The end of the block ends
    them, with any tree that they still hold.
    """

    path_flavour: type[PurePath] = PurePosixPath

    def __init__(self, markers: Path | None = None, bubblewrap: Sequence[Path] = ()) -> None:
        self._markers = markers
        self._bubblewrap = bubblewrap
        self._warm: Warm | None = None
        self._block = AsyncExitStack()
        self._stem = ""  # of all the markers in a block, so that they need one record between them

    async def __aenter__(self) -> Self:
        from hostler.execution.warm import Warm  # an agent's start needs none of this, nor files and HTTP

        if self._warm:
            raise Misuse("This executor is already open. Make another, or use it inside the first block.")
        self._stem = self._block.enter_context(self._recorded_marker())
        self._warm = Warm(self._markers)
        self._block.push_async_callback(self._warm.close)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._warm, self._stem = None, ""
        await self._block.aclose()

    async def resolve(self, directory: str) -> str:
        if not (os.path.isabs(directory) and os.path.isdir(directory)):
            raise Misuse(
                f"{directory} is not a directory. Name the one that the agent is to work in, by its full path."
            )
        return os.path.realpath(directory)

    def spawn(
        self, command: Command, policy: Policy | None = None, on_refused: Callable[[str], None] | None = None
    ) -> AbstractAsyncContextManager[Process]:
        if policy is None:
            return self._unsandboxed(command)
        return self._confined(command, policy, on_refused, self._warm)

    def files(self, policy: Policy | None = None) -> "LocalFiles":
        from hostler.execution import files

        if policy is None:
            return files.LocalFiles()

        async def call(*arguments: object) -> Any:
            async with (self._warm.helper if self._warm else files.open_helper)(self._confined, policy) as helper:
                return await helper(*arguments)

        return files.LocalFiles(call)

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

    def _confined(
        self,
        command: Command,
        policy: Policy,
        on_refused: Callable[[str], None] | None = None,
        warm: "Warm | None" = None,
    ) -> AbstractAsyncContextManager[Process]:
        if _on_macos():
            return self._in_seatbelt(command, policy, on_refused)
        return self._in_bubblewrap(command, policy, on_refused, warm)

    @asynccontextmanager
    async def _in_bubblewrap(
        self, command: Command, policy: Policy, on_refused: Callable[[str], None] | None, warm: "Warm | None"
    ) -> AsyncIterator[Process]:
        """A path can vanish before it is mounted, as a worktree does when it is removed. Nothing has run by then."""
        async with AsyncExitStack() as stack:
            for tries in count(1):
                try:
                    process = await stack.enter_async_context(self._try_bubblewrap(command, policy, on_refused, warm))
                    break
                except bwrap.PathChanged:
                    if tries == bwrap.TRIES:
                        raise
                except KeeperFailed as error:
                    if error.output in bwrap.KILLED:  # the sandbox is not at fault
                        raise
                    if tries == bwrap.TRIES or not bwrap.lost_a_path(error.output):
                        raise bwrap.explain(bwrap.find(self._bubblewrap, policy), error.output) from None
            yield process

    @asynccontextmanager
    async def _try_bubblewrap(
        self, command: Command, policy: Policy, on_refused: Callable[[str], None] | None, warm: "Warm | None"
    ) -> AsyncIterator[Process]:
        async with AsyncExitStack() as stack:
            # It ends without a sweep too, but a host that starts meanwhile must not resume an agent that still runs.
            marker = stack.enter_context(self._recorded_marker())
            proxied = policy.hosts is not None and (policy.hosts or on_refused)  # each tree has its own proxy
            if warm and warm.can_keep(policy) and not proxied:
                keeper, release = await stack.enter_async_context(warm.sandbox(policy, self._launch))
            else:
                stack.enter_context(standins.held(policy, self._markers))
                before = stack.enter_context(limits.enforced(policy, marker))
                keeper, release = await stack.enter_async_context(self._launch(policy, None, before)), None

            def open_network(new_socket: NewSocket) -> Awaitable[Mapping[str, str]]:
                network = Network(policy.hosts or (), command, self._unsandboxed, on_refused)
                return stack.enter_async_context(network.open(new_socket))

            prepare = None if policy.hosts is None else open_network
            async with open_process(command, marker, keeper, prepare=prepare, on_gone=release) as process:
                yield process

    def _launch(self, policy: Policy, watched: Sequence[str] | None, before: Sequence[str] = ()) -> Lifeline:
        """A keeper in a new sandbox."""
        program = bwrap.find(self._bubblewrap, policy)
        with bwrap.wrapper(program, policy, show_queues=watched is not None) as wrapper:
            return Lifeline(Wrapper([*before, *wrapper.argv], wrapper.fds), watched)

    @asynccontextmanager
    async def _in_seatbelt(
        self, command: Command, policy: Policy, on_refused: Callable[[str], None] | None
    ) -> AsyncIterator[Process]:
        seatbelt.find()
        network = Network(policy.hosts or (), command, self._unsandboxed, on_refused)
        async with nullcontext(command.env) if policy.hosts is None else network.open() as env:
            with seatbelt.confine(replace(command, env=env), policy, network.ports) as confined:
                async with self._unsandboxed(confined) as process:
                    yield process

    @asynccontextmanager
    async def _unsandboxed(self, command: Command) -> AsyncIterator[Process]:
        with self._recorded_marker() as marker:
            kept = self._warm.keeper() if self._warm and not _on_macos() else nullcontext((None, None))
            async with kept as (keeper, release), open_process(command, marker, keeper, on_gone=release) as process:
                yield process

    @contextmanager
    def _recorded_marker(self) -> Iterator[str]:
        marker = self._stem + new_marker()
        if self._markers is None or self._stem:
            yield marker
            return
        record = self._markers / marker
        try:
            self._markers.mkdir(0o700, parents=True, exist_ok=True)
            record.touch(0o600)
        except OSError as error:
            raise SpawnFailed(
                f"Cannot record a new process in {self._markers}: {error.strerror}. Run `hostler doctor`."
            ) from error
        try:
            yield marker
        finally:
            record.unlink(missing_ok=True)


def _on_macos() -> bool:
    return sys.platform == "darwin"
