"""OpenAI Responses."""

import time
import zlib
from collections.abc import Iterable
from typing import Any, ClassVar, Literal

from msgspec import Struct

from hostler.gateway.codecs.reading import (
    NO_PARAMETERS,
    Count,
    DataUrl,
    Filled,
    History,
    Probability,
    Role,
    Temperature,
    decode,
    refuse_fields,
    result_of,
)
from hostler.gateway.codecs.writing import Exchange, Kind, to_json
from hostler.gateway.form import Done, Json, Refusal, new_id
from hostler.model.dialogue import Bare, Call, ClientTool, Image, Text

_LONGEST_NAME = 64
_FREE_TEXT = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}
_INCOMPLETE = {"length": "max_output_tokens", "refusal": "content_filter"}
_WORDS = "content", "response.content_part", "response.output_text"  # an item's list, and the events of part and text
_THOUGHT = "summary", "response.reasoning_summary_part", "response.reasoning_summary_text"


class _Grammar(Struct, omit_defaults=True):
    type: str
    syntax: str = ""
    definition: str = ""


class _Tool(Struct, omit_defaults=True):
    type: Literal["function", "custom", "namespace", "tool_search", "web_search", "web_search_preview"]
    name: str = ""
    description: str | None = None
    parameters: Json | None = None
    format: _Grammar | None = None
    execution: str | None = None
    tools: list["_Tool"] = []


class _Part(Struct):
    type: Literal["input_text", "output_text", "reasoning_text", "text", "refusal", "input_image", "encrypted_content"]
    text: str = ""
    refusal: str = ""
    encrypted_content: str = ""  # one Codex's task for another, which no model behind the gateway encrypts
    image_url: DataUrl | None = None

    def __post_init__(self) -> None:
        if self.type == "input_image" and not self.image_url:
            raise ValueError("The gateway stores no files. Send the image itself, as a `data:` URL in `image_url`")


class _Reasoning(Struct, frozen=True):
    effort: str | None = None
    summary: str | None = None


class _Item(Struct):
    """An item of any type. They are no tagged union, since a message may leave its type out."""

    type: str = "message"
    role: Role = "user"
    content: str | list[_Part] | None = None
    call_id: str = ""
    name: str | None = None
    namespace: str | None = None
    arguments: str | Json = ""
    input: str = ""
    output: str | list[_Part] | None = None
    tools: list[_Tool] = []
    reasoning: _Reasoning | None = None


class _Choice(Struct):
    type: Literal["function", "custom"]
    name: str


class _Format(Struct):
    type: Literal["text", "json_object", "json_schema"]
    schema: Json = {}


class _TextOptions(Struct):
    format: _Format | None = None


class _Request(Struct):
    model: Filled
    input: str | list[_Item]
    instructions: str | None = None
    tools: list[_Tool] | None = None
    tool_choice: Literal["auto", "required", "none"] | _Choice | None = None
    parallel_tool_calls: bool | None = None
    text: _TextOptions | None = None
    reasoning: _Reasoning | None = None
    max_output_tokens: Count | None = None
    temperature: Temperature | None = None
    top_p: Probability | None = None
    stream: bool | None = None
    include: list[str] | None = None
    previous_response_id: Any = None
    conversation: Any = None
    prompt: Any = None
    background: Any = None
    top_logprobs: Any = None
    moderation: Any = None


def _flat_name(namespace: str | None, name: str) -> str:
    """The model's name for a tool. "functions" is the default namespace."""
    if not namespace or namespace == "functions":
        return name
    flat = f"{namespace}__{name}"
    return flat if len(flat) <= _LONGEST_NAME else f"{flat[: _LONGEST_NAME - 9]}_{zlib.crc32(flat.encode()):08x}"


def _shown(content: str | list[_Part] | None) -> list[Text | Image]:
    if not isinstance(content, list):
        return [Text(content or "")]
    return [
        part.image_url.image if part.image_url else Text(part.text or part.refusal or part.encrypted_content)
        for part in content
    ]


def _function(name: str, tool: _Tool) -> ClientTool:
    """A tool that takes free text becomes a function of one string."""
    if tool.type != "custom":
        return ClientTool(name, tool.description or "", tool.parameters or NO_PARAMETERS)
    description = f"{tool.description or ''}\n\nPut the tool's raw text in `input`.".lstrip()
    if tool.format and tool.format.definition:
        description += f" It must match this {tool.format.syntax} grammar:\n{tool.format.definition}"
    return ClientTool(name, description, _FREE_TEXT)


