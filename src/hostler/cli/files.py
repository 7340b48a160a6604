"""The files that options name: instructions, JSON schemas and MCP servers."""

import json
import os
import re
from typing import Any

import msgspec

from hostler.model.errors import Misuse, TooLarge
from hostler.model.nesting import check_values
from hostler.model.settings import MAX_INSTRUCTIONS, McpServer, Name

_VARIABLE = r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}"
_SHAPE = '{"mcpServers": {NAME: {"command": …, "args": […], "env": {…}} or {"url": …, "headers": {…}}}}'

_Scalar = str | int | float | bool


class _Server(msgspec.Struct):
    """Other programs' own keys, such as `autoApprove`, are passed over."""

    type: str | None = None
    command: str | None = None
    args: list[_Scalar] | None = None
    env: dict[str, _Scalar] | None = None
    cwd: str | None = None
    url: str | None = None
    headers: dict[str, _Scalar] | None = None
    disabled: bool = False
    enabled: bool = True


def read_text(path: str) -> str:
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(MAX_INSTRUCTIONS + 1)
    except OSError as error:
        raise Misuse(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise Misuse(f"{path} is not UTF-8 text. Save it as UTF-8, or convert it with `iconv -t UTF-8`.")
    if len(text) > MAX_INSTRUCTIONS:
        raise TooLarge(f"{path} is over {MAX_INSTRUCTIONS >> 20} MiB. Shorten it.")
    return text


def read_object(path: str) -> dict[str, Any]:
    check_values(text := read_text(path), path)
    try:
        document = json.loads(text, parse_constant=_refuse_constant)
    except RecursionError:
        raise TooLarge(f"{path} is nested too deeply. Flatten it.") from None
    except ValueError as error:
        raise Misuse(f"{path} is not JSON: {error}. JSON takes no comments and no trailing commas.") from None
    if not isinstance(document, dict):
        raise Misuse(f"{path} must hold one JSON object, in braces.")
    return document


def read_mcp_servers(path: str) -> dict[str, McpServer]:
    document = read_object(path)
    entries = document.get("mcpServers", document.get("servers"))  # the second is VS Code's word
    if not isinstance(entries, dict):
        raise Misuse(f"{path} lists no MCP servers. Write it as {_SHAPE}.")
    servers = {}
    for name, entry in entries.items():
        try:
            if (server := msgspec.convert(entry, _Server)).enabled and not server.disabled:
                servers[_checked_name(name)] = _translate(server)
        except (msgspec.ValidationError, Misuse) as error:
            raise Misuse(f"The MCP server {name!r} in {path} cannot be used. {error}.") from None
    return servers


def _refuse_constant(word: str) -> None:
    raise ValueError(f"{word} is not a number")


def _checked_name(name: str) -> str:
    try:
        msgspec.convert(name, Name)
    except msgspec.ValidationError:
        raise Misuse("Give it a name of up to 48 letters, digits, `_` and `-` that begins with a letter") from None
    return name


def _translate(server: _Server) -> McpServer:
    if bool(server.command) == bool(server.url):
        raise Misuse("Give it either a `command` or a `url`")
    if (server.type or "").lower() == "sse":
        raise Misuse('Not every agent speaks SSE. Give its streamable HTTP address, with `"type": "http"`')
    if server.cwd not in (None, "", "."):
        raise Misuse("It starts in the workspace. Leave out `cwd`, and give whole paths")
    return McpServer(
        command=tuple(map(_expand, (server.command, *(server.args or ())))) if server.command else (),
        env={name: _expand(value) for name, value in (server.env or {}).items()},
        url=_expand(server.url) if server.url else None,
        headers={name: _expand(value) for name, value in (server.headers or {}).items()},
    )


def _expand(value: _Scalar) -> str:
    """`${NAME}` and `${NAME:-default}` keep secrets out of a file that is shared."""
    return re.sub(_VARIABLE, _variable, value) if isinstance(value, str) else json.dumps(value)


def _variable(found: re.Match[str]) -> str:
    name, default = found.groups()
    if default is None and name not in os.environ:
        raise Misuse(f"Set the variable {name}, which it refers to")
    return os.environ.get(name) or default or ""
