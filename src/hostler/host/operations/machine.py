"""What this machine offers to a new conversation: its agents and its directories."""

import asyncio
import os
from contextlib import suppress
from itertools import islice

from hostler import protocol as ops
from hostler.agents.base import Env
from hostler.agents.catalog import Catalog
from hostler.agents.environment import base_environment
from hostler.host.core import Core
from hostler.host.inventory import look_for
from hostler.model.errors import AgentNotFound, BadConfig
from hostler.model.views import AgentInfo

MAX_DIRECTORIES = 100
MAX_ENTRIES_READ = 100_000


async def list_agents(core: Core, op: ops.ListAgents) -> list[AgentInfo]:
    caller = base_environment(op.environment)
    return await asyncio.to_thread(_agents, core.launcher.catalog(), caller)


async def list_directories(core: Core, op: ops.ListDirectories) -> list[str]:
    return await asyncio.to_thread(_directories, op.prefix)


def _agents(catalog: Catalog, caller: Env) -> list[AgentInfo]:
    default = None
    with suppress(AgentNotFound, BadConfig):
        default = catalog.choose(None, caller).name
    return [
        AgentInfo(
            name=profile.name,
            title=profile.agent.title,
            features=profile.agent.features,
            default=profile.name == default,
            installed=bool(found.argv),
            problem=found.problem,
        )
        for profile in map(catalog.profile, catalog.config.agent_names())
        for found in [look_for(catalog, profile, caller)]
    ]


def _directories(prefix: str) -> list[str]:
    """As a shell completes: a name with a leading dot only when asked for. What cannot be read has none."""
    found: list[str] = []
    with suppress(OSError, ValueError):  # the second is for a NUL
        parent, start = os.path.split(os.path.expanduser("~/" if prefix in ("", "~") else prefix))
        if os.path.isabs(parent):
            with os.scandir(parent) as entries:
                for entry in islice(entries, MAX_ENTRIES_READ):
                    wanted = entry.name.startswith(start) if start else not entry.name.startswith(".")
                    if wanted and _is_text(entry.path) and os.path.isdir(entry):
                        found.append(entry.path)
    return sorted(found, key=str.casefold)[:MAX_DIRECTORIES]


def _is_text(path: str) -> bool:
    return path.encode(errors="replace").decode() == path
