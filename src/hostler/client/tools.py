"""Python functions as an agent's tools. They run here, in the caller's process."""

import asyncio
import inspect
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing, suppress
from typing import Any, get_type_hints

import msgspec

from hostler import protocol as ops
from hostler.client import shapes
from hostler.client.links import Link
from hostler.model.errors import HostlerError, Misuse, TooLarge
from hostler.model.prompts import MAX_PROMPT
from hostler.model.settings import ToolSpec

Function = Callable[..., Any]

_decode = msgspec.json.Decoder(ops.ToolMessage).decode


class Tool:
    def __init__(self, function: Function) -> None:
        self._function = function
        name = getattr(function, "__name__", "")
        if not (callable(function) and name.isidentifier()):
            raise Misuse(f"{function!r} cannot be a tool. Give a function with a name, as `def` makes.")
        self._arguments = _arguments_of(function, name)
        schema = shapes.schema_of(self._arguments, f"the arguments of {name}")
        self.spec = ToolSpec(name, inspect.getdoc(function) or "", schema)

    async def run(self, given: dict[str, Any]) -> str:
        arguments = msgspec.structs.asdict(shapes.build(given, self._arguments))
        if inspect.iscoroutinefunction(self._function):
            value = await self._function(**arguments)
        else:
            value = await asyncio.to_thread(self._function, **arguments)
        text = shapes.as_text(await value if inspect.isawaitable(value) else value)
        if len(text) > MAX_PROMPT:
            raise TooLarge(f"The result is over the limit of {MAX_PROMPT >> 20} MiB.")
        return text


def _arguments_of(function: Function, name: str) -> type[msgspec.Struct]:
    try:
        hints = get_type_hints(function, include_extras=True)
    except NameError as error:
        raise Misuse(f"Cannot read the types of {name}: {error}. Define them at the top of its module.") from None
    fields: list[Any] = []
    for each in inspect.signature(function).parameters.values():
        if each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
            raise Misuse(f"A model passes arguments by name, so {name} cannot take `{each}`. Give each a name.")
        default = () if each.default is each.empty else (each.default,)
        fields.append((each.name, hints.get(each.name, Any), *default))
    return msgspec.defstruct(f"{name}_arguments", fields, kw_only=True, forbid_unknown_fields=True)


async def serve(link: Link, conversation: str, tools: Sequence[Tool]) -> None:
    """Answer the conversation's tool calls until the link closes. Returns once the host knows of this provider."""
    if tools:
        pages = link.stream(ops.ServeTools(conversation))
        first = await anext(pages)
        link.start(_Provider(link, conversation, tools).work(first, pages))


class _Provider:
    def __init__(self, link: Link, conversation: str, tools: Sequence[Tool]) -> None:
        self._link = link
        self._conversation = conversation
        self._tools = {tool.spec.name: tool for tool in tools}
        self._running: dict[str, asyncio.Task[None]] = {}

    async def work(self, first: list[bytes], pages: AsyncGenerator[list[bytes], None]) -> None:
        with suppress(HostlerError):  # the conversation or its host is gone
            async with aclosing(pages):
                self._take(first)
                async for page in pages:
                    self._take(page)

    def _take(self, page: list[bytes]) -> None:
        for line in page:
            match _decode(line):
                case ops.ToolCall(call) as asked:
                    self._running[call] = self._link.start(self._answer(asked))
                case ops.ToolCancelled(call) if call in self._running:
                    self._running.pop(call).cancel()

    async def _answer(self, asked: ops.ToolCall) -> None:
        try:
            if asked.name not in self._tools:
                raise LookupError(f"The connected program has no tool {asked.name!r}.")
            text, failed = await self._tools[asked.name].run(asked.arguments), False
        except Exception as error:
            text, failed = f"{type(error).__name__}: {error}", True
        self._running.pop(asked.call, None)
        with suppress(HostlerError):
            printable = text.encode(errors="replace").decode()
            await self._link.call(ops.ReturnTool(self._conversation, asked.call, printable, failed))
