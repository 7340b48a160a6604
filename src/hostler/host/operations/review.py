"""Showing what a conversation has changed, and taking it back."""

from pathlib import Path

from msgspec.structs import replace

from hostler import protocol as ops
from hostler.host.conversation import Conversation
from hostler.host.core import Core
from hostler.host.git import changes, checkpoints
from hostler.host.git.run import Git, find
from hostler.host.history import rewinds
from hostler.host.operations.turns import check_open, check_turn
from hostler.model.changes import Changes, Worktree
from hostler.model.errors import InvalidState, Unsupported
from hostler.model.events import TurnsRewound
from hostler.model.views import ConversationInfo
from hostler.store.records import Checkpoint, Rewinding


async def diff(core: Core, op: ops.Diff) -> Changes:
    conversation = core.find(op.conversation)
    files, worktree = conversation.files, conversation.record.worktree
    turn = 0 if op.turn is None else check_turn(conversation, op.turn)
    into = None
    async with files.open() as git:
        if not turn and worktree:
            (first, into), second = await _parting(git, worktree), await files.present(git)
        elif not turn and not files.ledger.turns:
            return Changes(())
        elif not turn:
            first, second = files.at(0).tree, await files.present(git)
        elif conversation.is_open(turn) and turn not in files.ledger.turns:
            return Changes(())
        else:
            first = files.usable(files.span(turn).start, turn).tree
            second = await files.present(git) if conversation.is_open(turn) else files.at(turn).tree
        within = files.scope(git.top).within
    return replace(await changes.between(git, first, second, within, op.patches, files.ledger.byproducts), into=into)


async def _parting(git: Git, worktree: Worktree) -> tuple[str, str | None]:
    """Where the branch began, or the newest of its checkout's commits that it has taken in; and that one's branch."""
    if (checkout := await find(worktree.repository)) and (theirs := await checkout.resolve("HEAD")):
        shared = (await git.attempt("merge-base", "HEAD", theirs, worktree.base)).stdout.decode().strip()
        branch = (await checkout.attempt("branch", "--show-current")).stdout.decode(errors="replace").strip()
        return shared or worktree.base, branch or None
    return worktree.base, None


async def rewind(core: Core, op: ops.Rewind) -> ConversationInfo:
    conversation = core.find(op.conversation)
    record, files = conversation.record, conversation.files
    _check(core, conversation)
    if op.to is None and not record.rewinds:
        raise InvalidState(f"{record.id} has not been rewound, so there is nothing to undo.")
    to = record.rewinds[-1].left if op.to is None else op.to
    check_turn(conversation, to or 1)
    with conversation.held():
        if record.settings.sandbox == "read-only":
            await conversation.slot.release()
            _note(core, conversation, to, None, None)
        else:
            async with files.open() as git:
                target = record.rewinds[-1].left_files if op.to is None else files.at(to)
                assert target
                if not await checkpoints.is_whole(git, target.tree):
                    raise InvalidState(
                        "That checkpoint rests on a commit which the repository no longer has, so nothing was changed. "
                        "Fetch the commit again, or name another turn."
                    )
                await conversation.slot.release()
                await core.spares.vacate(record.root)
                _note(core, conversation, to, target, await files.take(git))
                await files.restore(git)
                conversation.journal.commit()  # so that the answer's `last_seq` is that of a warning, if any
    return core.info(record, conversation.journal.last_seq)


def _check(core: Core, conversation: Conversation) -> None:
    record = conversation.record
    check_open(record)
    if record.adopted or record.settings.bare:
        raise Unsupported("An adopted subagent or a bare conversation cannot be rewound. Begin a new conversation.")
    if number := conversation.last_open_turn:
        raise InvalidState(f"Turn {number} has not ended. Wait for it, or run `hostler stop {record.id}`.")
    for other in core.active if record.settings.sandbox != "read-only" else ():
        theirs = other.record
        writes = other.last_open_turn and not theirs.on and theirs.settings.sandbox != "read-only"
        if writes and (Path(theirs.root).is_relative_to(record.root) or Path(record.root).is_relative_to(theirs.root)):
            raise InvalidState(
                f"{theirs.id} is at work on these files. Wait for it, or run `hostler stop {theirs.id}`."
            )


def _note(core: Core, conversation: Conversation, to: int, files: Checkpoint | None, left: Checkpoint | None) -> None:
    """The event and the agent's new place reach the disk together, before any file is touched."""
    record, journal, store = conversation.record, conversation.journal, core.store
    check_open(record)  # it may have been removed meanwhile
    journal.commit()
    target = store.turn(record, to) if to else None
    undone = rewinds.undone_by(record.rewinds, store.ended_turns(record), target)
    tip = rewinds.tip(record.rewinds, store.last_ended_turn(record))
    before = replace(record)
    record.rewinds = (*record.rewinds, Rewinding(journal.last_seq + 1, to, undone, files, tip, left))
    record.session, record.position, record.restoring = None, target.position if target else None, files is not None
    record.last_status = None
    journal.add(TurnsRewound(to, undone), None)
    if error := journal.commit(durable=True):
        record.rewinds, record.restoring = before.rewinds, before.restoring
        record.session, record.position, record.last_status = before.session, before.position, before.last_status
        raise error
