"""`config.toml`. It is read whenever it is needed, so an edit takes effect without a restart."""

import os
import re
import sys
import time
import unicodedata
from contextlib import suppress
from functools import lru_cache
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from hostler.home import PACKAGE, Home
from hostler.model.errors import BadConfig, Misuse
from hostler.model.gateway import GatewayConfig
from hostler.model.notifications import NotifyConfig
from hostler.model.sandbox import PATH_LISTS, SandboxRules
from hostler.model.services import SidecarConfig

_AGENTS = os.path.join(PACKAGE, "agents")
# Each folder there is an agent. That of `acp` serves only the agents of `config.toml`.
BUILT_IN = tuple(
    sorted({name for name in os.listdir(_AGENTS) if os.path.isfile(f"{_AGENTS}/{name}/__init__.py")} - {"acp"})
)
ENTRY_POINTS = "hostler.agents"
INSTALL_SECONDS = 60  # for so long after a directory has changed, an installer may still be writing in it
MAX_CHARACTERS = 2**20
MAX_KEY_PARTS = 100  # tomllib's time and memory grow with their square

_LONG_KEY = rf"""(?m)(?:^|[{{,])[ \t\[]*+(?:(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+\.[ \t]*+){{{MAX_KEY_PARTS}}}"""


class AgentConfig(Struct, frozen=True, forbid_unknown_fields=True):
    command: Annotated[tuple[str, ...], Meta(min_length=1)] | None = None
    protocol: str | None = None
    env: dict[str, str] = {}
    pass_env: tuple[str, ...] = ()
    state: tuple[str, ...] = ()


class Config(Struct, frozen=True, forbid_unknown_fields=True):
    default_agent: str | None = None
    idle_seconds: Annotated[float, Meta(ge=0)] = 600
    spares: Annotated[int, Meta(ge=0, le=64)] = 2
    worktree_setup: str = ""
    agents: dict[str, AgentConfig] = {}
    sandbox: SandboxRules = SandboxRules()
    sidecars: dict[str, SidecarConfig] = {}
    notify: NotifyConfig = NotifyConfig()
    gateway: GatewayConfig = GatewayConfig()

    def agent_names(self) -> list[str]:
        return list(dict.fromkeys((*BUILT_IN, *self.agents, *plugged_in())))


TABLES: dict[str, type[Struct]] = {
    "agents.NAME": AgentConfig,
    "sandbox": SandboxRules,
    "sidecars.NAME": SidecarConfig,
    "notify": NotifyConfig,
    "gateway": GatewayConfig,
}


def plugged_in() -> dict[str, str]:
    """Each entry point names a module that has an `AGENT`."""
    if not any(map(_may_hold_a_plug_in, sys.path)):  # every start asks, and this import alone takes 20 ms
        return {}
    from importlib.metadata import entry_points

    return {point.name.lower(): point.module for point in entry_points(group=ENTRY_POINTS)}


def _may_hold_a_plug_in(place: str) -> bool:
    try:
        changed = os.stat(place or ".").st_ctime
        look = _candidates if time.time() - changed > INSTALL_SECONDS else _candidates.__wrapped__
        return any(map(_names_a_plug_in, look(os.path.abspath(place), changed)))
    except OSError:
        return os.path.isfile(place)  # an archive


@lru_cache
def _candidates(place: str, changed: float) -> list[str]:
    """A `dist-info` stays as it is until its directory changes. An `egg-info` may be rewritten in place."""
    found = (os.path.join(place, name) for name in os.listdir(place) if name.lower().endswith("-info"))
    return [path for path in found if not path.endswith(".dist-info") or _names_a_plug_in(path)]


def _names_a_plug_in(metadata: str) -> bool:
    with suppress(OSError), open(f"{metadata}/entry_points.txt", "rb", buffering=0) as file:
        return ENTRY_POINTS.encode() in file.read()
    return False


def load_config(home: Home) -> Config:
    path = home.config
    if not os.path.exists(path):
        return Config()
    try:
        return _parse(read_toml(path))
    except Misuse as error:
        raise BadConfig(f"In {path}: {error}") from None
    except RecursionError:
        raise BadConfig(f"Cannot read {path}: it is nested too deeply. Correct it.") from None
    except (OSError, UnicodeError, msgspec.DecodeError) as error:
        table, shape = next(
            (each for each in TABLES.items() if f"`$.{each[0].split('.')[0]}" in str(error)), ("", Config)
        )
        keys = ", ".join(shape.__struct_fields__) + (f" under [{table}]" if table else "")
        raise BadConfig(
            f"Cannot read {path}: {error}. Correct it; it is TOML in UTF-8, with the keys {keys}."
        ) from None


def read_toml(path: str) -> str:
    """The text of a file of settings, if it is within the limits."""
    with open(path, encoding="utf-8-sig") as file:
        text = file.read(MAX_CHARACTERS + 1)
    if len(text) > MAX_CHARACTERS:
        raise msgspec.DecodeError(f"it has more than {MAX_CHARACTERS:,} characters")
    if re.search(_LONG_KEY, text):
        raise msgspec.DecodeError(f"a key has more than {MAX_KEY_PARTS} parts")
    return text


@lru_cache(maxsize=1)  # it is read before every turn
def _parse(text: str) -> Config:
    config = msgspec.convert(_lower_keys(_decode(text)), Config)
    for path in (path for name in PATH_LISTS for path in getattr(config.sandbox, name)):
        if not f"{path}/".startswith(("/", "~/")):
            raise Misuse(f"The path {path} under [sandbox] is relative. Begin it with / or ~/.")
    if sys.getfilesystemencoding() == "ascii":  # which has no bytes for other letters, so the file's own are meant
        paths = {name: [os.fsdecode(path.encode()) for path in getattr(config.sandbox, name)] for name in PATH_LISTS}
        return replace(config, sandbox=replace(config.sandbox, **paths))
    return config


def _decode(text: str) -> Any:
    """A character that was pasted from a web page may look just like the right one, so it is named."""
    try:
        return msgspec.toml.decode(text)
    except msgspec.DecodeError as error:
        if place := re.search(r"line (\d+), column (\d+)", str(error)):
            found = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1]
            if not found.isascii():
                raise msgspec.DecodeError(
                    f"{error}, where there is a {unicodedata.name(found, ascii(found))}"
                ) from None
        raise


def _lower_keys(table: Any) -> Any:
    """Letter case means nothing in a key, except in the name of an environment variable or a header."""
    if not isinstance(table, dict):
        return table
    lowered = {key.lower(): value for key, value in table.items()}
    if len(lowered) < len(table):
        raise msgspec.DecodeError(f"two of the keys {', '.join(table)} differ only in letter case")
    return {key: value if key in ("env", "headers") else _lower_keys(value) for key, value in lowered.items()}
