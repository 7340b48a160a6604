"""From the user's rules, in `config.toml` and in a conversation's settings, to a sandbox's policy."""

import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import asdict, replace

from hostler.agents.base import Env
from hostler.agents.catalog import Catalog, Profile, expand_user
from hostler.agents.environment import configured_variables
from hostler.config import load_config
from hostler.execution import Access, Policy
from hostler.execution.defaults import default_policy
from hostler.execution.layout import follow, inherited, inside
from hostler.home import Home
from hostler.model.errors import BadConfig, Misuse
from hostler.model.hosts import hosts_of
from hostler.model.sandbox import PATH_LISTS, SandboxRules, size_in_bytes
from hostler.model.settings import Settings

ACCESS = {"writable": Access.WRITE, "readable": Access.READ, "hidden": Access.HIDDEN}


class ConfiguredPolicy(Policy, frozen=True, kw_only=True):
    """It also stops holding when `[sandbox]` is edited."""

    home: Home

    def fingerprint(self) -> Hashable:
        return super().fingerprint(), load_config(self.home).sandbox


class Sandbox(Struct, frozen=True):
    """The sandbox that `settings` and `config.toml` ask for in a workspace."""

    catalog: Catalog
    workspace: Path
    settings: Settings
    caller: Env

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
        writable = {str(self.workspace), *(follow(path).real for path in named if named[path] is Access.WRITE)}
        for path in named:
            route = follow(path)
            if not os.path.exists(path):
                raise Misuse(f"{self._rule_for(path)} does not exist. Correct the path, or make it first.")
            if any(inside(link, writable) for link in route.links):
                raise Misuse(f"{self._rule_for(path)} follows a link that the agent can change. Name {route.real}.")
            if Path(route.real).parts[1:2] in (("dev",), ("proc",), ("sys",)):
                raise Misuse(f"{self._rule_for(path)} is one of the kernel's own, which take no rule. Leave it out.")

    def policy(
        self,
        *,
        own: Sequence[Path] = (),
        programs: Iterable[Path] = (),
        extra: Mapping[Path, Access] = {},
        hosts: Callable[[], Iterable[str]] = tuple,
    ) -> Policy:
        """`own` is the agent's state, and `hosts` gives those that it needs if the network is closed."""
        home, named = self.catalog.home, self._named()
        agents = map(self.catalog.profile, self.catalog.config.agent_names(plugins=False))
        hidden = [path for path in named if named[path] is Access.HIDDEN]
        default = default_policy(
            self.workspace,
            writable=self.settings.sandbox == "workspace",
            env=self.caller,
            hidden=[
                *map(Path, (home.path, home.config_directory, *filter(os.path.islink, [home.config]))),
                *(path for agent in agents for path in state_of(agent, self.caller) if path not in own),
                *hidden,
            ],
            programs=programs,
            extra={**extra, **dict(self._guarded_grants(named))},
        )
        self._check_home_is_safe(named)
        # A guard, such as the one on .git/config, must not show what lies in a hidden part of the workspace.
        covered = {real for path in hidden if inside(real := follow(path).real, [str(self.workspace)])}
        paths = {p: a for p, a in default.paths.items() if p not in named and not (covered and inside(str(p), covered))}
        ours, configured = self.settings.sandbox_rules, self.catalog.config.sandbox
        memory = ours.max_memory or configured.max_memory
        return replace(
            ConfiguredPolicy(**asdict(default), home=home),
            paths=paths | named,
            hosts=self._hosts(hosts),
            max_memory=size_in_bytes(memory) if memory else None,
            max_processes=ours.max_processes or configured.max_processes,
        )

    def _named(self) -> dict[Path, Access]:
        named: dict[Path, Access] = {}
        for rules in self.catalog.config.sandbox, self.settings.sandbox_rules:
            for name in PATH_LISTS:
                for text in getattr(rules, name):
                    path = Path(expand_user(f"{text}/", self.caller))
                    if not path.is_absolute():
                        raise Misuse(f"The sandbox's path {text} is relative. Give it in full.")
                    named.pop(path, None)  # to the end, where it also wins over other names of the same place
                    named[path] = ACCESS[name]
        return named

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
                rules = default_policy(path, writable=True, env=self.caller).paths
                yield from ((p, a) for p, a in rules.items() if a is Access.READ and inside(str(p), [str(path)]))
            elif (path / "HEAD").is_file() and (path / "objects").is_dir():
                yield from ((path / name, Access.READ) for name in ("hooks", "config"))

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


def state_of(profile: Profile, caller: Env) -> list[Path]:
    env = {**caller, **configured_variables(profile, caller)}
    return [*profile.agent.state(env), *configured_state(profile, caller)]


def configured_state(profile: Profile, caller: Env) -> list[Path]:
    return [Path(expand_user(path, caller)) for path in profile.config.state]
