"""Sending, steering, stopping and following turns, and answering their requests."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import cast

from msgspec.structs import replace

from hostler import protocol as ops
from hostler.host.conversation import Conversation
from hostler.host.core import Core
from hostler.host.turns.answers import check_schema
from hostler.host.turns.handover import is_compaction
from hostler.model.errors import Closed, Misuse, NotFound, RequestNotOpen, Unsupported
from hostler.model.events import Event, RequestOpened, TurnEnded
from hostler.model.ids import complete
from hostler.model.prompts import Image, Prompt, check_prompt
from hostler.model.times import timestamp
from hostler.model.views import QueuedPrompt, RequestInfo
from hostler.store import Record


async def start(core: Core, op: ops.Start) -> None:
    conversation = core.find(op.conversation)
    check_open(conversation.record)
    await conversation.start(op.environment)


async def send(core: Core, op: ops.Send) -> ops.Sent:
    conversation = core.find(op.conversation)
    after = conversation.journal.last_seq
    check_sendable(core, conversation.record, op.prompt)
    return ops.Sent(conversation.record.id, await conversation.send(op.prompt, op.environment), after)


async def steer(core: Core, op: ops.Steer) -> ops.Sent:
    conversation = core.find(op.conversation)
    after = conversation.journal.last_seq
    if conversation.record.settings.bare:
        raise Misuse("A bare conversation cannot be steered. Send the messages once its turn has ended.")
    if op.prompt.check:
        raise Misuse("A steer cannot change its turn's check. Leave the check out, or send a prompt of its own.")
    core.launcher.require(conversation.record, "steer")
    check_sendable(core, conversation.record, op.prompt)
    number = await conversation.steer(op.turn, op.prompt, deny_requests=op.deny_requests)
    return ops.Sent(conversation.record.id, number, after)


def list_queue(core: Core, op: ops.ListQueue) -> list[QueuedPrompt]:
    return [
        QueuedPrompt(
            turn.number,
            turn.prompt.text,
            timestamp(int(turn.not_before * 1000)) if turn.not_before else None,
            turn.prompt.message_id,
        )
        for turn in core.find(op.conversation).queue
        if turn.prompt
    ]


def withdraw(core: Core, op: ops.Withdraw) -> None:
    conversation = core.find(op.conversation)
    conversation.withdraw(check_turn(conversation, op.turn))


async def stop(core: Core, op: ops.Stop) -> None:
    conversation = core.find(op.conversation)
    await conversation.stop(None if op.turn is None else check_turn(conversation, op.turn))


async def wait(core: Core, op: ops.Wait) -> TurnEnded | RequestOpened:
    conversation = core.find(op.conversation)
    number = check_turn(conversation, _last_turn(core, conversation) if op.turn is None else op.turn)
    if conversation.is_open(number):
        conversation.resume_queue()
    while not (ended := _end_of_turn(core, conversation, number)):
        if op.or_request and conversation.requests.open:
            conversation.journal.commit()
            if asked := core.store.open_requests(conversation.record):
                return cast(RequestOpened, _event(core, conversation, min(asked.values())))
        for below in core.family.requests_below(conversation) if op.or_request else ():
            child = core.find(below.conversation)
            opened = _event(core, child, core.store.open_requests(child.record)[below.id])
            return replace(cast(RequestOpened, opened), child=below.child, subagent=None)
        await conversation.journal.changed()
    return cast(TurnEnded, _event(core, conversation, ended))


async def events(core: Core, op: ops.Events) -> AsyncGenerator[list[bytes], None]:
    conversation = core.find(op.conversation)
    stored = conversation.journal.last_seq
    if op.until_turn is not None:
        check_turn(conversation, op.until_turn)
    if op.follow and conversation.queue.paused:
        conversation.resume_queue()

    def end() -> int | None:
        ended = None if op.until_turn is None else _end_of_turn(core, conversation, op.until_turn)
        return ended if op.follow else min(stored, ended or stored)

    async for page in conversation.journal.read(op.after, end):
        yield page


def list_requests(core: Core, op: ops.ListRequests) -> list[RequestInfo]:
    conversations = list(core.active) if op.conversation is None else [core.find(op.conversation)]
    for conversation in conversations:
        conversation.journal.commit()  # a request is stored before anyone sees it
    below = [] if op.conversation is None else core.family.requests_below(conversations[0])
    return [info for conversation in conversations for info in conversation.requests.infos()] + below


def respond(core: Core, op: ops.Respond) -> None:
    prefix = op.request.lower()
    owners = {request: each for each in core.active for request in each.requests.open if request.startswith(prefix)}
    if not owners and (outcome := core.store.outcome(prefix)):
        why = "has expired: its agent no longer waits for it" if outcome == "expired" else f"was already {outcome}"
        raise RequestNotOpen(f"The request {prefix} {why}.")
    request = complete(prefix, owners, "open request", "hostler requests")
    owners[request].respond(request, op.reply)


async def serve_tools(core: Core, op: ops.ServeTools) -> AsyncGenerator[list[bytes], None]:
    conversation = core.find(op.conversation)  # held, or an idle one would leave memory and forget its provider
    async with aclosing(conversation.slot.tools.provide(op.tools, op.mcp_servers)) as pages:
        async for page in pages:
            yield page


def return_tool(core: Core, op: ops.ReturnTool) -> None:
    core.find(op.conversation).slot.tools.finish(op.call, op.text, failed=op.failed)


def check_turn(conversation: Conversation, number: int) -> int:
    name, turns = conversation.record.id, conversation.record.turns
    if not turns:
        raise NotFound(f"{name} has had no turn yet. Run `hostler send {name} PROMPT`.")
    if not 1 <= number <= turns:
        raise NotFound(f"{name} has no turn {number}. Its last is {turns}.")
    return number


def check_open(record: Record) -> None:
    if record.archived:
        raise Closed(f"{record.id} is archived. Run `hostler archive --undo {record.id}` to go on with it.")


def check_sendable(core: Core, record: Record, prompt: Prompt) -> None:
    check_open(record)
    check_prompt(prompt)
    if bool(prompt.messages) != bool(record.settings.bare):
        raise Misuse("A bare conversation takes only `messages`, and any other takes only text and attachments.")
    if is_compaction(prompt):
        core.launcher.require(record, "compact")
    if any(isinstance(each, Image) for each in prompt.attachments):
        core.launcher.require(record, "images")
    if prompt.output is not None:
        check_schema(prompt.output)
    if prompt.check and is_compaction(prompt):
        raise Misuse("A compaction changes no files, so there is nothing to check. Leave the check out.")
    if prompt.check and record.on:
        raise Unsupported(
            f"{record.id} works on another machine, where hostler runs no checks. Have the agent run the command."
        )


def _last_turn(core: Core, conversation: Conversation) -> int:
    """The one that ends last. It need not have the highest number, since a later one may have been withdrawn."""
    if number := conversation.last_open_turn:
        return number
    ended = core.store.last_ended_turn(conversation.record)
    return ended.number if ended else 0


def _end_of_turn(core: Core, conversation: Conversation, number: int) -> int | None:
    turn = None if conversation.is_open(number) else core.store.turn(conversation.record, number)
    return turn.ended if turn else None


def _event(core: Core, conversation: Conversation, seq: int) -> Event:
    return next(core.store.events(conversation.record, seq, seq))
