"""From the user's rules, in `config.toml` and in a conversation's settings, to a sandbox's policy."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from hostler.agents import acp
from hostler.agents.base import Env
from hostler.agents.catalog import Catalog, Profile, expand_user, workspace_settings
from hostler.agents.environment import agent_environment, configured_variables
from hostler.config import AgentConfig, load_config
from hostler.execution import Access, LocalExecutor, Policy, limits, repository
from hostler.execution.defaults import cache_variables, default_policy
from hostler.execution.layout import follow, inherited, inside
from hostler.home import PACKAGE, Home
from hostler.model.errors import BadConfig, Misuse
from hostler.model.hosts import hosts_of
from hostler.model.sandbox import PATH_LISTS, SandboxRules, size_in_bytes
from hostler.model.settings import Settings

TEMPORARY_CACHE = Path("/tmp/cache")
ACCESS = {"writable": Access.WRITE, "readable": Access.READ, "hidden": Access.HIDDEN}


class ConfiguredPolicy(Policy, frozen=True, kw_only=True):
    """It also stops holding when `[sandbox]` is edited, or the home has more to hide."""

    home: Home
    hidden: frozenset[Path]  # by the user
    covered: frozenset[str]  # those in a writable place, where not even a guard may show what lies below

    def extended(self, paths: Mapping[Path, Access]) -> "ConfiguredPolicy":
        """With more rules, but none that would undo what the user hides."""
        kept = {
            p: a
            for p, a in paths.items()
            if p not in self.hidden and not (self.covered and inside(str(p), self.covered))
        }
        return replace(self, paths={**self.paths, **kept})

    def fingerprint(self) -> Hashable:
        try:
            return super().fingerprint(), load_config(self.home).sandbox, tuple(self.home.hidden())
        except BadConfig:  # the edit may have been meant to tighten it, and the next start says what is wrong
            return None


class Sandbox(Struct, frozen=True):
    """The sandbox that `settings` and `config.toml` ask for in a workspace."""

    catalog: Catalog
    workspace: Path
    settings: Settings
    caller: Env

    def executor(self, markers: Path | None) -> LocalExecutor:
        callers = shutil.which("bwrap", path=self.caller["PATH"])  # a daemon has the PATH of whoever started it
        return LocalExecutor(markers, [Path(callers)] if callers else self.catalog.bubblewrap_copies(self.caller))

    def check(self) -> None:
        """Raise what `policy` would. A project's checkout with no rules, the usual case, is spared making one."""
        has_rules = {self.settings.sandbox_rules, self.catalog.config.sandbox} != {SandboxRules()}
        holds_home = Path(self.caller["HOME"]).resolve().is_relative_to(self.workspace)
        if has_rules or holds_home or not (self.workspace / ".git").exists():
            self.policy()
        else:
            self._check_home_is_safe({})

    def check_off(self) -> None:
        """Nothing would enforce the rules. The paths of `config.toml` only shape a sandbox where there is one."""
        if self.settings.sandbox_rules != SandboxRules():
            raise Misuse("Paths, hosts and limits need a sandbox. Leave them out, or leave out `--sandbox off`.")
        configured = self.catalog.config.sandbox
        if configured.has_limits or configured.allowed_hosts is not None:
            raise Misuse(
                f"[sandbox] in {self.catalog.home.config} sets hosts or limits, which need a sandbox. "
                "Take them out, or leave out `--sandbox off`."
            )

    def check_paths(self) -> None:
        """Catch a mistyped path at the beginning. One that goes missing later has nothing to show or hide."""
        named = self._named()
        writable = self._writable(named)
        for path in named:
            route = follow(path)
            if not os.path.exists(path):
                raise Misuse(f"{self._rule_for(path)} does not exist. Correct the path, or make it first.")
            if any(inside(link, writable) for link in route.links):
                raise Misuse(f"{self._rule_for(path)} follows a link that the agent can change. Name {route.real}.")
            if route.real in map(os.path.realpath, ("/tmp", "/var/tmp")):
                raise Misuse(f"{self._rule_for(path)} is private in every sandbox. Name something in it instead.")
            if Path(route.real).parts[1:2] in (("dev",), ("proc",), ("sys",)):
                raise Misuse(f"{self._rule_for(path)} is one of the kernel's own, which take no rule. Leave it out.")
            if named[path] is Access.HIDDEN and self._is_tracked(route.real):
                raise Misuse(
                    f"{self._rule_for(path)} is in git, where the agent could still read it and would commit it as "
                    "emptied. Take it out with `git rm --cached`, or leave the rule out."
                )
        if self.settings.sandbox == "workspace" and str(self.workspace) in self.settings.sandbox_rules.readable:
            raise Misuse("The workspace is writable whatever `--read` says. Pass `--sandbox read-only` instead.")

    def policy(
        self,
        *,
        own: Sequence[Path] = (),
        programs: Iterable[Path] = (),
        extra: Mapping[Path, Access] = {},
        hosts: Callable[[], Iterable[str]] = tuple,
    ) -> ConfiguredPolicy:
        """`own` is the agent's state, and `hosts` gives those that it needs if the network is closed."""
        home, named = self.catalog.home, self._named()
        agents = map(self.catalog.profile, self.catalog.config.agent_names())
        hidden = [path for path in named if named[path] is Access.HIDDEN]
        default = default_policy(
            self.workspace,
            writable=self.settings.sandbox == "workspace",
            env=self.caller,
            settings=workspace_settings(),
            hidden=[
                *map(Path, (*home.hidden(), *filter(os.path.islink, [home.config]))),
                *(path for agent in agents for path in state_of(agent, self.caller) if path not in own),
                *hidden,
            ],
            programs=programs,
            extra={**self._own_code(named), **extra, **dict(self._guarded_grants(named))},
        )
        self._check_home_is_safe(named)
        ours, configured = self.settings.sandbox_rules, self.catalog.config.sandbox
        writable = self._writable(named)
        memory = ours.max_memory or configured.max_memory
        policy = ConfiguredPolicy(
            paths={},
            hosts=self._hosts(hosts),
            max_memory=size_in_bytes(memory) if memory else None,
            max_processes=ours.max_processes or configured.max_processes,
            home=home,
            hidden=frozenset(hidden),
            covered=frozenset(real for path in hidden if inside(real := follow(path).real, writable)),
        ).extended({path: access for path, access in default.paths.items() if path not in named})
        limits.check(policy)
        return replace(policy, paths={**policy.paths, **named})

    def for_command(self, program: str, cache: Path | None = None) -> tuple[Env, Policy | None]:
        """The environment and policy of a program that is no agent, and so gets no agent's login or state."""
        no_login = Profile(program, acp.agent(program, program, ()), AgentConfig())
        env, _ = agent_environment(no_login, self.caller, self.settings, enclosing_variables(self.catalog))
        if self.settings.sandbox == "off":
            self.check_off()
            return env, None
        found = shutil.which(program, path=self.caller["PATH"]) or ""
        programs = [Path(found)] if os.path.isabs(found) else []
        policy = self.policy(
            programs=programs, extra={cache: Access.WRITE} if cache else {TEMPORARY_CACHE: Access.PRIVATE}
        )
        return {**env, **self.variables(cache or TEMPORARY_CACHE, env)}, policy

    def variables(self, cache: Path, env: Env) -> dict[str, str]:
        """What leads programs to the sandbox's own places. A cache that the user has made writable stays in use."""
        granted = [str(path) for path, access in self._named().items() if access is Access.WRITE]
        moved = cache_variables(cache, env, self.workspace).items()
        return {"TMPDIR": "/tmp"} | {k: v for k, v in moved if not inside(f"{env.get(k, '')}/.", granted)}

    def _named(self) -> dict[Path, Access]:
        named: dict[Path, Access] = {}
        for rules in self.catalog.config.sandbox, self.settings.sandbox_rules:
            for name in PATH_LISTS:
                for text in getattr(rules, name):
                    path = Path(expand_user(f"{text}/", self.caller))
                    if not path.is_absolute():
                        raise Misuse(f"The sandbox's path {text} is relative. Give it in full.")
                    if name == "readable" and path == self.workspace:
                        continue  # it is readable already, and may be more
                    named.pop(path, None)  # to the end, where it also wins over other names of the same place
                    named[path] = ACCESS[name]
        return named

    def _writable(self, named: Mapping[Path, Access]) -> set[str]:
        return {str(self.workspace), *(follow(path).real for path in named if named[path] is Access.WRITE)}

    def _own_code(self, named: Mapping[Path, Access]) -> dict[Path, Access]:
        """hostler runs outside the sandbox, and may be installed in the workspace's virtual environment."""
        writable = self._writable(named)
        prefix, package = os.path.realpath(sys.prefix), os.path.realpath(PACKAGE)
        places = [prefix] if inside(package, [prefix]) else [prefix, package]
        return {Path(place): Access.READ for place in places if place not in writable and inside(place, writable)}

    def _is_tracked(self, path: str) -> bool:
        if self.settings.sandbox != "workspace" or not inside(path, [str(self.workspace)]) or not shutil.which("git"):
            return False
        # With no file monitor, `ls-files` runs nothing that the repository names.
        argv = ["git", "-c", "core.fsmonitor=false", "--literal-pathspecs", "ls-files", "--", path]
        return bool(subprocess.run(argv, cwd=self.workspace, stdin=subprocess.DEVNULL, capture_output=True).stdout)

    def _rule_for(self, path: Path) -> str:
        is_ours = any(path in map(Path, getattr(self.settings.sandbox_rules, name)) for name in PATH_LISTS)
        return f"The sandbox's path {path}" if is_ours else f"{path}, under [sandbox] in {self.catalog.home.config},"

    def _hosts(self, needed: Callable[[], Iterable[str]]) -> tuple[str, ...] | None:
        """An empty list in the settings also takes back the hosts of `config.toml`."""
        ours, configured = self.settings.sandbox_rules.allowed_hosts, self.catalog.config.sandbox.allowed_hosts
        if ours is None and configured is None:
            return None
        listed = () if ours == () else (*(configured or ()), *(ours or ()))
        servers = hosts_of(*(server.url for server in self.settings.mcp_servers.values()))
        return tuple(dict.fromkeys((*listed, *needed(), *servers)))

    def _guarded_grants(self, named: Mapping[Path, Access]) -> Iterator[tuple[Path, Access]]:
        """A repository that is made writable has the guards of a workspace."""
        for path in (path.resolve() for path in named if named[path] is Access.WRITE):
            if path == self.workspace or (path / ".git").exists():
                rules = default_policy(path, writable=True, env=self.caller, settings=workspace_settings()).paths
                yield from ((p, a) for p, a in rules.items() if a is Access.READ and inside(str(p), [str(path)]))
            elif (path / "HEAD").is_file() and (path / "objects").is_dir():
                parts = repository.guarded_parts(path, path, path, self.caller)
                yield from ((part, Access.READ) for part in parts if inside(follow(part).real, [str(path)]))

    def _check_home_is_safe(self, named: Mapping[Path, Access]) -> None:
        """Whoever can write `config.toml` or reach the daemon's socket can take the sandbox away."""
        home = self.catalog.home
        homes = {os.path.realpath(home.path), os.path.realpath(home.config_directory)}
        config = follow(home.config)
        for path, access in named.items():
            real = follow(path).real
            if access is not Access.HIDDEN and (real in homes or real == config.real or inside(real, homes)):
                raise Misuse(f"{self._rule_for(path)} would expose hostler's own files. Leave it out.")
            if access is Access.WRITE:
                for place in (*homes, config.real, *config.links, os.path.realpath(self.caller["HOME"])):
                    if place == real or inside(place, [real]):
                        raise Misuse(
                            f"{self._rule_for(path)} would let the agent change {place}, and with it its own sandbox. "
                            "Name only the directories in it that the work needs."
                        )
        if self.settings.sandbox == "workspace":
            places = {str(self.workspace): Access.WRITE, **dict.fromkeys(filter(os.path.isdir, homes), Access.HIDDEN)}
            if any(inherited(place, places) is Access.WRITE for place in (config.real, *config.links)):
                raise BadConfig(
                    f"{home.config} leads into the workspace, where the agent could rewrite its own sandbox. "
                    "Keep the file elsewhere, or pass `--sandbox read-only`."
                )


def enclosing_variables(catalog: Catalog) -> list[str]:
    """What any agent sets for its commands, of which hostler may be one."""
    known = map(catalog.profile, catalog.config.agent_names())
    return [glob for each in known for glob in each.agent.enclosing]


def state_of(profile: Profile, caller: Env) -> list[Path]:
    env = {**caller, **configured_variables(profile, caller)}
    return [*profile.agent.state(env), *configured_state(profile, caller)]


def configured_state(profile: Profile, caller: Env) -> list[Path]:
    return [Path(expand_user(path, caller)) for path in profile.config.state]
