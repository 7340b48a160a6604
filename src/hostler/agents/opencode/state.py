"""OpenCode's settings in the sandbox. For its logins and database, see `mirror`."""

from contextlib import suppress
from pathlib import Path

from hostler.agents.base import Launch
from hostler.agents.opencode.trust import PLUGIN_STOP, project_directories
from hostler.agents.opencode.user import User
from hostler.agents.state import private_state
from hostler.execution.policy import Access


def sandbox_paths(launch: Launch, user: User) -> dict[Path, Access]:
    state = private_state(user.state, shared=(), scratch=("locks",), settings=("kv.json", "plugin-meta.json"))
    return _settings(launch, user) | state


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
