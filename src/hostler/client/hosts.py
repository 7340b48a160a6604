"""The ways in: `Host`, `connect` and `run`."""

import asyncio
import os
from collections.abc import Callable, Coroutine, Iterable, Mapping
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any, Self

from hostler import protocol as ops
from hostler.client.conversations import Conversation, StrPath, Workspace
from hostler.client.links import Link, LocalLink, SocketLink
from hostler.home import Home
from hostler.model.errors import Misuse, RequestNotOpen, TurnFailed, Unsupported
from hostler.model.events import RequestOpened, TurnEnded
from hostler.model.prompts import Attachment
from hostler.model.settings import Approve, Sandbox
from hostler.model.views import ConversationInfo, RequestInfo


class Host:
    """Runs conversations in this process, or attaches to the daemon if one owns the home. Use with `async with`.

    When the block of an embedded host ends, so do its agents. A turn that was running reads `interrupted`.
    """

    def __init__(self, home: StrPath | None = None) -> None:
        self._home = Home(home)
        self._stack = AsyncExitStack()
        self._open_link: Link | None = None

    async def __aenter__(self) -> Self:
        self._open_link = await self._open()
        return self

    async def __aexit__(self, *error: object) -> None:
        await self._stack.aclose()

    async def workspace(self, path: StrPath = ".", *, worktree: bool = False) -> Workspace:
        if worktree:
            raise Unsupported("hostler does not make worktrees. Make one with `git worktree add`, and pass its path.")
        absolute = Path(os.path.expanduser(path)).absolute()
        await self._link.call(ops.OpenWorkspace(str(absolute)))
        return Workspace(self._link, absolute)

    async def conversation(self, id: str) -> Conversation:
        """A stored conversation, by its id or a unique prefix of it."""
        return Conversation(self._link, await self._link.call(ops.Show(id)))

    async def conversations(self, *, archived: bool = False) -> list[ConversationInfo]:
        """Most recently active first. `archived` includes the archived ones."""
        return await self._link.call(ops.ListConversations(archived))

    async def requests(self) -> list[RequestInfo]:
        """The open requests of all conversations."""
        return await self._link.call(ops.ListRequests())

    @property
    def _link(self) -> Link:
        if not self._open_link:
            raise Misuse("This host is not open. Use it as `async with hostler.Host() as host:`.")
        return self._open_link

    async def _open(self) -> Link:
        return await self._attach(start=False) or await self._embed(stored=True)

    async def _attach(self, *, start: bool) -> Link | None:
        link = SocketLink(self._home)
        if not await link.connect(start=start):
            return None
        self._stack.push_async_callback(link.close)
        return link

    async def _embed(self, *, stored: bool) -> Link:
        from hostler.host.core import open_core  # a client of the daemon does without all that

        return LocalLink(await self._stack.enter_async_context(open_core(self._home, stored=stored)))


class _DaemonHost(Host):
    async def _open(self) -> Link:
        link = await self._attach(start=True)
        assert link
        return link


class _UnstoredHost(Host):
    async def _open(self) -> Link:
        return await self._embed(stored=False)


def connect(*, home: StrPath | None = None) -> Host:
    """The same API on the daemon, which is started if need be. Its conversations go on when the block ends."""
    return _DaemonHost(home)


def run(
    prompt: str,
    *,
    agent: str | None = None,
    cwd: StrPath = ".",
    model: str | None = None,
    mode: str | None = None,
    effort: str | None = None,
    approve: Approve = "ask",
    sandbox: Sandbox = "workspace",
    trust: bool = False,
    env: Mapping[str, str] | None = None,
    attachments: Iterable[Attachment | StrPath] = (),
) -> TurnEnded:
    """Run one prompt to its end, with no daemon, and keep nothing. Raises `TurnFailed` unless the turn completes.

    There is nobody to ask, so each request is denied, and listed in the result's `denied`.
    """

    async def converse() -> TurnEnded:
        async with _UnstoredHost() as host:
            workspace = await host.workspace(cwd)
            conversation = await workspace.conversation(
                agent,
                model=model,
                mode=mode,
                effort=effort,
                approve=approve,
                sandbox=sandbox,
                trust=trust,
                env=env,
                persistent=False,
            )
            turn = await conversation.send(prompt, attachments=attachments)
            async for event in turn:
                if isinstance(event, RequestOpened):
                    with suppress(RequestNotOpen):
                        await conversation.deny(event.request, "Nobody is here to answer. Go on without it.")
            return await turn.result()

    result = _block_on(converse)
    if result.status != "completed":
        failure = TurnFailed(str(result.error or f"The turn ended as {result.status}."))
        failure.result = result
        raise failure
    return result


def _block_on(work: Callable[[], Coroutine[Any, Any, TurnEnded]]) -> TurnEnded:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        raise Misuse("`hostler.run` would block the running event loop. Use `async with hostler.Host()` here.")
    return asyncio.run(work())
