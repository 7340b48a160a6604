"""From a conversation's settings to a command, an environment and a sandbox policy."""

import hashlib
import os
import shlex
import shutil
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct, field
from msgspec.structs import replace

from hostler.agents.base import Env, ForkPoint, Invocation, Launch, Login
from hostler.agents.catalog import Catalog, Profile, Program
from hostler.agents.environment import agent_environment, base_environment, configured_variables, looks_secret, umask_in
from hostler.config import load_config
from hostler.execution import Access, LocalExecutor, Policy
from hostler.home import Home
from hostler.host import tools
from hostler.host.sandbox import (
    TEMPORARY_CACHE,
    ConfiguredPolicy,
    Sandbox,
    configured_state,
    enclosing_variables,
    state_of,
)
from hostler.host.starts import Starts
from hostler.model.catalog import AgentFacts, Feature
from hostler.model.errors import Misuse, SpawnFailed, Unsupported
from hostler.model.settings import TOOL_SERVER, ToolSpec
from hostler.process import Command
from hostler.store import Record


class Recipe(Struct, frozen=True):
    """All that it takes to start one agent process, but for what its driver adds."""

    profile: Profile
    program: Program
    login: Login
    launch: Launch
    executor: LocalExecutor
    policy: ConfiguredPolicy | None
    idle_seconds: float
    umask: int

    def complete(self, invocation: Invocation) -> tuple[Command, Policy | None]:
        program, *words = self.program.argv
        argv = (self.profile.agent.unwrapped(program), *words, *invocation.args)
        env = {**self.launch.env, **invocation.env}
        policy = self.policy and self.policy.extended(invocation.paths)
        return Command(argv, self.launch.cwd, env, stdin=True, umask=self.umask), policy


