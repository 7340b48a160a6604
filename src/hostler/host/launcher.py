"""From a conversation's settings to a command, an environment and a sandbox policy."""

import hashlib
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

from hostler.agents.base import Env, Invocation, Launch, Login
from hostler.agents.catalog import Catalog, Profile, Program, expand_user
from hostler.agents.environment import agent_environment, base_environment, configured_variables
from hostler.config import load_config
from hostler.execution import Access, Executor, LocalExecutor, Policy
from hostler.execution.defaults import default_policy
from hostler.home import Home
from hostler.model.errors import SpawnFailed
from hostler.process import Command
from hostler.store import Record

TEMPORARY_CACHE = Path("/tmp/cache")


class Recipe(Struct, frozen=True):
    """All that it takes to start one agent process, but for what its driver adds."""

    profile: Profile
    program: Program
    login: Login
    launch: Launch
    executor: Executor
    policy: Policy | None
    idle_seconds: float

    def complete(self, invocation: Invocation) -> tuple[Command, Policy | None]:
        argv, env = (*self.program.argv, *invocation.args), {**self.launch.env, **invocation.env}
        policy = self.policy and Policy({**self.policy.paths, **invocation.paths})
        return Command(argv, self.launch.cwd, env, stdin=True), policy


class Launcher(Struct, frozen=True):
    home: Home
    markers: Path | None  # where trees are recorded, for the sweep after a crash

    def prepare(self, record: Record, caller: Env | None) -> Recipe:
        """Raises, with the next step, for whatever is known to keep the agent from starting."""
        caller = base_environment(os.environ if caller is None else caller)
        home, settings = self.home, record.settings
        catalog = Catalog(home, load_config(home))
        profile = catalog.choose(settings.agent, caller)
        program = catalog.locate(profile, caller | configured_variables(profile, caller))
        everyone = [catalog.profile(name) for name in catalog.names(plugins=False)]
        enclosing = [glob for each in (profile, *everyone) for glob in each.agent.enclosing]
        env, login = agent_environment(profile, caller, settings, enclosing)
        env = {**env, "PATH": program.path}
        executor = LocalExecutor(self.markers, catalog.bubblewrap_copies(caller))
        cache = policy = None
        if settings.sandbox != "off":
            executor.check_sandbox()
            cache = self._cache(record) if settings.persistent else TEMPORARY_CACHE
            own = _state(profile, {**caller, **env})
            others = [path for each in everyone for path in _state(each, caller) if path not in own]
            policy = default_policy(
                Path(record.root),
                writable=settings.sandbox == "workspace",
                env={**caller, "PATH": program.path},
                hidden=[Path(home.path), Path(home.config_directory), *others],
                programs=[Path(word) for word in program.argv if os.path.isabs(word) and os.path.isfile(word)],
                extra={
                    **dict.fromkeys(login.paths, Access.READ),
                    **dict.fromkeys(_configured_state(profile, caller), Access.WRITE),
                    cache: Access.WRITE if settings.persistent else Access.PRIVATE,
                },
            )
            env |= {"TMPDIR": "/tmp", "XDG_CACHE_HOME": str(cache), "npm_config_cache": str(cache / "npm")}
        session = record.session if settings.persistent else None
        launch = Launch(cwd=Path(record.root), env=env, settings=settings, session=session, cache=cache)
        return Recipe(profile, program, login, launch, executor, policy, catalog.config.idle_seconds)

    def _cache(self, record: Record) -> Path:
        """Conversations that can already change each other's files share one, and no others do."""
        owner = "\0".join((record.root, record.settings.agent or "", record.settings.sandbox))
        return Path(self.home.caches, hashlib.sha256(os.fsencode(owner)).hexdigest()[:16])

    def remove_cache(self, record: Record, unless_used_by: Iterable[Record]) -> None:
        cache = self._cache(record)
        if all(other.root != record.root or self._cache(other) != cache for other in unless_used_by):
            shutil.rmtree(cache, ignore_errors=True)


def make_cache(launch: Launch) -> None:
    if launch.cache and launch.cache != TEMPORARY_CACHE:
        try:
            launch.cache.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise SpawnFailed(f"Cannot make {launch.cache}: {error.strerror}.") from error


def _state(profile: Profile, caller: Env) -> list[Path]:
    return [
        *profile.agent.state({**caller, **configured_variables(profile, caller)}),
        *_configured_state(profile, caller),
    ]


def _configured_state(profile: Profile, caller: Env) -> list[Path]:
    return [Path(expand_user(path, caller)) for path in profile.config.state]
