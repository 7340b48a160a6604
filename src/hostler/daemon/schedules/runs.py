"""One run, as any client would make it: a new conversation, its prompt, and the end of its agent's process."""

from collections.abc import Callable
from contextlib import suppress
from typing import cast

from hostler import protocol as ops
from hostler.client.links import Link
from hostler.client.sequels import continuing
from hostler.model.errors import HostlerError
from hostler.model.events import TextDelta, ToolStarted, TurnEnded
from hostler.store.schedules import StoredSchedule


async def begin(
    link: Link, schedule: StoredSchedule, environment: ops.Environment, on_created: Callable[[str], None]
) -> None:
    """`on_created` comes before the prompt, so that no turn can run that the schedule does not know of."""
    info = await link.call(
        ops.Create(schedule.cwd, schedule.settings, environment, schedule.on, schedule.worktree, schedule.setup)
    )
    on_created(info.id)
    await link.call(ops.Send(info.id, schedule.prompt, environment))


async def finish(link: Link, conversation: str) -> TurnEnded | None:
    """How the prompt's turn ended, or the one that went on after a usage limit. None if no prompt was sent.

    It also waits for what the user has sent meanwhile, which closing would cut short.
    """
    outcome: TurnEnded | None = None
    awaited: int | None = 1
    turn = 0
    while turn < (await link.call(ops.Show(conversation))).turns:
        turn += 1
        ended = cast(TurnEnded, await link.call(ops.Wait(conversation, turn)))
        if turn == awaited:
            notice = await continuing(link, ended)
            outcome, awaited = ended, notice.next_turn if notice else None
    await link.call(ops.Close(conversation))
    return outcome


async def discard_if_empty(link: Link, conversation: str, environment: ops.Environment) -> bool:
    """Remove a run in which the agent said and did nothing, unless the user has since made something of it."""
    with suppress(HostlerError):  # as for work in its worktree
        log = await link.call(ops.History(conversation))
        info = await link.call(ops.Show(conversation))
        is_empty = len(log) == info.last_seq and not any(isinstance(each, TextDelta | ToolStarted) for each in log)
        if is_empty and info.turns <= 1 and not (info.live or info.archived):
            await link.call(ops.Remove(conversation, environment))
            return True
    return False