def _refuse_the_unsupported(request: _Request) -> None:
    for field in "previous_response_id", "conversation":
        if getattr(request, field):
            raise Refusal(400, "The gateway stores no responses. Send the whole history as `input`.", field=field)
    refuse_fields(request, "prompt", "background", "top_logprobs", "moderation")
    if "message.output_text.logprobs" in (request.include or ()):
        raise Refusal(400, "The gateway has no log probabilities.", field="include")
    # Codex offers a search beside its own tools, and does without. A request with no other tool depends on it.
    if request.tools and all(tool.type.startswith("web_search") for tool in request.tools):
        raise Refusal(400, "The gateway runs no hosted tool, such as 'web_search'.", field="tools")


class Responses(Exchange):
    names: ClassVar = {
        "effort": "reasoning.effort",
        "output": "text.format",
        "forced_tool": "tool_choice",
        "parallel_calls": "parallel_tool_calls",
        "max_tokens": "max_output_tokens",
        "messages": "input",
        "system": "instructions",
    }

    def __init__(self, body: bytes) -> None:
        request = decode(body, _Request)
        _refuse_the_unsupported(request)
        reasoning = request.reasoning or _Reasoning()
        self._effort = reasoning.effort
        self._tools: dict[str, tuple[str | None, _Tool]] = {}  # by the model's name for each, with its namespace
        self._offer(request.tools or ())
        history = History("input")
        history.add(0, "system", _shown(request.instructions))
        items = [_Item(content=request.input)] if isinstance(request.input, str) else request.input
        for entry, item in enumerate(items):
            self._read(history, entry, item)
        choice, form = request.tool_choice or "auto", request.text.format if request.text else None
        bare = Bare(
            tools=tuple(_function(name, tool) for name, (_, tool) in self._tools.items()),
            tool_choice="required" if isinstance(choice, _Choice) else choice,
            forced_tool=choice.name if isinstance(choice, _Choice) else None,
            parallel_calls=request.parallel_tool_calls is not False,
            output=form.schema if form and form.type != "text" else None,
            max_tokens=request.max_output_tokens,
            temperature=request.temperature,
            top_p=request.top_p,
        )
        ask = history.ask(request.model, bare, self._effort)
        super().__init__(ask, streamed=bool(request.stream), thoughts=reasoning.summary not in (None, "none"))
        self._sequence = 0
        self._items: list[Json] = []
        self.whole = {
            "id": new_id("resp_"),
            "object": "response",
            "created_at": int(time.time()),
            "model": request.model,
            "status": "in_progress",
            "error": None,
            "incomplete_details": None,
            "output": self._items,
            "store": False,
            "tools": request.tools or [],
            "tool_choice": choice,
            "parallel_tool_calls": bare.parallel_calls,
            "usage": None,
        }
        self._event("response.created", response=self.whole)
        self._event("response.in_progress", response=self.whole)

    def _offer(self, tools: Iterable[_Tool], namespace: str | None = None) -> None:
        for tool in tools:
            if tool.type == "namespace" and namespace is None:
                self._offer(tool.tools, tool.name)
            elif tool.type in ("function", "custom"):
                self._tools[_flat_name(namespace, tool.name)] = namespace, tool
            elif tool.type == "tool_search" and tool.execution == "client":  # a hosted one has nothing left to find
                self._tools[tool.type] = None, tool

    def _read(self, history: History, entry: int, item: _Item) -> None:
        match item.type:
            case "message" | "agent_message":
                history.add(entry, item.role, _shown(item.content))
            case "function_call" | "tool_search_call":
                name = _flat_name(item.namespace, item.name or "tool_search")
                arguments = history.arguments_of(item.arguments) if isinstance(item.arguments, str) else item.arguments
                history.add(entry, "assistant", (Call(item.call_id, name, arguments),))
            case "custom_tool_call":
                name = _flat_name(item.namespace, item.name or "")
                history.add(entry, "assistant", (Call(item.call_id, name, {"input": item.input}),))
            case "function_call_output" | "custom_tool_call_output":
                history.add(entry, "user", (result_of(item.call_id, _shown(item.output)),))
            case "tool_search_output":
                self._offer(item.tools)
                found = ", ".join(tool.name for tool in item.tools) or "none"
                history.add(entry, "user", (result_of(item.call_id, [Text(f"Tools now available: {found}")]),))
            case "additional_tools":
                self._offer(item.tools)
            case "configuration_update":
                self._effort = item.reasoning.effort if item.reasoning else self._effort
            case "reasoning" | "web_search_call":  # another provider's own working
                pass
            case other:
                advice = " Send `store: false` and whole items." if other == "item_reference" else ""
                raise Refusal(
                    400, f"The gateway does not support {other[:99]!r}.{advice}", field=f"input[{entry}].type"
                )

    def _open(self, kind: Kind) -> None:
        parts, part_event, _ = _WORDS if kind == "words" else _THOUGHT
        if kind == "words":
            self._add({"type": "message", "id": new_id("msg_"), "role": "assistant", parts: []})
        else:
            self._add({"type": "reasoning", "id": new_id("rs_"), parts: []})
        self._place[f"{parts}_index"] = 0
        self._event(f"{part_event}.added", **self._place, part=_part(kind, ""))

    def _delta(self, kind: Kind, text: str) -> None:
        _, _, text_event = _WORDS if kind == "words" else _THOUGHT
        self._event(f"{text_event}.delta", **self._place, delta=text, logprobs=())

    def _close(self, kind: Kind, text: str) -> None:
        parts, part_event, text_event = _WORDS if kind == "words" else _THOUGHT
        self._event(f"{text_event}.done", **self._place, text=text, logprobs=())
        self._event(f"{part_event}.done", **self._place, part=_part(kind, text))
        self._complete({parts: [_part(kind, text)]})

    def _finish(self, done: Done) -> None:
        for call in done.calls:
            self._call(call)
        spend, cut = done.usage, _INCOMPLETE.get(done.reason)
        read = spend.input_tokens + spend.cached_input_tokens
        usage = {
            "input_tokens": read,
            "input_tokens_details": {"cached_tokens": spend.cached_input_tokens, "cache_write_tokens": 0},
            "output_tokens": spend.output_tokens,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": read + spend.output_tokens,
        }
        status = "incomplete" if cut else "completed"
        self.whole.update(status=status, incomplete_details=cut and {"reason": cut}, usage=usage)
        self._event(f"response.{status}", response=self.whole)

    def _call(self, call: Call) -> None:
        namespace, tool = self._tools.get(call.name) or (None, _Tool("function", call.name))
        if tool.type == "tool_search":
            search = {"call_id": call.id, "execution": "client", "arguments": call.arguments}
            self._add({"type": "tool_search_call", "id": new_id("tsc_"), **search})
            self._complete({})
            return
        if tool.type == "custom":
            kind, prefix, field, text = "custom_tool_call", "ctc_", "input", call.arguments.get("input")
        else:
            kind, prefix, field, text = "function_call", "fc_", "arguments", None
        text = text if isinstance(text, str) else to_json(call.arguments)
        item = {"type": kind, "id": new_id(prefix), "call_id": call.id, "name": tool.name, field: ""}
        self._add(item | ({"namespace": namespace} if namespace else {}))
        self._event(f"response.{kind}_{field}.delta", **self._place, delta=text)
        self._event(f"response.{kind}_{field}.done", **self._place, name=tool.name, **{field: text})
        self._complete({field: text})

    def _fail(self, refusal: Refusal) -> None:
        """The official client raises at the first of these events, and Codex reads the second."""
        error = self.error(refusal)["error"]
        self._event("error", code=error["code"], message=error["message"], param=error["param"], error=error)
        self.whole.update(
            status="failed", error={"code": error["code"] or "invalid_prompt", "message": error["message"]}
        )
        self._event("response.failed", response=self.whole)

    def _add(self, item: Json) -> None:
        item["status"] = "in_progress"
        self._place: Json = {"item_id": item["id"], "output_index": len(self._items)}
        self._event("response.output_item.added", output_index=len(self._items), item=item)
        self._items.append(item)

    def _complete(self, fields: Json) -> None:
        self._items[-1].update(fields, status="completed")
        self._event("response.output_item.done", output_index=len(self._items) - 1, item=self._items[-1])

    def _event(self, kind: str, **fields: object) -> None:
        self._emit({"type": kind, "sequence_number": self._sequence, **fields})
        self._sequence += 1


def _part(kind: Kind, text: str) -> Json:
    if kind == "thought":
        return {"type": "summary_text", "text": text}
    return {"type": "output_text", "text": text, "annotations": []}
