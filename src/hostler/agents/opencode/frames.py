"""The server's events, as far as hostler reads them."""

import json
from typing import Any

import msgspec
from msgspec import Raw, Struct, field


class _Native(Struct, frozen=True, rename=lambda name: name.replace("_id", "ID")):
    pass


class Payload(Struct):
    type: str
    properties: Raw = Raw(b"{}")


class _Envelope(Struct):
    payload: Payload


class Scoped(_Native, frozen=True):
    session_id: str | None = None


class Delta(_Native, frozen=True):
    part_id: str
    delta: str


class ErrorData(_Native, frozen=True):
    message: str = ""
    status: int | None = field(default=None, name="statusCode")


class Error(_Native, frozen=True):
    name: str
    data: ErrorData = ErrorData()


class Time(_Native, frozen=True):
    created: float = 0
    end: float | None = None
    completed: float | None = None


class Message(_Native, frozen=True):
    id: str
    role: str
    provider_id: str = ""
    model_id: str = ""
    time: Time = Time()
    summary: Any = None  # true on a compaction's summary; an object on a user's message
    finish: str | None = None
    error: Error | None = None


class Cache(_Native, frozen=True):
    read: int = 0
    write: int = 0


class Tokens(_Native, frozen=True):
    input: int = 0
    output: int = 0
    reasoning: int = 0
    cache: Cache = Cache()


class ToolState(_Native, frozen=True):
    status: str = "pending"
    input: dict[str, Any] = {}
    metadata: dict[str, Any] | None = None
    output: str = ""
    error: str | None = None


class Part(_Native, frozen=True):
    """Every type of part. Each uses some of the fields."""

    id: str
    message_id: str
    type: str
    text: str = ""
    time: Time = Time()
    tool: str = ""
    call_id: str = ""
    state: ToolState = ToolState()
    tokens: Tokens = Tokens()
    cost: float | None = None
    auto: bool = True


class Status(_Native, frozen=True):
    type: str
    attempt: int | None = None
    message: str = ""


class Session(_Native, frozen=True):
    id: str
    parent_id: str | None = None
    directory: str = ""


class Identified(_Native, frozen=True):
    id: str


class Caller(_Native, frozen=True):
    call_id: str


class Permission(_Native, frozen=True):
    id: str
    permission: str
    patterns: tuple[str, ...] = ()
    metadata: dict[str, Any] = {}
    tool: Caller | None = None


class Choice(_Native, frozen=True):
    label: str
    description: str = ""


class Query(_Native, frozen=True):
    question: str
    header: str = ""
    options: tuple[Choice, ...] = ()
    multiple: bool = False


class Questionnaire(_Native, frozen=True):
    id: str
    questions: tuple[Query, ...]
    tool: Caller | None = None


class Todo(_Native, frozen=True):
    content: str
    status: str


class Body(_Native, frozen=True):
    """The properties of the events that wrap one thing."""

    info: Raw = Raw(b"null")
    part: Part | None = None
    status: Status | None = None
    error: Error | None = None
    todos: tuple[Todo, ...] = ()
    request_id: str = ""


_decode_envelope = msgspec.json.Decoder(_Envelope).decode
decode_scope = msgspec.json.Decoder(Scoped).decode
decode_delta = msgspec.json.Decoder(Delta).decode
decode_body = msgspec.json.Decoder(Body).decode


def decode(record: bytes) -> Payload:
    try:
        return _decode_envelope(record).payload
    except msgspec.DecodeError:
        # OpenCode shortens output by UTF-16 units. That can leave half a character, which msgspec refuses.
        return _decode_envelope(json.dumps(json.loads(record), ensure_ascii=False).encode(errors="replace")).payload
