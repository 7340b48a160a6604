"""What reading a request takes in every protocol: decoding that names the field at fault, and one shape of history."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterable
from typing import Annotated, Literal, TypeVar, get_args

import msgspec
import pybase64
from msgspec import Meta, structs

from hostler.gateway.form import Ask, Json, Refusal
from hostler.model.dialogue import Bare, Call, Image, Message, Part, Result, Text
from hostler.model.errors import Misuse
from hostler.model.nesting import MAX_VALUES, TOO_DEEP, check_count, count_values, decode_json, too_deep

T = TypeVar("T")
Role = Literal["user", "assistant", "system", "developer"]
MediaType = Literal["image/png", "image/jpeg", "image/gif", "image/webp"]
Count = Annotated[int, Meta(ge=1, lt=2**31)]
Temperature = Annotated[float, Meta(ge=0, le=2)]
Probability = Annotated[float, Meta(ge=0, le=1)]
Filled = Annotated[str, Meta(min_length=1)]

NO_PARAMETERS: Json = {"type": "object", "properties": {}}
_TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,128}")
_OPENING = Text("(The conversation begins.)")


class DataUrl:
    """A field that holds an image as a `data:` URL."""

    def __init__(self, url: object) -> None:
        if not isinstance(url, str) or url[:5].lower() != "data:":
            raise ValueError("The gateway fetches nothing. Send the image itself, as a `data:` URL")
        head, _, data = url.partition(",")
        media_type, *parameters = head[5:].lower().replace("image/jpg", "image/jpeg").split(";")
        if media_type not in get_args(MediaType) or "base64" not in parameters or not data:
            raise ValueError("Expected a PNG, JPEG, GIF or WebP image in base64")
        self.image = Image(media_type, pybase64.b64decode("".join(data.split()), validate=True))


def decode(body: bytes, kind: type[T]) -> T:
    try:
        return decode_json(body.removeprefix(BOM_UTF8), kind, "The body is not JSON", lambda cls, raw: cls(raw))
    except Misuse as error:
        cause = error.__cause__
        raise _invalid(str(cause)) if isinstance(cause, msgspec.ValidationError) else Refusal(400, str(error)) from None


def _invalid(error: str) -> Refusal:
    problem, _, path = error.rpartition(" - at `$") if error.endswith("`") and " - at `$" in error else (error, "", "")
    field = path.removesuffix("`")
    if missing := re.fullmatch(r"Object missing required field `(\w+)`", problem):
        field, problem = f"{field}.{missing[1]}", "This field is required"
    problem = re.sub(r"^Invalid (enum )?value", "The gateway does not support", problem[:300])
    return Refusal(400, f"{problem}.", field=field.removeprefix(".") or None)


def refuse_fields(request: object, *names: str) -> None:
    for name in names:
        if getattr(request, name):
            raise Refusal(400, "The gateway does not support this. Leave it out.", field=name)


def result_of(call: str, parts: Iterable[Text | Image], failed: bool = False) -> Result:
    return Result(call, tuple([part for part in parts if not isinstance(part, Text) or part.text]), failed)


class History:
    """Takes the entries of a request's list `field`, and makes messages that keep the rules of `Message`."""

    def __init__(self, field: str) -> None:
        self.system: list[str] = []
        self._field = field
        self._messages: list[Message] = []
        self._role: Literal["user", "assistant"] = "user"
        self._said: list[Part] = []
        self._calls: dict[str, tuple[Call, int]] = {}  # of the latest assistant's message, each with its entry
        self._results: dict[str, Result] = {}
        self._characters = self._values = 0  # of the arguments that came as JSON within strings

    def arguments_of(self, text: str) -> Json:
        """A model may have written anything here, and its client must still be able to go on."""
        self._characters += len(text)
        if self._characters > MAX_VALUES:  # which spares an ordinary request the counting
            self._values += count_values(text)
            check_count(self._values, "The body")
        try:
            return decode_json(text or "{}", Json)
        except Misuse:
            return {"arguments": text}

    def add(self, entry: int, role: Role, parts: Iterable[Part]) -> None:
        for part in parts:
            if isinstance(part, Text):
                if not part.text or part.text.isspace():
                    continue
                if role == "system" or role == "developer":
                    self._instruct(part.text)
                    continue
            elif role != ("assistant" if isinstance(part, Call) else "user"):
                raise self._refusal(entry, f"A message of the {role} cannot hold this {type(part).__name__.lower()}.")
            if role != self._role:
                self._change_role()
            if isinstance(part, Call):
                self._call(entry, part)
            elif isinstance(part, Result):
                self._answer(entry, part)
            else:
                self._said.append(part)

    def messages(self) -> list[Message]:
        """All of them. Nothing can be added afterwards."""
        if self._said or self._calls:
            self._change_role()
        return self._messages

    def ask(self, model: str, bare: Bare, effort: str | None) -> Ask:
        messages = self.messages()
        if not messages or messages[-1].role != "user":
            problem = "It must end with a user's message that is not empty, or with tool results."
            raise Refusal(400, f"{problem} The start of a reply cannot be given.", field=self._field)
        _check(bare)
        bare = structs.replace(bare, system="\n\n".join(self.system))
        if not bare.tools:
            bare = structs.replace(bare, tool_choice="auto", parallel_calls=True)
        return Ask(model=model, bare=bare, messages=messages, effort=effort or None)

    def _instruct(self, text: str) -> None:
        """A later instruction stays in its place, since a new system prompt would need a new run."""
        if not self._messages and not self._said:
            self.system.append(text)
            return
        if self._role != "user":
            self._change_role()
        self._said.append(Text(f"<system-reminder>\n{text}\n</system-reminder>"))

    def _call(self, entry: int, call: Call) -> None:
        if call.id in self._calls:
            raise self._refusal(entry, f"Two calls have the id {call.id!r}.")
        if too_deep(call.arguments):
            raise self._refusal(entry, f"A call's arguments are {TOO_DEEP}.")
        self._calls[call.id] = call, entry

    def _answer(self, entry: int, result: Result) -> None:
        if result.call not in self._calls:
            raise self._refusal(entry, f"The assistant's message before this result has no call {result.call!r}.")
        if result.call in self._results:
            raise self._refusal(entry, f"The call {result.call!r} has two results.")
        self._results[result.call] = result

    def _change_role(self) -> None:
        parts = self._said
        if self._role == "assistant":
            parts += [call for call, _ in self._calls.values()]
        elif self._calls:
            for call, entry in self._calls.values():
                if call.id not in self._results:
                    raise self._refusal(entry, f"The call {call.id!r} has no result right after it.")
            parts[:0] = [self._results[call] for call in self._calls]
            self._calls, self._results = {}, {}
        self._messages.append(Message(self._role, tuple(parts) or (_OPENING,)))
        self._role, self._said = "assistant" if self._role == "user" else "user", []

    def _refusal(self, entry: int, problem: str) -> Refusal:
        return Refusal(400, problem, field=f"{self._field}[{entry}]")


def _check(bare: Bare) -> None:
    names: set[str] = set()
    for tool in bare.tools:
        if not _TOOL_NAME.fullmatch(tool.name):
            problem = f"The name {tool.name[:200]!r} must be 1 to 128 letters, digits, underscores and hyphens."
            raise Refusal(400, problem, field="tools")
        if tool.name in names:
            raise Refusal(400, f"Two tools are named {tool.name!r}.", field="tools")
        if too_deep(tool.schema):
            raise Refusal(400, f"The schema of {tool.name!r} is {TOO_DEEP}.", field="tools")
        names.add(tool.name)
    if bare.tool_choice == "required" and not (names if bare.forced_tool is None else bare.forced_tool in names):
        raise Refusal(400, "It asks for a tool that `tools` does not offer.", field="tool_choice")
    if too_deep(bare.output):
        raise Refusal(400, f"The schema is {TOO_DEEP}.", field="output")
