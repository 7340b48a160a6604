"""What a host and its deputy say to each other, as JSON lines. Both have the same version, so any of it may change."""

from typing import Any, Generic, TypeVar, get_args

import msgspec
from msgspec import Struct

from hostler.agents.signals import Remembered, Signal
from hostler.model.catalog import AgentFacts, NativeSession, Offer
from hostler.model.events import Failure, Notice, UserMessage
from hostler.model.prompts import Reply
from hostler.model.sandbox import SandboxRules
from hostler.model.settings import Settings
from hostler.store import Record
from hostler.version import __version__

R = TypeVar("R")

DEPUTY = b"hostler deputy "
GREETING = DEPUTY + __version__.encode()  # the deputy's first line


class Request(Struct, Generic[R], frozen=True, tag=True):
    """Its type argument is its result."""

    @classmethod
    def result_type(cls) -> Any:
        return get_args(cls.__orig_bases__[0])[0]  # type: ignore[attr-defined]


class Surveyed(Struct, frozen=True):
    path: str  # in full
    identity: str  # with links resolved
    rules: SandboxRules  # with their paths in full
    agents: list[AgentFacts]  # that of the settings, then the one to go on with after a usage limit


class Survey(Request[Surveyed], frozen=True):
    """Find a directory, and with `settings`, refuse whatever would keep such a conversation from starting in it."""

    path: str
    settings: Settings | None = None


class Started(Struct, frozen=True):
    session: str
    forked: bool
    login: str | None


class Start(Request[Started], frozen=True):
    """Start the deputy's one agent. Unless its files are to be `kept`, they end with the deputy."""

    record: Record
    kept: bool
    sessionless: bool


class End(Request[list[Notice]], frozen=True):
    """End the agent, and take a last look for what it has planted."""

    polite: bool


class Forget(Request[None], frozen=True):
    """End any agent of the conversation, and remove the files that none of `others` shares."""

    record: Record
    others: list[Record]


class IsConfined(Request[bool], frozen=True):
    pass


class HasCommands(Request[bool], frozen=True):
    younger_than: float


class Planted(Request[list[Notice]], frozen=True):
    pass


# Each of the following is one of `Controls`.


class Adopt(Request[str], frozen=True):
    pass


class Prompt(Request[None], frozen=True):
    message: UserMessage


class Steer(Request[bool], frozen=True):
    message: UserMessage


class Abort(Request[None], frozen=True):
    pass


class Respond(Request[None], frozen=True):
    key: str
    reply: Reply


class Configure(Request[bool], frozen=True):
    settings: Settings


class Compact(Request[None], frozen=True):
    pass


class ReadOffer(Request[Offer], frozen=True):
    pass


class Sessions(Request[list[NativeSession]], frozen=True):
    limit: int


class History(Request[list[Remembered] | None], frozen=True):
    """The next batch, or `None` after the last."""

    session: str


class Archive(Request[None], frozen=True):
    session: str
    archived: bool


class Close(Request[None], frozen=True):
    pass


Control = Prompt | Steer | Abort | Respond | Configure | Compact | ReadOffer | Sessions | History | Archive | Close
AnyRequest = Survey | Start | End | Forget | IsConfined | HasCommands | Planted | Adopt | Control


class Call(Struct, frozen=True, tag=True):
    id: str
    request: AnyRequest
    subagent: str | None = None  # the adopted one that it is for


class Cancel(Struct, frozen=True, tag=True):
    id: str


class Result(Struct, frozen=True, tag=True):
    id: str
    value: msgspec.Raw = msgspec.Raw(b"null")
    error: Failure | None = None


class Emitted(Struct, frozen=True, tag=True):
    signals: list[Signal]
    subagent: str | None = None


class Ended(Struct, frozen=True, tag=True):
    error: Failure


class ToolLine(Struct, frozen=True, tag=True):
    """A message on one of the agent's connections to the Python tools. `None` says that it has closed."""

    connection: int
    line: bytes | None


FromHost = Call | Cancel | ToolLine
News = Emitted | Ended | ToolLine
FromDeputy = Result | News

decode_from_host = msgspec.json.Decoder(FromHost).decode
decode_from_deputy = msgspec.json.Decoder(FromDeputy).decode


def encode(message: FromHost | FromDeputy) -> bytes:
    return msgspec.json.encode(message) + b"\n"
