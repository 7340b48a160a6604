"""The parts of this machine's Codex configuration that a client asks for, such as its MCP servers."""

import json
import os
import socket
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hostler.execution import wire
from hostler.model.errors import HostlerError, Misuse

SYSTEM = Path("/etc/codex")

Table = dict[str, Any]


def read(params: wire.ReadConfig) -> wire.Config:
    keys = [*params.config_paths, *params.requirements_paths]
    if not keys or not all(keys):
        raise Misuse("Name at least one path of keys, and at least one key in each.")
    cwd = Path(wire.to_path(params.cwd))
    home = Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex").absolute()
    system = _layers("system", SYSTEM / "config.toml", params.config_paths)
    user = _layers("user", home / "config.toml", params.config_paths)
    projects = [
        layer
        for directory in _trusted(cwd, _load(home / "config.toml").get("projects"))
        if directory / ".codex" != home
        for layer in _layers("project", directory / ".codex/config.toml", params.config_paths)
    ]
    return wire.Config(
        wire.to_uri(str(Path.home())),
        wire.to_uri(str(home)),
        socket.gethostname(),
        wire.Layers([*system, *user, *projects], len(system)),
        wire.Layers(
            required := _layers("system", SYSTEM / "requirements.toml", params.requirements_paths), len(required)
        ),
    )


def _trusted(cwd: Path, projects: object) -> Iterator[Path]:
    """From the project's root down to `cwd`, the directories that the user trusts."""
    upward = [cwd, *cwd.parents]
    root = next((directory for directory in upward if (directory / ".git").exists()), cwd)
    for directory in upward[upward.index(root) :: -1]:
        entry = (projects.get(str(directory)) or projects.get(str(root))) if isinstance(projects, dict) else None
        if isinstance(entry, dict) and entry.get("trust_level") == "trusted":
            yield directory


def _layers(kind: str, file: Path, paths: list[list[str]]) -> list[wire.Layer]:
    if not (table := _select(_load(file), paths)):
        return []
    text = "".join(f"{_toml(key)} = {_toml(value)}\n" for key, value in table.items())
    return [wire.Layer(f"{kind} ({file})", wire.to_uri(str(file.parent)), text)]


def _load(file: Path) -> Table:
    try:
        return tomllib.loads(file.read_text("utf-8-sig")) if file.is_file() else {}
    except ValueError as error:
        raise HostlerError(f"{file} is not valid TOML: {error}. Correct it on the server's machine.") from None


def _select(table: Table, paths: list[list[str]]) -> Table:
    selected = {}
    for key, value in table.items():
        below = [path[1:] for path in paths if path[0] == key]
        if [] in below or (below and not isinstance(value, dict)):
            selected[key] = value
        elif below and (part := _select(value, below)):
            selected[key] = part
    return selected


def _toml(value: object) -> str:
    match value:
        case dict():
            return "{" + ", ".join(f"{_toml(key)} = {_toml(item)}" for key, item in value.items()) + "}"
        case list():
            return "[" + ", ".join(map(_toml, value)) + "]"
        case str() | bool():
            return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
        case _:  # numbers and times print as TOML writes them
            return str(value)
