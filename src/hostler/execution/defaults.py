"""The policy under which an agent runs unless told otherwise."""

import os
import pwd
import shutil
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

from hostler.execution import repository
from hostler.execution.layout import MASKS, Route, follow, inherited, inside
from hostler.execution.policy import Access, Policy, exists
from hostler.execution.secrets import secret_paths
from hostler.execution.shapes import is_standin
from hostler.model.errors import Misuse

NEEDED_FROM_RUN = (
    *("/etc/resolv.conf", "/run/systemd/resolve", "/run/resolvconf", "/run/nscd"),  # name resolution
    *("/run/current-system", "/run/booted-system", "/run/opengl-driver", "/run/wrappers"),  # NixOS
)

CLAUDE_WORKTREES = ".claude/worktrees"  # where its subagents work

# Most tools follow XDG_CACHE_HOME. These keep a cache elsewhere in the home.
CACHES = {
    "XDG_CACHE_HOME": "",
    "npm_config_cache": "npm",
    "pnpm_config_store_dir": "pnpm-store",
    "YARN_GLOBAL_FOLDER": "yarn-global",
    "BUN_INSTALL_CACHE_DIR": "bun",
    "CARGO_HOME": "cargo",
    "GOPATH": "go",
    "GRADLE_USER_HOME": "gradle",
    "CCACHE_DIR": "ccache",
    "NUGET_PACKAGES": "nuget",
}
# With these a user may have moved a cache to where the sandbox cannot write.
MOVED_CACHES = (
    *("PIP_CACHE_DIR", "UV_CACHE_DIR", "POETRY_CACHE_DIR", "PRE_COMMIT_HOME", "GOCACHE", "GOMODCACHE"),
    *("NPM_CONFIG_CACHE", "YARN_CACHE_FOLDER", "COREPACK_HOME", "DENO_DIR", "SCCACHE_DIR", "COMPOSER_CACHE_DIR"),
)


def default_policy(
    workspace: Path,
    *,
    writable: bool,
    env: Mapping[str, str],
    settings: Iterable[str],
    hidden: Collection[Path] = (),
    programs: Iterable[Path] = (),
    extra: Mapping[Path, Access] = {},
) -> Policy:
    """Let an agent work in `workspace`, with temporary directories of its own and without the user's secrets.

    `env` is the caller's environment. `settings` are the workspace's paths from which any agent would later run code.
    `programs` are the files on the agent's command line, which stay readable wherever they are. `extra` overrides
    all else.
    """
    workspace = workspace.resolve()
    homes = [Path(home) for home in dict.fromkeys([env.get("HOME", ""), _home_of(os.getuid())]) if os.path.isabs(home)]
    _check_workspace(workspace, homes)

    rules = dict.fromkeys(_temporary_directories(env, homes), Access.PRIVATE)
    secrets = [
        Path("/run"),
        Path(f"/run/user/{os.getuid()}"),
        *(path for home in homes for path in secret_paths(home, env)),
    ]
    open_places = {*rules, *homes}
    # A variable such as XDG_RUNTIME_DIR may name /tmp or the home itself.
    rules |= {path: Access.HIDDEN for path in secrets if path not in open_places}
    cargo, cargo_settings = _cargo_settings(env, workspace)
    if cargo_settings and cargo not in open_places and not _touches(follow(cargo), workspace):
        rules[cargo] = Access.PRIVATE
    rules |= dict.fromkeys(hidden, Access.HIDDEN)
    present = {path: follow(path).real for path in rules if exists(path)}
    if any(rules[path] is Access.HIDDEN and _is_same(path, workspace) for path in present):
        raise Misuse(f"{workspace} holds secrets, so it cannot be a workspace. Choose a project's directory.")
    top = _top_of_repository(workspace, homes, rules)
    own, guarded = _workspace_rules(workspace, top, env, settings)
    _override(rules, {top: Access.READ, **(own if writable else {workspace: Access.READ})})

    present |= {path: follow(path).real for path in (top, *own, *extra) if exists(path)}
    real_rules = {present[path]: access for path, access in {**rules, **extra}.items() if path in present}
    if writable:
        rules |= dict.fromkeys(_writable(guarded, real_rules), Access.READ)
    else:  # so that this sandbox too clears up after a crash
        rules |= dict.fromkeys(_standins([*own, *guarded], top), Access.READ)
    wanted = [*homes, *map(Path, NEEDED_FROM_RUN), *cargo_settings, *_program_places(env, programs, workspace, hidden)]
    rules |= dict.fromkeys(_masked(wanted, real_rules, workspace), Access.READ)
    _override(rules, extra)
    return Policy(rules)


def cache_variables(cache: Path, env: Mapping[str, str], workspace: Path) -> dict[str, str]:
    """What to add to `env` so that tools use `cache`. The user's own caches are read-only, as they hold programs."""
    places = CACHES | {name: name.lower() for name in MOVED_CACHES if name in env}
    if shutil.which("pnpm", path=env.get("PATH", "")):  # its name before pnpm 11, which npm warns of
        places["npm_config_store_dir"] = CACHES["pnpm_config_store_dir"]
    if _cargo_settings(env, workspace)[1]:
        del places["CARGO_HOME"]
    maven = f"{env.get('MAVEN_OPTS', '')} -Dmaven.repo.local={cache}/maven".lstrip()
    return {name: str(cache / place) for name, place in places.items()} | {"MAVEN_OPTS": maven}


