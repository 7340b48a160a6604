"""A pretend user, whose agents are set up to talk to a scripted model."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

_KEY = "scripted-key"

_CLAUDE_ENV = {
    "ANTHROPIC_API_KEY": _KEY,
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CLAUDE_CODE_ENABLE_TASKS": "0",  # with the next, it offers TodoWrite
    "CLAUDE_CODE_ENABLE_TODO_TOOLS": "1",
    "CLAUDE_CODE_MAX_RETRIES": "1",
    "CLAUDE_CODE_NO_MODEL_FALLBACK": "1",
}

_CODEX_CONFIG = """\
model_provider = "scripted"
check_for_update_on_startup = false

[model_providers.scripted]
name = "Scripted"
base_url = "{url}/v1"
wire_api = "responses"
experimental_bearer_token = "{key}"
request_max_retries = 0
stream_max_retries = 1

[analytics]
enabled = false

[features]
plugins = false
unbounded_connection_retries = false
default_mode_request_user_input = true

[tools.update_plan]
enabled = true
"""

_OPENCODE_MODEL = {
    "name": "Scripted",
    "reasoning": True,
    "attachment": True,
    "modalities": {"input": ["text", "image"], "output": ["text"]},
    "limit": {"context": 200_000, "output": 32_000},
    "cost": {"input": 3, "output": 15, "cache_read": 0.3, "cache_write": 3.75},
    "variants": {"high": {"reasoningEffort": "high"}},
}

_GEMINI_SETTINGS = {
    "security": {"auth": {"selectedType": "gateway"}},
    "model": {"name": "gemini-2.5-pro"},  # the default asks another model which one to use
    "privacy": {"usageStatisticsEnabled": False},
}

_GIT_CONFIG = """\
[user]
name = Test User
email = test@example.com
[init]
defaultBranch = main
"""


class IsolatedHome:
    """Four directories under `root`, and the environment `env` in which agents see only them.

    `programs` are directories to put first on `PATH`: those that hold the agents.
    """

    def __init__(self, root: Path, model_url: str, programs: Sequence[Path] = ()) -> None:
        root = root.resolve()
        self.home = root / "home"
        self.hostler_home = root / "hostler_home"
        self.tmp = root / "tmp"
        self.workspace = root / "workspace"
        for directory in self.home, self.hostler_home, self.tmp, self.workspace:
            directory.mkdir(mode=0o700, parents=True)
        self.env = {
            "HOME": str(self.home),
            "HOSTLER_HOME": str(self.hostler_home),
            "TMPDIR": str(self.tmp),
            "LANG": "C.UTF-8",
            "PATH": _search_path(programs),
            "GIT_CONFIG_NOSYSTEM": "1",
        }
        self._write(".profile", f"export PATH={shlex.quote(self.env['PATH'])}\n")  # a login shell resets it
        self._set_up_git()
        self.env |= _CLAUDE_ENV | {"ANTHROPIC_BASE_URL": model_url}
        self._write(".claude/settings.json", "{}\n")
        self._write(".codex/config.toml", _CODEX_CONFIG.format(url=model_url, key=_KEY))
        self._set_up_opencode(model_url)
        self._write(".gemini/settings.json", json.dumps(_GEMINI_SETTINGS))
        self.env["GOOGLE_GEMINI_BASE_URL"] = model_url

    @contextmanager
    def active(self) -> Iterator[None]:
        """Make `env` this process's whole environment, until the block ends."""
        outer, outer_tmp = dict(os.environ), tempfile.tempdir
        replace_environment(self.env)
        tempfile.tempdir = None  # it remembers TMPDIR
        try:
            yield
        finally:
            replace_environment(outer)
            tempfile.tempdir = outer_tmp

    def _set_up_git(self) -> None:
        self._write(".gitconfig", _GIT_CONFIG)
        (self.workspace / "README.md").write_text("# Workspace\n")
        for command in ["init"], ["add", "."], ["-c", "maintenance.auto=false", "commit", "-m", "Begin"]:
            subprocess.run(["git", *command], cwd=self.workspace, env=self.env, check=True, stdout=subprocess.DEVNULL)

    def _set_up_opencode(self, model_url: str) -> None:
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "name": "Scripted",
            "options": {"baseURL": f"{model_url}/v1", "apiKey": _KEY},
            "models": {"model": _OPENCODE_MODEL},
        }
        config = {
            "$schema": "https://opencode.ai/config.json",  # OpenCode rewrites a file that lacks it
            "model": "scripted/model",
            "provider": {"scripted": provider},
            "autoupdate": False,
            "snapshot": False,
        }
        self._write(".config/opencode/opencode.json", json.dumps(config, indent=2))
        # OpenCode fetches its plugin package from npm unless these two say that it is there.
        lock = {"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}
        self._write(".config/opencode/package-lock.json", json.dumps(lock))
        (self.home / ".config/opencode/node_modules").mkdir()
        catalog = self._write(".config/opencode/models.json", "{}\n")
        self.env |= {"OPENCODE_DISABLE_MODELS_FETCH": "1", "OPENCODE_MODELS_PATH": str(catalog)}

    def _write(self, name: str, text: str) -> Path:
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path


def replace_environment(env: Mapping[str, str]) -> None:
    os.environ.clear()
    os.environ.update(env)


def directories_of(*programs: str) -> list[Path]:
    """Where on `PATH` those of `programs` are that are installed."""
    return [Path(found).parent for found in map(shutil.which, programs) if found]


def _search_path(programs: Sequence[Path]) -> str:
    directories = [*programs, Path(sys.executable).parent, *directories_of("node", "git", "rg", "bwrap")]
    return os.pathsep.join(dict.fromkeys([*(str(each.absolute()) for each in directories), "/usr/bin", "/bin"]))
