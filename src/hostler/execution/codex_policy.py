"""Codex's sandbox policies as ours, and back. A policy that the other form cannot hold is narrowed or refused."""

import os
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import takewhile
from pathlib import Path, PurePath
from typing import Annotated, Literal
from urllib.parse import quote, unquote_to_bytes

import msgspec
from msgspec import Meta, Struct, field

from hostler.execution import globs
from hostler.execution.layout import inherited, parents, resolve
from hostler.execution.policy import Access, Policy
from hostler.execution.repository import pointed_at
from hostler.execution.shapes import Shape, is_real, shape_for
from hostler.execution.wire import to_path, to_uri
from hostler.model.errors import Misuse, SandboxUnavailable, TooLarge
from hostler.model.nesting import decode_json

MAX_BYTES = 1 << 20
MAX_PATH = 4096
GUARDED = (".git", ".agents", ".codex", ".aws")  # read-only in every writable directory, unless an entry names them
MINIMAL = ("/bin", "/sbin", "/usr", "/etc", "/lib", "/lib64", "/nix/store", "/run/current-system/sw")

Network = Literal["restricted", "enabled"]
Word = Literal["read", "write", "deny", "none"]

WORDS: dict[Access, Word] = {Access.READ: "read", Access.WRITE: "write", Access.HIDDEN: "deny"}
ACCESS = {word: access for access, word in WORDS.items()} | {"none": Access.HIDDEN}
RANK = tuple(WORDS)  # of two entries for one place, the later in this order wins


class _Place(Struct, frozen=True):
    kind: Literal[
        "root",
        "minimal",
        "project_roots",
        "current_working_directory",  # an older name for the project roots
        "tmpdir",
        "slash_tmp",
        "inherited_metadata",
        "unknown",
    ]
    subpath: str | None = None


class _Special(Struct, frozen=True, tag="special"):
    value: _Place


class _Path(Struct, frozen=True, tag="path"):
    path: str


class _Glob(Struct, frozen=True, tag="glob_pattern"):
    pattern: str


class _Entry(Struct, frozen=True):
    path: _Special | _Path | _Glob
    access: Word
    missing_path_behavior: Literal["skip"] | None = None


class _Restricted(Struct, frozen=True, tag="restricted"):
    entries: tuple[_Entry, ...]
    glob_scan_max_depth: Annotated[int, Meta(gt=0)] | None = None


class _Unrestricted(Struct, frozen=True, tag="unrestricted"):
    pass


class _Managed(Struct, frozen=True, tag="managed"):
    file_system: _Restricted | _Unrestricted
    network: Network


class _External(Struct, frozen=True, tag="external"):
    network: Network


class _Disabled(Struct, frozen=True, tag="disabled"):
    pass


class _Context(Struct, frozen=True, rename="camel"):
    cwd: str | None = None
    workspace_roots: tuple[str, ...] = ()


