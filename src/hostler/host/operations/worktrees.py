"""A conversation in a worktree of its own: how it begins, is merged and ends."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from msgspec.structs import replace

from hostler import protocol as ops
from hostler.agents.base import Env
from hostler.host import shell
from hostler.host.conversation import Conversation
from hostler.host.core import Core
from hostler.host.git import checkpoints, restoring, worktrees
from hostler.host.git import merge as merging
from hostler.host.git.run import Git, listed
from hostler.host.history.draft import Draft, drafting
from hostler.model.changes import Merged
from hostler.model.errors import HostlerError, InvalidState, Misuse, SetupFailed, UnmergedWork
from hostler.model.events import Notice
from hostler.process.waiting import outlast_tasks
from hostler.store import Record
from hostler.store.records import Checkpoint

log = logging.getLogger("hostler")

SETUP_TAIL = 4000
# hostler's git cannot compare such a file with what is stored, so the index must vouch for it, and be newer than it.
FILTERED_CHECKOUT = "git reset --quiet --hard && sleep 1.1 && git update-index --refresh"


async def create(core: Core, record: Record, setup: str | None, caller: Env | None) -> None:
    """Move a new record from its checkout to a worktree, and store it."""
    checkout, worktree = await worktrees.plan(record.root, record.id, core.launcher.home.worktrees, caller)
    record.setup = core.launcher.catalog().config.worktree_setup if setup is None else setup
    lacking = await worktrees.uncommitted(checkout, untracked=True)
    record.move_to(worktree, os.path.relpath(record.root, checkout.top))
    async with _making(core, record, checkout, worktree.base, caller):
        pass
    if lacking:
        text = f"The worktree begins at the last commit of {checkout.top}, without its changes to:{listed(lacking)}"
        conversation = core.find(record.id)
        conversation.journal.add(Notice("warning", text.rstrip()), None)
        conversation.journal.commit()


@asynccontextmanager
async def branching(
    core: Core, record: Record, source: Conversation, turn: int | None, caller: Env | None
) -> AsyncIterator[Draft]:
    """Like `drafting`, in a worktree with the commits and files of `source` after `turn`, or else now."""
    theirs, files = source.record.worktree, source.files
    assert theirs
    checkout, worktree = await worktrees.plan(theirs.repository, record.id, core.launcher.home.worktrees, caller)
    scope = files.scope(Path(theirs.path))
    await files.settle()
    if turn is not None and not files.refusal:
        state = files.at(turn)
    elif git := await worktrees.git_at(theirs.path, caller):
        state = Checkpoint(await checkpoints.snapshot(files.reading(git), scope=scope), await git.resolve("HEAD"))
    else:
        raise InvalidState(f"The worktree {theirs.path} is gone. Fork at one of the conversation's turns.")
    start = await checkout.resolve(state.head or theirs.base) or theirs.base
    record.move_to(replace(worktree, base=theirs.base), os.path.relpath(source.record.root, theirs.path))

    async def fill(git: Git) -> None:
        await restoring.restore(files.reading(git), start, state.tree, scope, is_new=True)

    async with _making(core, record, checkout, start, caller, fill) as draft:
        yield draft


@asynccontextmanager
async def _making(
    core: Core,
    record: Record,
    checkout: Git,
    commit: str,
    caller: Env | None,
    fill: Callable[[Git], Awaitable[None]] | None = None,
) -> AsyncIterator[Draft]:
    """The draft is stored first, so that `sweep` finds the worktree after a crash."""
    assert record.worktree
    async with drafting(core.store, record) as draft:
        try:
            git = await worktrees.add(checkout, record.worktree, commit, caller)
            if await worktrees.drop_filtered(git):
                sandbox = "workspace" if record.settings.sandbox == "read-only" else record.settings.sandbox
                whole = replace(record, root=record.worktree.path, settings=replace(record.settings, sandbox=sandbox))
                await _run(core, whole, "The checkout through git's filters", FILTERED_CHECKOUT, caller)
            if fill:
                await fill(git)
            if not os.path.isdir(record.root) or os.path.realpath(record.root) != record.root:
                raise Misuse(
                    f"The last commit has no directory {record.project}. Commit a file in it, or begin above it."
                )
            if record.setup:
                await _run(core, record, "The set-up command", record.setup, caller)
            yield draft
        except BaseException:
            await outlast_tasks(asyncio.create_task(_abandon(core, record, caller)))
            raise


async def _run(core: Core, record: Record, what: str, line: str, caller: Env | None) -> None:
    ran = await shell.run(core.launcher, record, line, caller)
    if not ran.succeeded:
        why = [ran.describe(what, SETUP_TAIL), *ran.refusals]
        raise SetupFailed("\n".join([*why, "No worktree was kept. Mend the cause, and begin again."]))


async def sweep(core: Core) -> None:
    """Remove the worktrees that a crash left half made."""
    for record in core.store.drafts():
        await _abandon(core, record, None)


async def _abandon(core: Core, record: Record, caller: Env | None) -> None:
    if record.worktree and not record.adopted:
        try:
            await worktrees.discard(record.worktree, caller)
        except HostlerError as error:
            log.warning("The worktree %s was not removed. %s", record.worktree.path, error)
        core.launcher.remove_files(record, core.store.listing.neighbours(record))


async def merge(core: Core, op: ops.Merge) -> Merged:
    conversation = core.find(op.conversation)
    record = conversation.record
    if not (worktree := record.worktree):
        raise Misuse(f"{record.id} has no worktree, so its work is in {record.cwd} already. Commit it there.")
    turns = record.turns

    def check_idle() -> None:
        inside = (each for each in core.active if Path(each.record.root).is_relative_to(worktree.path))
        busy = next((each.record.id for each in inside if each.busy), record.id if record.turns != turns else None)
        if busy:
            raise InvalidState(f"{busy} is still at work. Run `hostler wait {busy}` or `hostler stop {busy}` first.")

    await core.spares.vacate(worktree.repository)
    async with worktrees.lock(worktree.repository):
        check_idle()
        scope = replace(conversation.files.scope(Path(worktree.path)), filters="all")  # so that it can refuse
        return await merging.merge(record, op.message, scope, op.environment, check_idle)


async def check_merged(record: Record, caller: Env | None) -> None:
    assert record.worktree
    if work := await worktrees.unmerged(record.worktree, caller):
        raise UnmergedWork(
            f"{record.id} has work that is not merged:{listed(work)}Take it with `hostler merge {record.id}`, "
            f"keep it with `hostler archive {record.id}`, or drop it with `hostler rm --force {record.id}`."
        )
