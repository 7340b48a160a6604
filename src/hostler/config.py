"""`config.toml`. It is read whenever it is needed, so an edit takes effect without a restart."""

from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from hostler.home import Home
from hostler.model.errors import BadConfig
from hostler.model.notifications import NotifyConfig
from hostler.model.sandbox import SandboxRules
from hostler.model.services import SidecarConfig

BUILT_IN = ("claude", "codex", "opencode")
ENTRY_POINTS = "hostler.agents"


class AgentConfig(Struct, frozen=True, forbid_unknown_fields=True):
    command: Annotated[tuple[str, ...], Meta(min_length=1)] | None = None
    protocol: str | None = None
    env: dict[str, str] = {}
    pass_env: tuple[str, ...] = ()
    state: tuple[str, ...] = ()


class Config(Struct, frozen=True, forbid_unknown_fields=True):
    default_agent: str | None = None
    idle_seconds: Annotated[float, Meta(ge=0)] = 600
    agents: dict[str, AgentConfig] = {}
    sandbox: SandboxRules = SandboxRules()
    sidecars: dict[str, SidecarConfig] = {}
    notify: NotifyConfig = NotifyConfig()

    def agent_names(self, *, plugins: bool = True) -> list[str]:
        return list(dict.fromkeys((*BUILT_IN, *self.agents, *(plugged_in() if plugins else ()))))


def plugged_in() -> dict[str, str]:
    """Each entry point names a module that has an `AGENT`."""
    from importlib.metadata import entry_points  # slow to import, and the built-in agents do without it

    return {point.name.lower(): point.module for point in entry_points(group=ENTRY_POINTS)}


def load_config(home: Home) -> Config:
    path = Path(home.config)
    if not path.exists():
        return Config()
    try:
        return msgspec.convert(_lower_keys(msgspec.toml.decode(path.read_text("utf-8-sig"))), Config)
    except (OSError, UnicodeError, msgspec.DecodeError) as error:
        keys = f"{', '.join(Config.__struct_fields__)}; under [agents.NAME], {', '.join(AgentConfig.__struct_fields__)}"
        raise BadConfig(
            f"Cannot read {path}: {error}. Correct it; it is TOML in UTF-8, with the keys {keys}."
        ) from None


def _lower_keys(table: Any) -> Any:
    """Letter case means nothing in a key, except in the name of an environment variable."""
    if not isinstance(table, dict):
        return table
    lowered = {key.lower(): value for key, value in table.items()}
    if len(lowered) < len(table):
        raise msgspec.DecodeError(f"two of the keys {', '.join(table)} differ only in letter case")
    return {key: value if key == "env" else _lower_keys(value) for key, value in lowered.items()}
