"""Where Claude Code keeps things, and which of them it shares with the user's terminal when in the sandbox."""

import re
import struct
from codecs import BOM_UTF8
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from hostler.agents.base import Env, Launch
from hostler.agents.state import private_state
from hostler.execution.policy import Access
from hostler.model.errors import HostlerError
from hostler.model.nesting import decode_json
from hostler.rpc.lines import MAX_LINE

T = TypeVar("T")

# Claude Code saves a refreshed login by rename, and writes in place where that fails, as it does on a mount.
CREDENTIALS = ".credentials.json"

_SCRATCH = (
    *("projects", "sessions", "session-env", "shell-snapshots", "tasks", "todos", "plans", "teams", "jobs", "daemon*"),
    *("file-history", "history.jsonl", "backups", "rm-guard", "debug", "telemetry", "statsig", "ide", "*cache"),
    *("*.lock", "*.lock.*", "*.tmp.*"),
)
_SETTINGS = (
    *("settings.json", "settings.local.json", "remote-settings.json", ".claude.json", "keybindings.json", "CLAUDE.md"),
    *("hooks", "plugins", "skills", "commands", "agents", "rules", "output-styles", "workflows", "local"),
)
_LONGEST_NAME = 200
_MANAGED_SETTINGS = Path("/etc/claude-code/managed-settings.json")


class UserSettings(msgspec.Struct, rename="camel", omit_defaults=True):
    """Those that choose the model, its provider and the credential. A bare conversation gets no others."""

    env: dict[str, Any] = {}
    api_key_helper: str | None = None
    model: str | None = None
    model_overrides: Any = None
    aws_auth_refresh: Any = None
    aws_credential_export: Any = None
    gcp_auth_refresh: Any = None


def state_directory(env: Env) -> Path:
    return Path(env.get("CLAUDE_CONFIG_DIR") or f"{env['HOME']}/.claude").absolute()


def account_file(env: Env) -> Path:
    """It holds the account, the user's MCP servers, and the folders that they trust."""
    return Path(env.get("CLAUDE_CONFIG_DIR") or env["HOME"], ".claude.json").absolute()


def todo_directory(env: Env, session: str) -> Path:
    return state_directory(env) / "tasks" / session


def project_directory(env: Env, cwd: Path) -> Path:
    """Where the transcripts of `cwd` are. Claude Code names it after the path's UTF-16 code units."""
    units = [unit for (unit,) in struct.iter_unpack("<H", str(cwd).encode("utf-16-le", "replace"))]
    name = re.sub("[^A-Za-z0-9]", "-", "".join(map(chr, units)))
    if len(name) > _LONGEST_NAME:
        name = f"{name[:_LONGEST_NAME]}-{_digest(units)}"
    return state_directory(env) / "projects" / name


def memory_directory(env: Env, cwd: Path) -> Path:
    repository = next((place for place in (cwd, *cwd.parents) if (place / ".git").exists()), cwd)
    return project_directory(env, repository) / "memory"


def sandbox_paths(launch: Launch, session: str) -> dict[Path, Access]:
    """The host starts a new process once one of these paths appears or is replaced."""
    env, cwd = launch.env, launch.cwd
    paths = private_state(state_directory(env), shared=(), scratch=_SCRATCH, settings=_SETTINGS)
    paths[state_directory(env) / CREDENTIALS] = Access.WRITE  # even if missing, so that a later login counts
    memory = memory_directory(env, cwd)
    if launch.settings.persistent and not launch.sessionless:
        for kept in project_directory(env, cwd), todo_directory(env, session):
            kept.mkdir(mode=0o700, parents=True, exist_ok=True)
            paths[kept] = Access.WRITE
        with suppress(FileExistsError):  # as a mount point, it cannot be swapped for a link
            memory.mkdir(mode=0o700, parents=True)
    if not memory.is_symlink():  # an agent may have chosen its target
        paths[memory] = Access.WRITE if launch.settings.sandbox == "workspace" else Access.READ
    return paths


def default_model(launch: Launch) -> str:
    """The model that a new session would get. Left to itself, a resumed one keeps the model that it used last."""
    own = ("settings.local.json", "settings.json") if launch.settings.trust else ()
    files = (
        _MANAGED_SETTINGS,
        *(launch.cwd / ".claude" / name for name in own),
        state_directory(launch.env) / "settings.json",
    )
    found = [settings for file in files if (settings := read_json(file, UserSettings))]
    variables = (env.get("ANTHROPIC_MODEL") for env in (*(each.env for each in found), launch.env))
    return str(next(filter(None, (*variables, *(each.model for each in found))), "default"))


def read_json(path: Path, shape: type[T]) -> T | None:
    """`None` for a file that is missing or damaged. Claude Code, too, goes on without it."""
    try:
        if not path.is_file() or path.stat().st_size > MAX_LINE:  # a command in the sandbox can write some of them
            return None
        return decode_json(path.read_bytes().removeprefix(BOM_UTF8), shape)
    except (OSError, ValueError, HostlerError):
        return None


def _digest(units: list[int]) -> str:
    """Java's string hash, without its sign, in base 36."""
    number = 0
    for unit in units:
        number = (number * 31 + unit) % 2**32
    number, digits = min(number, 2**32 - number), ""
    while number:
        number, digit = divmod(number, 36)
        digits = "0123456789abcdefghijklmnopqrstuvwxyz"[digit] + digits
    return digits
