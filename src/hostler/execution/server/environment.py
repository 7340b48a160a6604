"""What a client is told of this machine, and what a child inherits from the server."""

import os
import pwd
import re
import shutil
import sys
import tempfile
from collections.abc import Mapping
from fnmatch import translate
from functools import lru_cache

from hostler.execution import wire
from hostler.version import __version__

SHELLS = ("bash", "zsh", "sh")  # those that Codex can drive, best first
CORE = ("PATH", "SHELL", "TMPDIR", "TEMP", "TMP", "HOME", "LANG", "LC_ALL", "LC_CTYPE", "LOGNAME", "USER")
SECRETS = ("*KEY*", "*SECRET*", "*TOKEN*")
CAPABILITIES = {
    "fsMetadataBatch": True,
    "fsWatchMissing": False,  # it works, but a fresh look costs Codex next to nothing here and is never stale
    "environmentConfigRead": True,
    "sandboxedFileStreaming": True,
    "fileWriteStreaming": True,
    "linuxRootWritePreservesDevices": sys.platform == "linux",
    "hostler": True,
}


def describe(
    *, one_connection: bool = False, cwd: str | None = None, program: str | None = None
) -> wire.EnvironmentInfo:
    shell = _shell()
    return wire.EnvironmentInfo(
        wire.Shell(os.path.basename(shell), shell),
        cwd=wire.to_uri(cwd or os.getcwd()),
        executor_version=__version__,
        provider_id="hostler",
        platform_os="macos" if sys.platform == "darwin" else sys.platform,
        user_home_dir=wire.to_uri(os.path.expanduser("~")),
        temp_dir=wire.to_uri(tempfile.gettempdir()),
        temporary_directories=[wire.to_uri(path) for path in [os.environ.get("TMPDIR", "")] if os.path.isabs(path)],
        prepend_path_dirs=[],
        capabilities=CAPABILITIES | {"endsWithConnection": one_connection},
        hostler_program=os.path.abspath(sys.argv[0]) if os.path.basename(sys.argv[0]) == "hostler" else program,
    )


def child_environment(own: Mapping[str, str], policy: wire.EnvPolicy | None) -> dict[str, str]:
    if policy is None:
        return {}
    excluded = _any_of(*policy.exclude, *(() if policy.ignore_default_excludes else SECRETS))
    included = _any_of(*policy.include_only or ["*"])
    inherited = (name for name in own if policy.inherit == "all" or (policy.inherit == "core" and name.upper() in CORE))
    env = {name: own[name] for name in inherited if not excluded.match(name.upper())} | policy.set
    return {name: env[name] for name in env if included.match(name.upper())}


@lru_cache(16)
def _any_of(*patterns: str) -> re.Pattern[str]:
    """Only `*` and `?` are special."""
    return re.compile("|".join(translate(pattern.upper().replace("[", "[[]")) for pattern in patterns) or "(?!)")


def _shell() -> str:
    try:
        own = pwd.getpwuid(os.getuid()).pw_shell
    except KeyError:
        own = ""
    if os.path.basename(own) in SHELLS and os.access(own, os.X_OK):
        return own
    return next(filter(None, map(shutil.which, SHELLS)), "/bin/sh")
