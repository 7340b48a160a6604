"""OpenAI Chat Completions."""

import time
from typing import Any, ClassVar, Literal

from msgspec import Struct

from hostler.gateway.codecs.reading import (
    NO_PARAMETERS,
    Count,
    DataUrl,
    Filled,
    History,
    Probability,
    Temperature,
    decode,
    refuse_fields,
    result_of,
)
from hostler.gateway.codecs.writing import Exchange, Kind, to_json
from hostler.gateway.form import Done, Json, new_id
from hostler.model.dialogue import Bare, Call, ClientTool, Image, Text

_FIELDS = {"thought": "reasoning_content", "words": "content"}
_REASONS = {"calls": "tool_calls", "length": "length", "refusal": "content_filter"}


class _Url(Struct):
    url: DataUrl


class _Image(Struct, tag="image_url"):
    image_url: _Url


class _Refused(Struct, tag="refusal"):
    refusal: str


class _Invocation(Struct):
    name: str
    arguments: str = ""


class _Call(Struct):
    id: str
    function: _Invocation
    type: Literal["function"] | None = None


class _Message(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[Text | _Image | _Refused] | None = None
    refusal: str | None = None
    tool_calls: list[_Call] | None = None
    tool_call_id: str | None = None

    def shown(self) -> list[Text | Image]:
        if not isinstance(self.content, list):
            return [Text(self.content or self.refusal or "")]
        return [
            part
            if isinstance(part, Text)
            else part.image_url.url.image
            if isinstance(part, _Image)
            else Text(part.refusal)
            for part in self.content
        ]


class _Function(Struct):
    name: str
    description: str | None = None
    parameters: Json | None = None


class _Tool(Struct):
    function: _Function
    type: Literal["function"] = "function"


class _Schema(Struct):
    schema: Json = {}


class _Format(Struct):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: _Schema | None = None

    def __post_init__(self) -> None:
        if self.type == "json_schema" and not self.json_schema:
            raise ValueError("Object missing required field `json_schema`")


class _StreamOptions(Struct):
    include_usage: bool | None = None


class _Request(Struct):
    model: Filled
    messages: list[_Message]
    tools: list[_Tool] | None = None
    tool_choice: Literal["auto", "required", "none"] | _Tool | None = None
    parallel_tool_calls: bool | None = None
    response_format: _Format | None = None
    reasoning_effort: str | None = None
    max_tokens: Count | None = None
    max_completion_tokens: Count | None = None
    temperature: Temperature | None = None
    top_p: Probability | None = None
    stop: str | tuple[Filled, ...] | None = None
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    n: Literal[1] | None = None
    modalities: list[Literal["text"]] | None = None
    web_search_options: None = None
    audio: Any = None
    logprobs: Any = None
    top_logprobs: Any = None
    logit_bias: Any = None
    functions: Any = None
    moderation: Any = None


def _history(messages: list[_Message]) -> History:
    history = History("messages")
    for entry, message in enumerate(messages):
        if message.role == "tool":
            history.add(entry, "user", (result_of(message.tool_call_id or "", message.shown()),))
            continue
        history.add(entry, message.role, message.shown())
        if calls := message.tool_calls:
            made = [Call(call.id, call.function.name, history.arguments_of(call.function.arguments)) for call in calls]
            history.add(entry, message.role, made)
    return history


class Chat(Exchange):
    names: ClassVar = {
        "effort": "reasoning_effort",
        "output": "response_format",
        "forced_tool": "tool_choice",
        "parallel_calls": "parallel_tool_calls",
        "system": "messages",
    }

    def __init__(self, body: bytes) -> None:
        request = decode(body, _Request)
        refuse_fields(request, "audio", "logprobs", "top_logprobs", "logit_bias", "functions", "moderation")
        choice, form, stop = request.tool_choice or "auto", request.response_format, request.stop or ()
        functions = [tool.function for tool in request.tools or ()]
        bare = Bare(
            tools=tuple(ClientTool(f.name, f.description or "", f.parameters or NO_PARAMETERS) for f in functions),
            tool_choice="required" if isinstance(choice, _Tool) else choice,
            forced_tool=choice.function.name if isinstance(choice, _Tool) else None,
            parallel_calls=request.parallel_tool_calls is not False,
            output=(form.json_schema or _Schema()).schema if form and form.type != "text" else None,
            max_tokens=request.max_completion_tokens or request.max_tokens,
            temperature=request.temperature,
            top_p=request.top_p,
            stop=(stop,) if isinstance(stop, str) else stop,
        )
        ask = _history(request.messages).ask(request.model, bare, request.reasoning_effort)
        super().__init__(ask, streamed=bool(request.stream), thoughts=True)
        self._with_usage = bool(request.stream_options and request.stream_options.include_usage)
        self._message: Json = {"role": "assistant", "content": None, "refusal": None}
        self._head = {
            "id": new_id("chatcmpl-"),
            "object": "chat.completion.chunk" if self.streamed else "chat.completion",
            "created": int(time.time()),
            "model": request.model,
        }
        self._chunk({"role": "assistant"})

    def _open(self, kind: Kind) -> None:
        """The protocol has no blocks."""

    def _delta(self, kind: Kind, text: str) -> None:
        self._chunk({_FIELDS[kind]: text})

    def _close(self, kind: Kind, text: str) -> None:
        self._message[_FIELDS[kind]] = text

    def _finish(self, done: Done) -> None:
        for index, call in enumerate(done.calls):
            function = {"name": call.name, "arguments": to_json(call.arguments)}
            made = {"id": call.id, "type": "function", "function": function}
            self._message.setdefault("tool_calls", []).append(made)
            self._chunk({"tool_calls": [{"index": index, **made}]})
        reason, spend = _REASONS.get(done.reason, "stop"), done.usage
        read = spend.input_tokens + spend.cached_input_tokens
        usage = {
            "prompt_tokens": read,
            "completion_tokens": spend.output_tokens,
            "total_tokens": read + spend.output_tokens,
            "prompt_tokens_details": {"cached_tokens": spend.cached_input_tokens},
        }
        choice = {"index": 0, "message": self._message, "logprobs": None, "finish_reason": reason}
        self.whole = {**self._head, "choices": [choice], "usage": usage}
        self._chunk({}, reason)
        if self._with_usage:
            self._emit({**self._head, "choices": [], "usage": usage})
        if self.streamed:
            self._events.append(b"data: [DONE]\n\n")

    def _chunk(self, delta: Json, reason: str | None = None) -> None:
        self._emit({**self._head, "choices": [{"index": 0, "delta": delta, "finish_reason": reason}]})
