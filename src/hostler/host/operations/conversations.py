"""Making, showing, changing and removing conversations."""

import asyncio
import os
import shutil
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import cast

from msgspec.structs import replace

from hostler import protocol as ops
from hostler.agents.base import Env
from hostler.agents.signals import Content
from hostler.host.core import Core
from hostler.host.directing import ceiling, family
from hostler.host.endings import never_ran
from hostler.host.git.worktrees import discard
from hostler.host.history.draft import drafting
from hostler.host.operations import worktrees
from hostler.host.operations.turns import check_turn
from hostler.host.turns import continuation
from hostler.model.errors import HostlerError, InvalidState, Misuse, NotAllowed, from_code
from hostler.model.events import Event, ReasoningDelta, SubagentUpdated, TextDelta, TurnEnded, decode_event
from hostler.model.ids import complete
from hostler.model.settings import check_settings
from hostler.model.views import ConversationInfo
from hostler.store import PAGE_EVENTS, Record
from hostler.store.records import StoredTurn


async def create(core: Core, op: ops.Create) -> ConversationInfo:
    record = await plan(core, op)
    if not op.worktree:
        core.spares.promise(record, op.environment)
    return await _store(core, record, op)


async def _store(core: Core, record: Record, op: ops.Create) -> ConversationInfo:
    if op.worktree:
        await worktrees.create(core, record, op.setup, op.environment)
        return core.info(record, core.store.last_seq(record))
    core.store.create(record)
    return core.info(record, 0)


async def plan(core: Core, op: ops.Create) -> Record:
    """The record that `op` would make, checked and not yet stored."""
    if op.settings.bare and (op.on or core.launcher.stored):
        raise Misuse("A bare conversation runs only on this machine, in a host that stores nothing. Use the gateway.")
    _check_worktree(core, op)
    return _checked(core, await core.record_in(op.cwd, op.settings, op.on, op.environment), op)


async def create_child(core: Core, op: ops.Create, parent: Record) -> ConversationInfo:
    """In its parent's very directory: one below it could be `.git/hooks`, or be swapped for a link later."""
    if op.on or op.setup or op.cwd != parent.cwd:
        raise NotAllowed(f"A child works in {parent.cwd} or in a worktree of it, with no set-up command of its own.")
    _check_worktree(core, op)
    family.check_place(parent)
    if op.worktree and os.path.islink(dot_git := os.path.join(parent.root, ".git")):
        raise NotAllowed(f"{dot_git} is a link, which could lead to any repository. Leave the worktree out.")
    agent = core.launcher.catalog().choose(op.settings.agent, op.environment or os.environ).name
    above = [parent.settings, *core.family.ceilings(parent)]
    settings = ceiling.for_child(replace(op.settings, agent=agent), above, worktree=op.worktree)
    record = core.new_record(parent.cwd, parent.root, settings, parent.workspace)
    record.parent = parent.id
    with core.family.admitting(record):
        return await _store(core, _checked(core, record, op), op)


def _check_worktree(core: Core, op: ops.Create) -> None:
    if op.worktree and (op.on or not core.launcher.stored):
        raise Misuse("A worktree is made only on this machine, for a stored conversation. Leave out `--on`.")
    if op.setup and not op.worktree:
        raise Misuse("A set-up command prepares a new worktree. Add `--worktree`, or leave it out.")


def _checked(core: Core, record: Record, op: ops.Create) -> Record:
    core.launcher.check_paths(record, op.environment)
    settle(core, record, op.environment)
    return record


def settle(core: Core, record: Record, caller: Env | None) -> None:
    """Refuse now what would otherwise fail in some later turn."""
    check_settings(record.settings)
    if record.settings.director and record.on:
        raise Misuse("A director runs on the machine of its host. Leave out `--on` or `--director`.")
    core.launcher.settle(record, caller)
    if choice := (record.settings.on_usage_limit or "").lower():
        if choice != continuation.WAIT:
            continuation.hand_over(core.launcher, replace(record), choice, caller)
        record.settings = replace(record.settings, on_usage_limit=choice)


def show(core: Core, op: ops.Show) -> ConversationInfo:
    conversation, terminal = core.find(op.conversation), None
    with suppress(HostlerError):  # a history opens whatever has become of `config.toml`
        terminal = core.launcher.terminal_command(conversation.record)
    return core.info(conversation.record, conversation.journal.last_seq, terminal)


