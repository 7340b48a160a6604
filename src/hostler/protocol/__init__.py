"""Each operation as one typed request. Its tag is its JSON-RPC method, and its type argument is its result."""

from functools import cache
from typing import Annotated, Any, Generic, TypeVar, get_args

import msgspec
from msgspec import Meta, Struct

from hostler.model.errors import Misuse
from hostler.model.events import Event, RequestOpened, TurnEnded
from hostler.model.prompts import Prompt, Reply
from hostler.model.settings import Settings
from hostler.model.views import ConversationInfo, RequestInfo

R = TypeVar("R")
Seq = Annotated[int, Meta(ge=0, lt=2**32)]
Environment = dict[str, str] | None  # a local caller's; held in memory, never stored


class Operation(Struct, Generic[R], frozen=True, forbid_unknown_fields=True, tag_field="method"):
    """Wherever a conversation or a request is named, a unique prefix of its id will do."""


class OpenWorkspace(Operation[None], frozen=True, tag="workspace.open"):
    """Check that an absolute path can be a workspace."""

    path: str


class Create(Operation[ConversationInfo], frozen=True, tag="conversation.create"):
    cwd: str
    settings: Settings = Settings()
    environment: Environment = None


class Show(Operation[ConversationInfo], frozen=True, tag="conversation.show"):
    conversation: str


class ListConversations(Operation[list[ConversationInfo]], frozen=True, tag="conversation.list"):
    """Most recently active first. `archived` includes the archived ones."""

    archived: bool = False


class Sent(Struct, frozen=True):
    conversation: str
    turn: int
    after: int  # the turn's events come after this `seq`


class Send(Operation[Sent], frozen=True, tag="turn.send"):
    conversation: str
    prompt: Prompt
    environment: Environment = None


class Wait(Operation[TurnEnded | RequestOpened], frozen=True, tag="turn.wait"):
    """Wait for the end of `turn`, by default the last one sent, or with `or_request` until an answer is needed."""

    conversation: str
    turn: Seq | None = None
    or_request: bool = False


class Stop(Operation[None], frozen=True, tag="turn.stop"):
    """Stop `turn`, running or queued; by default, whatever runs now. Returns once it has ended."""

    conversation: str
    turn: Seq | None = None


class Close(Operation[None], frozen=True, tag="conversation.close"):
    """Stop the turn, fail the queued ones and end the agent's process. A later prompt resumes the conversation."""

    conversation: str


class Archive(Operation[None], frozen=True, tag="conversation.archive"):
    conversation: str
    archived: bool = True


class Remove(Operation[None], frozen=True, tag="conversation.remove"):
    conversation: str


class ListRequests(Operation[list[RequestInfo]], frozen=True, tag="request.list"):
    conversation: str | None = None


class Respond(Operation[None], frozen=True, tag="request.respond"):
    request: str
    reply: Reply


class History(Operation[list[Event]], frozen=True, tag="events.page"):
    """The newest events before `before`, oldest first. A page of large events holds fewer than `limit`."""

    conversation: str
    before: Seq | None = None
    limit: Annotated[int, Meta(ge=1, le=10_000)] = 200


class Events(Operation[None], frozen=True, tag="events.stream"):
    """Stream the events after `after`: the stored ones, then with `follow` the new ones, until `until_turn` ends."""

    conversation: str
    after: Seq = 0
    follow: bool = True
    until_turn: Seq | None = None


class DaemonInfo(Struct, frozen=True):
    pid: int
    version: str
    home: str
    on_demand: bool  # it exits when it has had nothing to serve for a while
    live_conversations: int


class DaemonStatus(Operation[DaemonInfo], frozen=True, tag="daemon.status"):
    """With `stay`, a daemon that was started on demand stays up from now on."""

    stay: bool = False


class DaemonStop(Operation[bool], frozen=True, tag="daemon.stop"):
    """The result says whether it stops. The connection closes once it has."""

    only_if_idle: bool = False


def method_of(operation: type[Operation[Any]]) -> str:
    return str(operation.__struct_config__.tag)


@cache
def result_type(operation: type[Operation[Any]]) -> Any:
    return get_args(operation.__orig_bases__[0])[0]  # type: ignore[attr-defined]


def encode(operation: Operation[Any]) -> msgspec.Raw:
    try:
        return msgspec.Raw(msgspec.json.encode(operation))
    except (TypeError, UnicodeError) as error:
        raise Misuse(f"Bad argument for {method_of(type(operation))}: {error}.") from None


def decode(method: str, params: msgspec.Raw) -> Operation[Any]:
    if method not in OPERATIONS:
        raise Misuse(f"There is no operation {method!r}. Choose one of {', '.join(OPERATIONS)}.")
    try:
        return msgspec.json.decode(params, type=OPERATIONS[method])
    except (msgspec.DecodeError, UnicodeError) as error:
        raise Misuse(f"Bad argument for {method}: {error}.") from None


OPERATIONS = {method_of(operation): operation for operation in Operation.__subclasses__()}