def _cargo_settings(env: Mapping[str, str], workspace: Path) -> tuple[Path, list[Path]]:
    """Cargo's home, and the settings there that would be lost if it moved. It then stays, as a private directory.

    No variable names them, but cargo also reads any `.cargo` above the workspace.
    """
    home = Path(env.get("CARGO_HOME") or f"{env.get('HOME', '')}/.cargo")
    if (
        sys.platform != "linux"
        or not home.is_absolute()
        or (home.name == ".cargo" and home.parent in workspace.parents)
    ):
        return home, []
    return home, [path for name in ("config.toml", "config") if exists(path := home / name)]


def _override(rules: dict[Path, Access], others: Mapping[Path, Access]) -> None:
    for path, access in others.items():
        rules.pop(path, None)  # to the end, so that it also wins over other names of the same place
        rules[path] = access


def _home_of(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_dir
    except KeyError:
        return ""


def _is_same(path: Path, other: Path) -> bool:
    return exists(path) and exists(other) and path.samefile(other)


def _check_workspace(workspace: Path, homes: list[Path]) -> None:
    if not workspace.is_dir():
        raise Misuse(f"{workspace} is not a directory, so it cannot be a workspace. Choose a project's directory.")
    for home in (*homes, Path("/home"), Path("/", _home_of(workspace.stat().st_uid))):
        if home.resolve().is_relative_to(workspace):
            raise Misuse(
                f"{workspace} is a home directory or holds one, so an agent there could change any of its settings. "
                "Choose a project's directory, or pass `--sandbox off`."
            )


def _temporary_directories(env: Mapping[str, str], homes: list[Path]) -> list[Path]:
    named = Path(env.get("TMPDIR", ""))
    is_temporary = (
        named.is_absolute() and named.is_dir() and not any(_is_same(named, home) for home in (*homes, Path("/")))
    )
    return [Path("/tmp"), Path("/var/tmp"), *([named] if is_temporary else [])]


def _top_of_repository(workspace: Path, homes: list[Path], masks: Mapping[Path, Access]) -> Path:
    """The checkout that holds the workspace, else the workspace. A repository of dotfiles in a home does not count."""
    for place in (workspace, *workspace.parents):
        if place != workspace and (place in masks or any(home.resolve().is_relative_to(place) for home in homes)):
            break
        if (place / ".git").exists():
            return place
    return workspace


def _workspace_rules(
    workspace: Path, top: Path, env: Mapping[str, str], settings: Iterable[str]
) -> tuple[dict[Path, Access], list[Path]]:
    """The rules of a writable workspace, and the paths to guard wherever else they would be writable."""
    git, rules = repository.writable_parts(workspace, top)
    rules = {workspace: Access.WRITE, **rules, **{workspace / name: Access.READ for name in settings}}
    rules[workspace / CLAUDE_WORKTREES] = Access.WRITE
    return rules, list(repository.guarded_parts(git, top, workspace, env)) if git else []


def _writable(paths: Iterable[Path], rules: Mapping[str, Access]) -> Iterator[Path]:
    """A rule for any other of `paths` would add nothing, or show what is hidden."""
    for path in paths:
        route = follow(path)
        if route.real not in rules and inherited(route.real, rules) is Access.WRITE:
            yield path


def _standins(paths: Iterable[Path], top: Path) -> Iterator[Path]:
    return (path for path in paths if is_standin(path) and inside(follow(path).real, [str(top)]))


def _program_places(
    env: Mapping[str, str], programs: Iterable[Path], workspace: Path, hidden: Iterable[Path]
) -> Iterator[Path]:
    for program in programs:
        route = follow(program)
        if not program.is_file() or _touches(route, workspace):
            continue
        real = Path(route.real)
        yield program
        yield next((parent for parent in reversed(real.parents) if parent.name == "node_modules"), real.parent)
        if program.parent.name == "bin":  # a virtual environment's interpreter is a link out of it
            yield from (program.parent, program.parent.parent)
    closed = {follow(path).real for path in hidden}  # what lies above a `bin` there may be a whole project
    for directory in map(Path, filter(os.path.isabs, env.get("PATH", "").split(":"))):
        yield directory
        if directory.name in ("bin", ".bin") and not inside(follow(directory).real, closed):
            yield directory.parent


def _masked(wanted: Iterable[Path], real_rules: Mapping[str, Access], workspace: Path) -> Iterator[Path]:
    """Those of `wanted` that need a rule to be readable, and can have one without undoing another."""
    for path in wanted:
        route = follow(path)
        if route.real in real_rules or _touches(route, workspace):
            continue
        if any(inherited(place, real_rules) in MASKS for place in (route.real, *route.links)):
            yield path


def _touches(route: Route, workspace: Path) -> bool:
    """Whether an agent, in this conversation or an earlier one, could have chosen where `route` leads."""
    return any(inside(place, [str(workspace)]) for place in (route.real, *route.links))