def configure(core: Core, op: ops.Configure) -> ConversationInfo:
    conversation = core.find(op.conversation)
    record = conversation.record
    given = {name: value for name in op.__struct_fields__[1:] if (value := getattr(op, name)) is not None}
    if record.adopted and given.keys() & {"model", "mode", "effort"}:
        raise Misuse("An adopted subagent keeps the model, mode and effort that it was started with. Leave those out.")
    changed = replace(record.settings, **{name: None if value == "default" else value for name, value in given.items()})
    if above := core.family.ceilings(record):
        stale = ceiling.narrowed(record.settings, above)  # only what is asked for now can be refused
        changed = ceiling.within(replace(stale, **{name: getattr(changed, name) for name in given}), above)
    check_settings(changed)
    core.launcher.check_features(replace(record, settings=changed))
    core.store.save(replace(record, settings=changed))
    record.settings = changed
    return core.info(record, conversation.journal.last_seq)


async def fork(core: Core, op: ops.Fork) -> ConversationInfo:
    conversation = core.find(op.conversation)
    source = conversation.record
    if source.settings.bare:
        raise Misuse("A bare conversation cannot be forked. Tell its history to a new one.")
    if op.at is None:
        turn = _last_that_ran(core, source)
    elif not ((turn := core.store.turn(source, check_turn(conversation, op.at))) and turn.ended):
        raise InvalidState(f"Turn {op.at} has not ended. Wait for it, or fork at an earlier one.")
    record = _offspring(core, source)
    if op.agent and op.agent.lower() != source.agent:
        if source.on:
            from hostler.host.remote.errands import survey

            settings = continuation.for_agent(source.settings, op.agent)
            found = await survey(core.launcher.home, source.on, op.environment, source.root, settings)
            record.agents_there = source.agents_there | {agent.name: agent for agent in found.agents}
        continuation.hand_over(core.launcher, record, op.agent, op.environment)
    settle(core, record, op.environment)
    making = drafting(core.store, record)
    if source.worktree:
        is_present = op.at is None and not conversation.busy
        at = None if is_present else turn.number if turn else 0
        making = worktrees.branching(core, record, conversation, at, op.environment)
    with core.family.admitting(record):
        async with making as draft:
            numbers = await draft.copy(source, (turn and turn.ended) or 0)
    await core.find(record.id).files.inherit(conversation.files, numbers)
    return core.info(record, core.store.last_seq(record))


def _last_that_ran(core: Core, record: Record) -> StoredTurn | None:
    """Of the turns that have ended and are in effect."""
    undone = set(record.rewinds[-1].undone if record.rewinds else ())
    for turn in core.store.ended_turns(record):
        assert turn.ended
        if turn.number not in undone:
            [ended] = core.store.events(record, turn.ended, turn.ended)
            if not never_ran(cast(TurnEnded, ended)):
                return turn
    return None


async def adopt(core: Core, op: ops.Adopt) -> ConversationInfo:
    parent = core.find(op.conversation)
    core.launcher.require(parent.record, "adopt")
    parent.journal.commit()
    known = {each.subagent or "": each for each, _ in core.store.subagents(parent.record)}
    subagent = complete(op.subagent, known, "subagent", f"hostler subagents {parent.record.id}")
    for other in core.store.listing.having(origin=parent.record.id, session=subagent):
        if other.adopted:
            return core.info(other, core.store.last_seq(other))
    record = _offspring(core, parent.record)
    record.adopted, record.session, record.title = True, subagent, known[subagent].description or ""
    last = parent.journal.last_seq
    if known[subagent].status == "running":  # the reply that it is in the middle of comes again, whole
        backwards = core.store.events(parent.record, 1, last, newest_first=True)
        last = next(
            e.seq for e in backwards if e.subagent == subagent and not isinstance(e, TextDelta | ReasoningDelta)
        )
    with core.family.admitting(record):
        async with drafting(core.store, record) as draft:
            for count, event in enumerate(core.store.events(parent.record, 1, last), 1):
                if event.subagent == subagent and isinstance(event, Content) and not isinstance(event, SubagentUpdated):
                    draft.remember([replace(event, subagent=None)], subagent)
                if count % PAGE_EVENTS == 0:
                    await asyncio.sleep(0)
    adopted = core.find(record.id)
    adopted.slot.caller = op.environment
    if parent.slot.live:  # it may be at work right now
        await adopted.slot.ready()
    return core.info(adopted.record, adopted.journal.last_seq)


