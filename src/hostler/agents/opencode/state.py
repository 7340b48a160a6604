"""OpenCode's settings, logins and database in the sandbox."""

import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from hostler.agents.base import Launch
from hostler.agents.opencode.trust import PLUGIN_STOP, project_directories
from hostler.agents.opencode.user import User, read
from hostler.agents.state import private_state
from hostler.agents.tripwire import Setting
from hostler.execution.policy import Access

_SCRATCH = ("bin", "log", "repos", "snapshot", "storage", "tool-output", "worktree")

# The database holds the sessions, so it has to be writable. These rows in it make OpenCode run or allow something.
_OBEYED = {
    "a console account, which supplies settings": (
        "SELECT url, active_org_id FROM account JOIN account_state ON account.id = active_account_id"
    ),
    "a credential": "SELECT id, integration_id FROM credential",
    "a saved permission": "SELECT project_id, action, resource FROM permission",
    "a session's permission": (
        "SELECT id, permission FROM session WHERE EXISTS (SELECT 1 FROM json_tree(permission) WHERE atom = 'allow')"
    ),
    "a project's start command": "SELECT id, commands FROM project WHERE commands IS NOT NULL",
    "a workspace": "SELECT type, directory, extra FROM workspace",
    "a table, view or trigger": "SELECT sql FROM sqlite_master",
}
_MAX_STEPS = 20_000_000  # of SQLite's, about a second: a planted view need never end


def sandbox_paths(launch: Launch, user: User, database: bool) -> dict[Path, Access]:
    """With `database`, the sessions are the user's own."""
    state = private_state(user.state, shared=(), scratch=("locks",), settings=("kv.json", "plugin-meta.json"))
    return _settings(launch, user) | state | _data(user, database)


def obeyed(launch: Launch) -> Iterator[Setting]:
    """The settings in the files that a sandbox has to leave writable."""
    if not launch.cache:
        return
    user = User(launch.env)
    logins = user.data / "auth.json"
    for url, kind in _login_types(logins).items():
        if kind == "wellknown":
            yield f"a `wellknown` login, which supplies settings, in {logins}", url
    if launch.settings.persistent:
        for database in {*user.data.glob("opencode*.db"), *(user.data / name for name in user.named("OPENCODE_DB"))}:
            yield from ((f"{name}, in {database}", row) for name, row in _rows(database))


def _rows(database: Path) -> Iterator[Setting]:
    if database.is_symlink():
        yield "a link", database.readlink()
    if not database.is_file():
        return
    with suppress(sqlite3.Error), closing(sqlite3.connect(f"{database.as_uri()}?mode=ro", 1, uri=True)) as connection:
        connection.set_progress_handler(lambda: 1, _MAX_STEPS)
        for name, query in _OBEYED.items():
            try:
                yield from ((name, row) for row in connection.execute(query))
            except sqlite3.Error as error:  # another version's tables fail the same way each time
                yield f"something that hides {name}", str(error)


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
    return dict.fromkeys((*directories, *files, PLUGIN_STOP), Access.READ)


def _data(user: User, database: bool) -> dict[Path, Access]:
    """Only what is named here gets a rule: any other entry may be a link that an agent made, to what it wants."""
    user.data.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not database:
        return {user.data: Access.PRIVATE} | _logins(user)
    # SQLite makes and deletes -wal and -shm files beside the database, and all who open it must see the same ones.
    # Mounts of single files cannot give that, so here the directory is shared, and the scratch is what is private.
    databases = [file.parent for file in user.named("OPENCODE_DB") if file.is_absolute()]
    paths = dict.fromkeys((user.data, *databases), Access.WRITE)
    for name in _SCRATCH:
        (user.data / name).mkdir(exist_ok=True)  # one that appeared later would count as a change to the sandbox
        paths[user.data / name] = Access.PRIVATE
    return paths | _logins(user)


def _logins(user: User) -> dict[Path, Access]:
    """A `wellknown` login makes OpenCode fetch settings, so the file is writable only if it has a token to refresh."""
    providers, servers = user.data / "auth.json", user.data / "mcp-auth.json"
    for path in providers, servers:  # as mount points, they cannot be swapped for links
        with suppress(FileExistsError), open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
            file.write("{}")
    paths = {} if servers.is_symlink() else {servers: Access.WRITE}
    if (types := _login_types(providers)) or not providers.is_symlink():
        paths[providers] = Access.WRITE if "oauth" in types.values() else Access.READ
    return paths


def _login_types(file: Path) -> dict[str, str]:
    """OpenCode skips an entry that it cannot read, and takes the others."""
    try:
        logins = json.loads(read(file)).items()
    except (ValueError, AttributeError, RecursionError):
        return {}
    return {name: str(login["type"]) for name, login in logins if isinstance(login, dict) and "type" in login}