class Launcher(Struct, frozen=True):
    home: Home
    markers: Path | None  # where trees are recorded, for the sweep after a crash
    exchanges: Path
    caches: Path | None = None  # in place of the home's
    stored: bool = False  # whether its host's conversations outlive it, and so their files must
    starts: Starts = field(default_factory=Starts)

    def catalog(self) -> Catalog:
        return Catalog(self.home, load_config(self.home))

    def facts(self, record: Record) -> AgentFacts:
        if record.on:
            return record.agents_there[record.agent]
        return _facts_of(self.catalog().profile(record.agent), record.login)

    def require(self, record: Record, feature: Feature) -> None:
        _require(self.facts(record), feature)

    def check_features(self, record: Record) -> None:
        _check_features(self.facts(record), record)

    def check_paths(self, record: Record, caller: Env | None) -> None:
        if record.settings.sandbox != "off" and not record.on:
            caller = base_environment(caller)
            Sandbox(self.catalog(), Path(record.root), record.settings, caller).check_paths()

    def settle(self, record: Record, caller: Env | None) -> None:
        """Settle which agent `record` has. Raises, with the next step, for whatever would keep it from starting."""
        if record.on:  # that machine has checked the rest
            facts = self.facts(record)
            record.message_prefix, record.login = facts.message_prefix, facts.login
            return
        *_, sandbox, _ = self._choose(record, caller)
        if record.settings.sandbox != "off":
            sandbox.check()

    def _choose(
        self, record: Record, caller: Env | None
    ) -> tuple[Profile, Program, Env, Login, Sandbox, LocalExecutor]:
        catalog, caller = self.catalog(), base_environment(caller)
        if not os.path.isdir(record.root):
            raise Misuse(f"The workspace {record.root} is gone. Put it back, or start a new conversation.")
        profile = catalog.choose(record.settings.agent, caller)
        settings = record.settings = replace(record.settings, agent=profile.name)
        _check_features(_facts_of(profile, None), record)
        if settings.bare and (field := profile.agent.cannot_honour(settings.bare)):
            raise Unsupported(f"`{field}`: {profile.agent.title} cannot honour it. Leave it out, or use another agent.")
        program = catalog.locate(profile, {**caller, **configured_variables(profile, caller)})
        env, login = agent_environment(profile, caller, settings, enclosing_variables(catalog))
        sandbox = Sandbox(catalog, Path(record.root), settings, {**caller, "PATH": program.path})
        executor = sandbox.executor(self.markers)
        if settings.sandbox == "off":
            sandbox.check_off()
        else:
            executor.check_sandbox()
        record.message_prefix, record.login = profile.agent.message_prefix, login.kind
        return profile, program, {**env, "PATH": program.path}, login, sandbox, executor

    def bind(
        self, record: Record, caller: Env | None, *, sessionless: bool = False, offered: tuple[ToolSpec, ...] = ()
    ) -> Recipe:
        """Like `settle`, for an agent that is to start now. `offered` are all its tools, if the host adds some."""
        profile, program, env, login, sandbox, executor = self._choose(record, caller)
        catalog, settings, caller = sandbox.catalog, sandbox.settings, sandbox.caller
        cache = policy = None
        if settings.sandbox != "off":
            cache = self.cache(record) if settings.persistent else TEMPORARY_CACHE
            words = (*program.argv, *(word for server in settings.mcp_servers.values() for word in server.command))
            policy = sandbox.policy(
                own=state_of(profile, {**caller, **env}),
                programs=[Path(word) for word in words if os.path.isabs(word) and os.path.isfile(word)],
                extra={
                    **dict.fromkeys((*login.paths, self.exchange(record), tools.BRIDGE), Access.READ),
                    **dict.fromkeys(configured_state(profile, caller), Access.WRITE),
                    cache: Access.WRITE if settings.persistent else Access.PRIVATE,
                },
                hosts=lambda: profile.agent.hosts(env, settings.model),
            )
            env = {**env, **sandbox.variables(cache, env)}
        if offered := offered or settings.tools:
            bridge = tools.bridge_to(self.exchange(record), record)
            settings = replace(settings, tools=offered, mcp_servers={**settings.mcp_servers, TOOL_SERVER: bridge})
        session = record.session if settings.persistent else None
        launch = Launch(
            cwd=Path(record.root),
            env=env,
            settings=settings,
            session=session,
            cache=cache,
            fork=_fork(profile, record),
            sessionless=sessionless,
        )
        umask = umask_in(caller)
        return Recipe(profile, program, login, launch, executor, policy, catalog.config.idle_seconds, umask)

    def terminal_command(self, record: Record) -> str | None:
        """How a shell continues the conversation in the agent's own terminal."""
        if record.on:
            return None
        profile = self.catalog().profile(record.agent)
        args = record.session and record.settings.persistent and profile.agent.terminal_args(record.session)
        if not args:
            return None
        configured = configured_variables(profile, {"HOME": os.path.expanduser("~")})
        words = [f"{name}={shlex.quote(value)}" for name, value in configured.items() if not looks_secret(name, value)]
        name, *first = profile.command(os.environ)
        if not shutil.which(name):  # a copy that hostler installed is not on PATH
            name = shutil.which(name, path=os.path.join(self.home.agents, "node_modules", ".bin")) or name
        return " ".join(["cd", shlex.quote(record.root), "&&", *words, shlex.join([name, *first, *args])])

    def exchange(self, record: Record) -> Path:
        """Attached files and the sockets of Python tools. Forks share it, since their histories name those files."""
        return self.exchanges / (record.ancestor or record.id)

    def cache(self, record: Record) -> Path:
        """Conversations that can already change each other's files share one, and no others do."""
        owner = "\0".join((record.root, record.agent, record.settings.sandbox))
        return Path(self.caches or self.home.caches, hashlib.sha256(os.fsencode(owner)).hexdigest()[:16])

    def remove_files(self, record: Record, others: Iterable[Record]) -> None:
        """Those that none of `others` shares."""
        neighbours = [other for other in others if other.project == record.project and not other.on]
        for place_of in self.exchange, self.cache:
            if place_of(record) not in map(place_of, neighbours):
                shutil.rmtree(place_of(record), ignore_errors=True)


def _facts_of(profile: Profile, login: str | None) -> AgentFacts:
    agent = profile.agent
    return AgentFacts(profile.name, agent.title, agent.features, agent.message_prefix, login)


def _require(agent: AgentFacts, feature: Feature) -> None:
    if feature not in agent.features:
        raise Unsupported(
            f"{agent.title} lacks the feature `{feature}`. `hostler agents {agent.name}` lists its features."
        )


def make_directory(path: Path) -> None:
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        path.mkdir(exist_ok=True)
    except OSError as error:
        raise SpawnFailed(f"Cannot make {path}: {error.strerror}. Check its parent's owner and free space.") from error


def _check_features(agent: AgentFacts, record: Record) -> None:
    settings = record.settings
    limits = (settings.limits, settings.turn_limits)
    wanted: dict[Feature, object] = {
        "bare": settings.bare,
        "instructions": settings.instructions,
        "mcp": settings.mcp_servers or settings.tools or settings.director,
        "tokens": any(each.tokens for each in limits),
        "cost": any(each.cost_usd for each in limits),
    }
    for feature, used in wanted.items():
        if used:
            _require(agent, feature)


def _fork(profile: Profile, record: Record) -> ForkPoint | None:
    start = record.position
    if start and not record.session and start.agent == profile.name and "fork" in profile.agent.features:
        return ForkPoint(start.session, start.anchor)
    return None
