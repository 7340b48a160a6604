"""How the server is started: its arguments, its environment, and its state in the sandbox."""

import asyncio
import fcntl
import json
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from urllib.parse import unquote

from hostler.agents.base import Invocation, Launch, step
from hostler.agents.opencode.trust import PLUGIN_STOP, Distrust, project_directories
from hostler.agents.opencode.user import INLINE_CONFIG, User, read
from hostler.agents.state import private_state
from hostler.execution.policy import Access
from hostler.model.errors import BadConfig, Unsupported

PLUGIN = Path(__file__).with_name("plugin.js")
USERNAME = "opencode"

_LOGINS = ("auth.json", "mcp-auth.json")
_SCRATCH = ("bin", "log", "repos", "snapshot", "storage", "tool-output", "worktree")


class Plan:
    """One start of the server."""

    def __init__(self, launch: Launch, password: str) -> None:
        if (misread := unquote(str(launch.cwd))) != str(launch.cwd):
            raise Unsupported(f"OpenCode would take {launch.cwd} for {misread}, and work there. Rename the directory.")
        user = User(launch.env)
        self.distrust = None if launch.settings.trust else Distrust(launch, user)

        # The plugin gives these variables their own values back, before any command can inherit them.
        passing = {
            "OPENCODE_SERVER_USERNAME": USERNAME,
            INLINE_CONFIG: _inline_config(user),
            "npm_config_fetch_retries": "0",  # offline, a plugin would wait over a minute for npm to give up
        }
        if not launch.settings.persistent:
            passing["OPENCODE_DB"] = ":memory:"
        self.restored = {name: launch.env.get(name) for name in passing}

        paths: dict[Path, Access] = {}
        if launch.cache:
            paths = _settings(launch, user) | _data(user, launch.settings.persistent)
            paths |= private_state(user.state, shared=(), scratch=("locks",))
            if borrowed := _downloads(user):
                paths |= borrowed
                passing["XDG_CACHE_HOME"] = str(user.cache.parent)
                self.restored["XDG_CACHE_HOME"] = str(launch.cache)
        self.invocation = Invocation(
            args=("serve", "--hostname", "127.0.0.1", "--port", "0"),
            env={"OPENCODE_SERVER_PASSWORD": password, **passing, **(self.distrust.env if self.distrust else {})},
            paths=paths,
        )


@asynccontextmanager
async def first_start_alone(launch: Launch) -> AsyncIterator[None]:
    """Of the servers that find no database, all but the one that creates it crash. So the others wait for that one."""
    if not launch.settings.persistent:
        yield
        return
    data = User(launch.env).data
    data.mkdir(mode=0o700, parents=True, exist_ok=True)
    lock = os.open(data, os.O_RDONLY)
    try:
        async with step("another OpenCode to create its database"):
            while not _take(lock):
                await asyncio.sleep(0.05)
        if any(data.glob("opencode*.db")):
            fcntl.flock(lock, fcntl.LOCK_UN)
        yield
    finally:
        os.close(lock)


def _take(lock: int) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def project_marker(cwd: Path) -> Path:
    """The file in which OpenCode notes a repository's id. It works the id out again when the file is missing."""
    git = project_directories(cwd)[-1] / ".git"
    if pointer := read(git):
        git = git.parent / pointer.removeprefix("gitdir:").strip()
    return git / read(git / "commondir").strip() / "opencode"


def _inline_config(user: User) -> str:
    try:
        config = user.parse(user.env.get(INLINE_CONFIG, ""))
        return json.dumps(config | {"plugin": [*config.get("plugin", ()), PLUGIN.as_uri()]})
    except (ValueError, TypeError) as error:
        raise BadConfig(f"{INLINE_CONFIG} is no OpenCode configuration: {error}. Correct it, or unset it.") from None


def _settings(launch: Launch, user: User) -> dict[Path, Access]:
    """Read-only, which also spares each start an `npm install` into them."""
    user.config.mkdir(parents=True, exist_ok=True)
    directories = user.config_directories()
    if launch.settings.trust:
        directories += [directory / ".opencode" for directory in project_directories(launch.cwd)]
    for directory in directories:
        # OpenCode writes the same into each, and fails where it finds none and cannot.
        with suppress(OSError), open(directory / ".gitignore", "x") as file:
            file.write("node_modules\npackage.json\npackage-lock.json\nbun.lock\n.gitignore\n")
    files = [*user.named("OPENCODE_CONFIG"), *user.named("OPENCODE_MODELS_PATH")]
    return dict.fromkeys((*directories, *files, PLUGIN, PLUGIN_STOP), Access.READ)


def _data(user: User, persistent: bool) -> dict[Path, Access]:
    paths = private_state(user.data, shared=_LOGINS, scratch=(*_SCRATCH, "*.db*"))
    if not persistent:
        return paths
    # SQLite makes and deletes -wal and -shm files beside the database, and all who open it must see the same ones.
    # Mounts of single files cannot give that, so here the directory is shared, and the scratch is what is private.
    databases = [file.parent for file in user.named("OPENCODE_DB") if file.is_absolute()]
    paths |= dict.fromkeys((user.data, *databases), Access.WRITE)
    for name in _SCRATCH:
        (user.data / name).mkdir(exist_ok=True)  # one that appeared later would count as a change to the sandbox
        paths[user.data / name] = Access.PRIVATE
    return paths


def _downloads(user: User) -> dict[Path, Access]:
    """The catalog, packages and programs that the user's own OpenCode has fetched, read-only, with room for more."""
    found = [
        path
        for pattern in ("models*.json", "bin/*", "packages/[!@]*", "packages/@*/*")
        for path in user.cache.glob(pattern)
    ]
    return {user.cache: Access.PRIVATE} | dict.fromkeys(found, Access.READ) if found else {}
