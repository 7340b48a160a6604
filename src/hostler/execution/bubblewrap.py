"""The sandbox on Linux: finding bubblewrap, writing its command line, and explaining its failures."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from hostler.execution import seccomp
from hostler.execution.layout import follow, inside, lay_out, open_real, writable_places
from hostler.execution.policy import Access, Policy
from hostler.model.errors import SandboxUnavailable, SpawnFailed
from hostler.process.lifeline import KEEPER_PATHS, Wrapper

WAY_OUT = "To run the agent without a sandbox, pass `--sandbox off`."
INSTALL = "Install the `bubblewrap` package, as with `sudo apt install bubblewrap` or `sudo dnf install bubblewrap`."
FRESH = {"/dev": "--dev", "/proc": "--proc"}
BINDS = {Access.READ: "--ro-bind", Access.WRITE: "--bind"}
CAP_SYS_ADMIN = 21

# These let root work on other users' files. None of them undoes a mount, or writes through a read-only one.
ROOT_KEEPS = ("CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER")

# A kernel setting, the value with which it blocks bubblewrap, and what to tell the user.
BLOCKING_SETTINGS = (
    (
        "kernel/apparmor_restrict_unprivileged_userns",
        "1",
        "AppArmor restricts user namespaces. Give bubblewrap an AppArmor profile that allows `userns`, "
        "or run `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`.",
    ),
    (
        "kernel/unprivileged_userns_clone",
        "0",
        "User namespaces are turned off. Run `sudo sysctl kernel.unprivileged_userns_clone=1`.",
    ),
    (
        "user/max_user_namespaces",
        "0",
        "User namespaces are turned off. Run `sudo sysctl user.max_user_namespaces=15000`.",
    ),
)
BLOCKED_OTHERWISE = (
    "User namespaces are blocked here, as they are in most containers. Start a container with "
    "`--security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined`."
)
SIGNS_OF_A_BLOCK = ("namespace", "uid map", "gid map", "mount proc", "make / slave", "pivot_root", "not permitted")
SIGNS_OF_A_LOST_PATH = ("No such file or directory", "in mount table", "Race condition")
KILLED = {f"exit code {code}" for code in (-9, -15, 137)}  # the last if it was the keeper inside
TRIES = 4


class PathChanged(SpawnFailed):
    pass


def find(fallbacks: Sequence[Path], policy: Policy) -> Path:
    """The first copy that an agent under `policy` could not have written."""
    if sys.platform != "linux":
        raise SandboxUnavailable(f"hostler's sandbox needs Linux, and this is {sys.platform}. {WAY_OUT}")
    on_path = [f"{directory}/bwrap" for directory in os.get_exec_path() if os.path.isabs(directory)]
    writable = writable_places(policy)
    problem = "is not installed"
    for candidate in (*on_path, *map(str, fallbacks)):
        if os.path.isfile(candidate) and os.access(candidate, os.X_OK):
            route = follow(candidate)
            if not any(place in writable or inside(place, writable) for place in (route.real, *route.links)):
                return Path(route.real)
            problem = f"was found only where the agent can write ({candidate})"
    raise SandboxUnavailable(f"The sandbox needs bubblewrap, which {problem}. {INSTALL} {WAY_OUT}")


@contextmanager
def wrapper(program: Path, policy: Policy, *, show_queues: bool = False) -> Iterator[Wrapper]:
    """The command that enforces `policy`. Its descriptors stay open for the block."""
    layout = lay_out(policy, KEEPER_PATHS)
    # No --die-with-parent: the keeper sees the owner die, and gives the tree its grace period.
    argv = [str(program), "--unshare-pid", "--as-pid-1", "--unshare-ipc", "--cap-drop", "ALL", *_root_options()]
    if policy.hosts is not None:
        argv.append("--unshare-net")
    # Root needs no capability to write the kernel's settings, and the kernel runs what `core_pattern` names.
    seal = ["--remount-ro", "/proc"] if os.getuid() == 0 else []
    writable = {path for path, access in layout.mounts.items() if access is Access.WRITE}
    files: list[int] = []
    try:
        if not policy.unix_sockets:
            files.append(_piped(seccomp.without_unix_sockets()))
            argv += ["--seccomp", str(files[-1])]
        for path, access in layout.mounts.items():
            if path in FRESH:
                argv += [FRESH[path], path]
            elif access in BINDS:
                if not (inside(path, writable) and _binds_descriptors(program)):
                    argv += [BINDS[access], path, path]
                else:  # another agent could swap it for a link, and have the link's target mounted
                    files.append(_opened(path))
                    argv += [f"{BINDS[access]}-fd", str(files[-1]), path]
            elif access is Access.COPY:
                files.append(os.open(path, os.O_RDONLY))
                argv += ["--file", str(files[-1]), path]
            elif os.path.exists(path) and not os.path.isdir(path):
                files.append(os.open(os.devnull, os.O_RDONLY))
                argv += ["--ro-bind-data", str(files[-1]), path]
            else:
                argv += ["--tmpfs", path]
                if access is Access.HIDDEN:
                    seal += ["--remount-ro", path]  # last, as the mount points below it have yet to be made
        for link, target in layout.links.items():
            argv += ["--symlink", target, link]
        if show_queues and os.path.isdir("/proc/sys/fs/mqueue"):  # POSIX message queues can be listed only in a mount
            argv += ["--mqueue", "/dev/mqueue"]
        yield Wrapper([*argv, *seal, "--"], files)
    finally:
        for fd in files:
            os.close(fd)


def lost_a_path(output: str) -> bool:
    return output.startswith("bwrap: ") and any(sign in output for sign in SIGNS_OF_A_LOST_PATH)


def explain(program: Path, output: str) -> SandboxUnavailable:
    advice = "Check that it is a working bubblewrap, and the paths that it names."
    if any(sign in output for sign in SIGNS_OF_A_BLOCK):
        causes = (cause for name, value, cause in BLOCKING_SETTINGS if _setting(name) == value)
        advice = next(causes, BLOCKED_OTHERWISE)
    return SandboxUnavailable(f"{program} could not start the sandbox ({output}). {advice} {WAY_OUT}")


@cache
def _binds_descriptors(program: Path) -> bool:
    """Since 0.10, but distributions have added it to older versions."""
    try:
        return b"--ro-bind-fd" in program.read_bytes()
    except OSError:  # some install it executable and no more
        return False


def _opened(path: str) -> int:
    try:
        return open_real(path)
    except OSError as error:
        raise PathChanged(f"{path} changed while the sandbox was starting. Look at it, then try again.") from error


def _piped(data: bytes) -> int:
    source, sink = os.pipe()
    with open(sink, "wb") as file:
        file.write(data)
    return source


def _root_options() -> list[str]:
    if os.getuid() != 0:
        return []
    options = [word for capability in ROOT_KEEPS for word in ("--cap-add", capability)]
    effective = Path("/proc/self/status").read_bytes().partition(b"\nCapEff:")[2].split()[0]
    # bubblewrap assumes that root needs no user namespace, but a container's root does.
    return options if int(effective, 16) >> CAP_SYS_ADMIN & 1 else [*options, "--unshare-user"]


def _setting(name: str) -> str | None:
    try:
        return Path("/proc/sys", name).read_text().strip()
    except OSError:
        return None