class _Exact(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    """A whole `Policy`. A field that we do not know may be a restriction, so it is an error."""

    paths: tuple[tuple[str, Access], ...]  # escaped, but not URIs, in which `..` would not follow a link
    hosts: tuple[str, ...] | None
    max_memory: Annotated[int, Meta(gt=0)] | None
    max_processes: Annotated[int, Meta(gt=0)] | None
    unix_sockets: bool


class _Sandbox(_Context, frozen=True, kw_only=True):
    permissions: _Managed | _External | _Disabled
    policy_context: _Context | None = None
    user_home_dir: str | None = None
    exact: _Exact | None = field(default=None, name="hostlerPolicy")


class _Plan(Struct, frozen=True, eq=False):
    """All that follows from the text alone."""

    rules: dict[str, Access]
    offline: bool
    roots: tuple[str, ...] = ()  # the writable places
    denied: tuple[str, ...] = ()  # hidden places that a command could make
    unguardable: tuple[str, ...] = ()  # places that must not be made, and can have no stand-in
    patterns: tuple[tuple[str, str], ...] = ()  # each with the directory that it starts from
    max_depth: int | None = None


def to_policy(sandbox: msgspec.Raw, env: Mapping[str, str]) -> Policy | None:
    """`None` is full access. `env` is the command's, or for a file call the server's.

    As in Codex, the result depends on the disk as it is now. While that stays the same, so does the object.
    Raises `Misuse` for a malformed policy, `SandboxUnavailable` for one that cannot be enforced, and `TooLarge`.
    """
    if len(sandbox) > MAX_BYTES:
        raise TooLarge(f"A sandbox policy is at most {MAX_BYTES >> 20} MiB. Name directories in place of their files.")
    plan = _plan(bytes(sandbox), env.get("TMPDIR", ""))
    if not isinstance(plan, _Plan):
        return plan
    for path in plan.unguardable:
        if not os.path.lexists(path):
            raise SandboxUnavailable(
                f"The sandbox cannot keep {path} from being made. Make the file, or take its entry out of the policy."
            )
    # A rule cannot hide what is missing, but a stand-in keeps it from being made.
    found = [(path, Access.READ) for path in plan.denied if not is_real(path)]
    directories = tuple(root for root in plan.roots if os.path.isdir(root))
    for step in _steps_to_guards(plan, directories):
        if os.path.islink(step):
            raise SandboxUnavailable(
                f"The sandbox cannot guard {step}, as it is a link that a command could replace. Put its target there."
            )
    for pattern, base in plan.patterns:
        found += ((path, Access.HIDDEN) for path in globs.matches(pattern, base, plan.max_depth))
    pointers = (f"{root}/.git" for root in directories if plan.rules.get(f"{root}/.git") is not Access.WRITE)
    if repositories := [str(pointed_at(Path(pointer))) for pointer in pointers if os.path.isfile(pointer)]:
        real = resolve(_policy(plan, directories, tuple(found)))[0]
        exposed = (path for path in repositories if path not in real and inherited(path, real) is Access.WRITE)
        found += ((path, Access.READ) for path in exposed)
    return _policy(plan, directories, tuple(found))


def from_policy(policy: Policy, cwd: PurePath | str, *, exact: bool) -> object:
    """The value of `sandbox` on the wire. `exact` says that the server is ours, which takes the whole policy.

    Codex's server is narrower than `policy` in two ways: it guards `GUARDED`, and offline it has no Unix sockets.
    """
    sandbox: dict[str, object] = {"cwd": to_uri(str(cwd)), "workspaceRoots": [], "windowsSandboxLevel": "disabled"}
    if exact:
        paths = tuple((quote(bytes(path)), access) for path, access in policy.paths.items())
        whole = _Exact(paths, policy.hosts, policy.max_memory, policy.max_processes, policy.unix_sockets)
        sandbox["hostlerPolicy"] = msgspec.to_builtins(whole)
        permissions = _Managed(_Restricted(()), "restricted")  # nothing, should another server read it
    else:
        if problem := next(_beyond_codex(policy), None):
            raise SandboxUnavailable(f"Codex's server cannot enforce {problem}. Run `hostler exec-server` there.")
        entries = tuple(
            _Entry(_Special(_Place("root")) if path == Path("/") else _Path(to_uri(str(path))), WORDS[access])
            for path, access in {Path("/"): Access.READ, **policy.paths}.items()
        )
        permissions = _Managed(_Restricted(entries), "enabled" if policy.hosts is None else "restricted")
    return sandbox | {"permissions": msgspec.to_builtins(permissions)}


def _beyond_codex(policy: Policy) -> Iterator[str]:
    if policy.hosts:
        yield "a list of allowed hosts"
    if policy.hosts is None and not policy.unix_sockets:
        yield "a network without Unix sockets"
    if policy.max_memory is not None or policy.max_processes is not None:
        yield "limits on memory or processes"
    for path, access in policy.paths.items():
        if access not in RANK or ".." in path.parts or path.root != "/":
            yield f"the {access.value} rule for {path}"


@lru_cache(64)
def _steps_to_guards(plan: _Plan, directories: tuple[str, ...]) -> list[str]:
    """The names between each writable place and what is guarded in it."""
    rules = {str(path): access for path, access in _policy(plan, directories, ()).paths.items()}
    return [
        step
        for path in _carved(rules)
        for step in (path, *takewhile(lambda parent: parent not in rules, parents(path)))
    ]


def _carved(rules: Mapping[str, Access]) -> list[str]:
    return [
        path for path, access in rules.items() if access is not Access.WRITE and inherited(path, rules) is Access.WRITE
    ]


@lru_cache(64)
def _policy(plan: _Plan, directories: tuple[str, ...], found: tuple[tuple[str, Access], ...]) -> Policy:
    guards = dict.fromkeys((f"{root}/{name}" for root in directories for name in GUARDED), Access.READ)
    rules = guards | plan.rules | dict(found)
    ranked = sorted(rules.items(), key=lambda rule: RANK.index(rule[1]))  # two paths may lead to one place
    paths = {Path(path): access for path, access in ranked if (path, access) != ("/", Access.READ)}
    return Policy(paths, () if plan.offline else None, unix_sockets=not plan.offline)


@lru_cache(64)
def _plan(text: bytes, tmpdir: str) -> _Plan | Policy | None:
    if text in (b"", b"null"):
        return None
    sandbox = decode_json(text, _Sandbox, "The sandbox policy is malformed, or not in Codex's form")
    if whole := sandbox.exact:
        paths = {Path(os.fsdecode(unquote_to_bytes(path))): access for path, access in whole.paths}
        if any(not path.is_absolute() or "\0" in str(path) for path in paths):
            raise Misuse("The sandbox policy has a path that is relative, or that no file can have. Correct it.")
        return Policy(paths, whole.hosts, whole.max_memory, whole.max_processes, whole.unix_sockets)
    permissions = sandbox.permissions
    if isinstance(permissions, _Disabled):
        return None
    offline = permissions.network == "restricted"
    if isinstance(permissions, _Managed) and isinstance(permissions.file_system, _Restricted):
        plan = _restricted(permissions.file_system, offline, sandbox, tmpdir)
        if plan.patterns or set(plan.rules.values()) != {Access.WRITE}:
            return plan
    return Policy({Path("/"): Access.WRITE}, (), unix_sockets=False) if offline else None


def _restricted(files: _Restricted, offline: bool, sandbox: _Sandbox, tmpdir: str) -> _Plan:
    context = sandbox.policy_context or sandbox
    rules: dict[str, Access] = {}
    required: set[str] = set()
    patterns: list[tuple[str, str]] = []
    minimal = False
    for entry in sorted(files.entries, key=lambda entry: RANK.index(ACCESS[entry.access])):
        access, places = ACCESS[entry.access], []
        match entry.path:
            case _Glob(pattern) if access is Access.HIDDEN:
                patterns.append(_anchored(pattern, context.cwd, sandbox.user_home_dir))
            case _Glob(pattern) if access is Access.READ:  # one that grants writing is ignored, as in Codex
                raise SandboxUnavailable(f"A pattern can only deny. Name the paths that {pattern} is to make readable.")
            case _Special(_Place("minimal")):
                minimal |= access is not Access.HIDDEN
            case _Special(place):
                places = _places(place, context, tmpdir)
            case _Path(uri):
                places = [_path(uri)]
        rules |= dict.fromkeys(places, access)
        required.update(() if entry.missing_path_behavior else places)

    rules.setdefault("/", Access.HIDDEN)
    if minimal and rules["/"] is Access.HIDDEN:
        rules = (
            dict.fromkeys((path for path in MINIMAL if inherited(path, rules) is Access.HIDDEN), Access.READ) | rules
        )
    rules = {path: access for path, access in rules.items() if not (access is Access.READ and _denied(path, rules))}
    carved = _carved(rules)
    return _Plan(
        rules,
        offline,
        roots=tuple(path for path, access in rules.items() if access is Access.WRITE and path != "/"),
        denied=tuple(path for path in carved if rules[path] is Access.HIDDEN),
        unguardable=tuple(path for path in carved if path in required and shape_for(Path(path).name) is Shape.NONE),
        patterns=tuple(patterns),
        max_depth=files.glob_scan_max_depth,
    )


def _denied(path: str, rules: Mapping[str, Access]) -> bool:
    """Below a denied directory, Codex opens a place again only for writing."""
    above = (rules.get(parent) for parent in parents(path) if parent != "/")
    return next((access for access in above if access in (Access.WRITE, Access.HIDDEN)), None) is Access.HIDDEN


def _places(place: _Place, context: _Context, tmpdir: str) -> list[str]:
    match place.kind:
        case "root":
            return ["/"]
        case "slash_tmp":
            return ["/tmp"]
        case "tmpdir":
            return [_normal(tmpdir)] if os.path.isabs(tmpdir) else []
        case "project_roots" | "current_working_directory":
            below = place.subpath or ""
            if below.startswith("/") or {".", ".."} & set(below.split("/")):
                raise Misuse(f"The subpath {below!r} must be plain names below a project root. Use a `path` entry.")
            return [_normal(f"{_path(root)}/{below}") for root in context.workspace_roots]
        case "inherited_metadata":  # Codex's server cannot start a command with it either
            raise SandboxUnavailable("An `inherited_metadata` entry cannot be enforced. Name the paths instead.")
        case _:
            return []  # `unknown` is a word from a newer configuration, which the client itself disregards


def _anchored(pattern: str, cwd: str | None, home: str | None) -> tuple[str, str]:
    base = home if pattern.startswith("~/") else "file:///" if pattern.startswith("/") else cwd
    if base is None:
        raise Misuse(f"The policy does not say where {pattern} starts. Make the pattern absolute.")
    return pattern.removeprefix("~/"), _path(base)


def _normal(path: str) -> str:
    if "\0" in path or len(path) > MAX_PATH:
        raise Misuse(f"No file can have the path {path[:200]!r}. Correct the sandbox policy.")
    return os.path.normpath("/" + path.lstrip("/"))


def _path(uri: str) -> str:
    try:
        return _normal(to_path(uri))
    except OSError as error:
        raise Misuse(f"{uri[:200]!r} is not a path of this machine. Correct the sandbox policy.") from error
