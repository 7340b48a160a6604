"""The policy under which an agent runs unless told otherwise."""

import os
import pwd
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from hostler.execution.layout import MASKS, Route, follow, inherited, inside
from hostler.execution.policy import Access, Policy, exists
from hostler.execution.secrets import secret_paths
from hostler.model.errors import Misuse

NEEDED_FROM_RUN = (
    *("/etc/resolv.conf", "/run/systemd/resolve", "/run/resolvconf", "/run/nscd"),  # name resolution
    *("/run/current-system", "/run/booted-system", "/run/opengl-driver", "/run/wrappers"),  # NixOS
)

# What git or an agent would later run, outside the sandbox.
GIT_SETTINGS = ("hooks", "config", "config.worktree")
AGENT_SETTINGS = (".claude", ".mcp.json", ".codex", ".opencode", "opencode.json", "opencode.jsonc", ".gemini")


def default_policy(
    workspace: Path,
    *,
    writable: bool,
    env: Mapping[str, str],
    hidden: Iterable[Path] = (),
    programs: Iterable[Path] = (),
    extra: Mapping[Path, Access] = {},
) -> Policy:
    """Let an agent work in `workspace`, with temporary directories of its own and without the user's secrets.

    `env` is the caller's environment. `programs` are the files on the agent's command line, which stay readable
    wherever they are. `extra` overrides all else.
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
    rules |= dict.fromkeys(hidden, Access.HIDDEN)
    if any(access is Access.HIDDEN and _is_same(path, workspace) for path, access in rules.items()):
        raise Misuse(f"{workspace} holds secrets, so it cannot be a workspace. Choose a project's directory.")
    top = _top_of_repository(workspace, homes, rules)
    _override(rules, {top: Access.READ, **(_workspace_rules(workspace, top) if writable else {workspace: Access.READ})})

    wanted = [*homes, *map(Path, NEEDED_FROM_RUN), *_program_places(env, programs, workspace)]
    rules |= dict.fromkeys(_masked(wanted, {**rules, **extra}, workspace), Access.READ)
    _override(rules, extra)
    return Policy(rules)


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


def _workspace_rules(workspace: Path, top: Path) -> dict[Path, Access]:
    repository = top / ".git"
    rules = {workspace: Access.WRITE, **({repository: Access.WRITE} if top != workspace else {})}
    guarded = [workspace / name for name in AGENT_SETTINGS]
    if repository.is_file():
        guarded.append(repository)
        if entry := _worktree_entry(top):
            repository = entry.parent.parent
            rules[repository] = Access.WRITE
            guarded += [entry / name for name in ("commondir", "gitdir", "config.worktree")]
            rules |= {entry.parent: Access.READ, entry: Access.WRITE}  # the other worktrees are not ours
    if repository.is_dir():
        guarded += [repository / name for name in GIT_SETTINGS]
    return rules | dict.fromkeys(guarded, Access.READ)


def _worktree_entry(workspace: Path) -> Path | None:
    """The repository's record of this linked worktree. An agent can forge `.git`, but not the record's link back."""
    with suppress(OSError, ValueError, RuntimeError):
        entry = _pointed_at(workspace / ".git")
        in_repository = entry.parent.name == "worktrees" and (entry.parent.parent / "HEAD").is_file()
        if (
            in_repository
            and not entry.is_relative_to(workspace)
            and _pointed_at(entry / "gitdir") == workspace / ".git"
        ):
            return entry
    return None


def _pointed_at(pointer: Path) -> Path:
    with pointer.open("rb") as file:
        target = os.fsdecode(file.readline(8192)).removeprefix("gitdir:").strip()
    return (pointer.parent / target).resolve()


def _program_places(env: Mapping[str, str], programs: Iterable[Path], workspace: Path) -> Iterator[Path]:
    directories = [Path(directory) for directory in env.get("PATH", "").split(":") if os.path.isabs(directory)]
    for program in programs:
        route = follow(program)
        if not program.is_file() or _touches(route, workspace):
            continue
        real = Path(route.real)
        yield program
        yield next((parent for parent in reversed(real.parents) if parent.name == "node_modules"), real.parent)
        if program.parent.name == "bin":  # a virtual environment's interpreter is a link out of it
            directories.append(program.parent)
    for directory in directories:
        yield directory
        if directory.name in ("bin", ".bin"):
            yield directory.parent


def _masked(wanted: Iterable[Path], rules: Mapping[Path, Access], workspace: Path) -> Iterator[Path]:
    """Those of `wanted` that need a rule to be readable, and can have one without undoing another."""
    real_rules = {follow(path).real: access for path, access in rules.items() if exists(path)}
    for path in wanted:
        route = follow(path)
        if route.real in real_rules or _touches(route, workspace):
            continue
        if any(inherited(place, real_rules) in MASKS for place in (route.real, *route.links)):
            yield path


def _touches(route: Route, workspace: Path) -> bool:
    """Whether an agent, in this conversation or an earlier one, could have chosen where `route` leads."""
    return any(inside(place, [str(workspace)]) for place in (route.real, *route.links))
