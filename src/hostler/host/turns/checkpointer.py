"""When a conversation's files are checkpointed. One that fails is kept as the reason why, and never fails a turn."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import TypeVar

from hostler.host.files import MAX_SECONDS, TOO_SLOW, Files, Ledger, Span
from hostler.host.git import byproducts, checkpoints
from hostler.host.git.run import Git
from hostler.host.turns.turn import Turn
from hostler.model.errors import GitFailed, HostlerError, TimedOut
from hostler.store.records import Checkpoint

GRACE_SECONDS = 0.1  # the prompt is on its way by then, and no model has answered

T = TypeVar("T")


class Checkpointer:
    def __init__(self, files: Files) -> None:
        self._files = files
        self._before_prompt: asyncio.Task[object] | None = None
        self._opening: Callable[[], None] | None = None  # takes the checkpoint at the turn's start
        self._timer: asyncio.TimerHandle | None = None
        self._active = False  # for the running turn
        self._closed: int | None = None  # the last turn whose end is seen to
        self._too_slow = False
        self.due = False  # a tool has run since the last checkpoint

    def begin(self, turn: Turn) -> None:
        self._active = not self._files.refusal
        if self._active and not self._files.ledger.turns:
            self._before_prompt = self._files.queue(partial(self._take_baseline, turn.number))
        elif self._active:
            self._opening = partial(self._open, turn)
            # A sandbox starts on one core, and the agent in it then wants them all.
            delay = GRACE_SECONDS if self._files.has_agent else 0
            self._timer = asyncio.get_running_loop().call_later(delay, self._opening)

    async def ready(self) -> bool:
        """Wait for what must be done before an agent may change the files. True if there was any."""
        if not self._before_prompt or self._before_prompt.done():
            return False
        await asyncio.wait([self._before_prompt])
        return True

    def saw_tool(self) -> None:
        self.due = self._active

    @asynccontextmanager
    async def checking(self, *, alone: bool) -> AsyncIterator[None]:
        """Note what a check in the block leaves behind. That cannot be told unless it is `alone` with the files."""
        files = self._files

        async def look(git: Git) -> Checkpoint:
            return Checkpoint(await files.present(git))

        async def compare(tree: str, git: Git) -> None:
            start, after, known = files.at(0).tree, await files.present(git), files.ledger.byproducts
            files.ledger.byproducts = known | await byproducts.made(git, start, tree, after, known)

        before = await asyncio.shield(files.queue(partial(self._attempt, look))) if alone and self._active else None
        try:
            yield
        finally:
            if isinstance(before, Checkpoint):  # a retry's prompt waits for it, and the turn's last checkpoint saves it
                self._before_prompt = files.queue(partial(self._attempt, partial(compare, before.tree)))

    def finish(self, turn: Turn) -> None:
        if self.due:
            self._close(turn.number, changed=True)

    def end(self, turn: Turn) -> None:
        """A turn that ran no tool inherits its checkpoint. One that a crash cut off gets its own now."""
        if self._closed != turn.number and (self._active or (turn.recovered_from and not self._files.refusal)):
            self._close(turn.number, changed=turn.tally.ran_tools)

    def finish_rewind(self) -> None:
        """One that a crash cut short. No prompt goes out before that."""
        self._before_prompt = self._files.queue(self._files.finish_rewind)

    async def _take_baseline(self, number: int) -> None:
        async def take(git: Git) -> Checkpoint:
            if (within := self._files.scope(git.top).within) != ".":
                asked = git.using(GIT_LITERAL_PATHSPECS="0").attempt("check-ignore", f"./{within}")
                if (await asked).returncode == 0:
                    raise GitFailed(f"The repository at {git.top} ignores {within}. Run `git init` in the workspace.")
            return await self._files.take(git)

        taken = await self._attempt(take)
        self._files.ledger = Ledger({0: Span(taken, taken), number: Span(taken)}, taken, lfs=True)
        self._files.save_ledger()

    def _open(self, turn: Turn) -> None:
        """What the user has changed since the last turn. The agent may be at work, so later changes are left out."""
        files, number = self._files, turn.number

        async def take(git: Git) -> Checkpoint:
            latest = files.usable(files.ledger.latest, number)
            tree = await files.present(git)
            if turn.prompted_ns:  # not the turn's start: a sandbox's stand-ins would make an older deletion look new
                tree = await checkpoints.as_before(git, latest.tree, tree, turn.prompted_ns)
            await files.keep(git, tree)
            return Checkpoint(tree, latest.head)

        async def note() -> None:
            taken = await self._attempt(take)
            files.ledger.turns[number] = Span(taken if isinstance(taken, Checkpoint) else files.ledger.latest)
            files.save_ledger()

        self._disarm()
        self._files.queue(note)

    def _close(self, number: int, *, changed: bool) -> None:
        async def note() -> None:
            ledger = self._files.ledger
            if ledger.turns:
                start = ledger.turns[number].start if changed and number in ledger.turns else ledger.latest
                ledger.latest = await self._attempt(self._files.take) if changed else ledger.latest
                ledger.turns[number] = Span(start, ledger.latest)
                self._files.save_ledger()

        if changed and self._opening:  # the turn was shorter than the grace
            self._opening()
        self._disarm()
        self._closed, self.due = number, False
        closing = self._files.queue(note)
        if changed:
            self._before_prompt = closing

    def _disarm(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self._opening = None

    async def _attempt(self, take: Callable[[Git], Awaitable[T]]) -> T | str:
        """A repository that was too slow once holds up no further turn while the conversation is in memory."""
        try:
            async with asyncio.timeout(MAX_SECONDS):
                return TOO_SLOW if self._too_slow else await take(await self._files.git())
        except (TimeoutError, TimedOut):
            self._too_slow = True
            return TOO_SLOW
        except (HostlerError, OSError) as error:
            return os.fsencode(str(error)).decode(errors="replace")