def _offspring(core: Core, source: Record) -> Record:
    record = core.new_record(source.cwd, source.root, source.settings, source.workspace)
    record.origin, record.title, record.grants = source.id, source.title, list(source.grants)
    record.ancestor, record.parent = source.ancestor or source.id, source.parent
    record.message_prefix, record.login = source.message_prefix, source.login
    record.on, record.agents_there = source.on, source.agents_there
    record.worktree, record.setup = source.worktree, source.setup
    return record


def list_subagents(core: Core, op: ops.ListSubagents) -> list[SubagentUpdated]:
    return [merged for merged, _ in core.store.subagents(core.find(op.conversation).record)]


def history(core: Core, op: ops.History) -> list[Event]:
    conversation = core.find(op.conversation)
    last = conversation.journal.last_seq
    last = last if op.before is None else min(last, op.before - 1)
    page = core.store.page(conversation.record, max(1, last - op.limit + 1), last, newest=True)
    return [decode_event(body) for body in page]


async def close(core: Core, op: ops.Close) -> None:
    await (conversation := core.find(op.conversation)).close()
    if op.spares:
        await core.spares.vacate(conversation.record.root)


async def plan_removal(core: Core, op: ops.PlanRemoval) -> list[str]:
    """The newest first, since a conversation depends only on older ones."""
    records: dict[str, Record] = {}
    refusals: list[HostlerError] = []
    for name in op.conversations:
        try:
            record = core.find(name).record
            records[record.id] = record
        except HostlerError as error:
            refusals.append(error)
        await asyncio.sleep(0)
    for name, record in records.items():
        try:
            await _check_removal(core, record, op, along_with=records)
        except HostlerError as error:
            refusals.append(error if name in str(error) else from_code(error.code, f"{name}: {error}"))
        await asyncio.sleep(0)
    if refusals:
        raise from_code(refusals[0].code, "\n".join([*map(str, refusals), "Nothing was removed."]))
    return sorted(records, key=lambda name: records[name].created, reverse=True)


async def _check_removal(
    core: Core, record: Record, op: ops.Remove | ops.PlanRemoval, along_with: Collection[str] = ()
) -> None:
    def staying(others: Iterable[Record]) -> list[str]:
        return [other.id for other in others if other.id not in along_with]

    listing = core.store.listing
    if adopted := staying(other for other in listing.having(origin=record.id) if other.adopted):
        raise InvalidState(f"Its adopted subagents run in {record.id}. Remove those first: {', '.join(adopted)}.")
    if record.worktree and not (record.adopted or op.force):
        if heirs := staying(listing.having(repository=record.worktree.path)):
            raise InvalidState(
                f"Other worktrees merge into that of {record.id}. Remove those first: {', '.join(heirs)}."
            )
        await worktrees.check_merged(record, op.environment)


async def remove(core: Core, op: ops.Remove) -> None:
    conversation = core.find(op.conversation)
    record, others = conversation.record, core.store.listing
    await _check_removal(core, record, op)
    worktree = None if record.adopted else record.worktree
    archived, record.archived = record.archived, True  # so that no prompt arrives while it closes
    try:
        await conversation.close()
        await core.spares.vacate(worktree.path if worktree else record.root)
        await conversation.files.settle()
        if worktree:
            if not op.force:  # it may have written more as it closed
                await worktrees.check_merged(record, op.environment)
            await discard(worktree, op.environment)
    except HostlerError:
        record.archived = archived
        conversation.save()
        raise
    conversation.journal.commit()
    core.store.remove(record)
    core.forget(conversation)
    core.family.leave(record, others.having(parent=record.id))
    await conversation.files.forget()
    if record.on:
        from hostler.host.remote.errands import forget

        await forget(core.launcher.home, record, others.neighbours(record), op.environment)
    elif record.settings.bare:  # it shares nothing, so the others need not be read
        shutil.rmtree(core.launcher.exchange(record), ignore_errors=True)
    else:
        core.launcher.remove_files(record, others.neighbours(record))
