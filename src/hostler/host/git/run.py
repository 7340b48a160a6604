"""The one way in which hostler runs git. An agent can write to a repository, so git runs nothing that one names.

Hooks, filters and merge drivers are turned off, and git can start no program by name, not even itself. So a command
that would look into a nested repository (`add`, or `status` and `diff` without `--ignore-submodules=dirty`) fails
there, and never acts on that repository's settings. Use plumbing, which also ignores `textconv` and `diff.external`.
"""

import asyncio
import functools
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from hostler.agents.environment import umask_in
from hostler.execution import repository
from hostler.model.errors import GitFailed, describe_exit
from hostler.process import Command
from hostler.process.brief import run_briefly

OLDEST = (2, 38)  # for `merge-tree --write-tree`
MAX_SECONDS = 600  # a pipe in the place of one of its files would keep git waiting
MAX_NAMED = 20
NOWHERE = "/dev/null/none"
INHERITED = r"HOME|XDG_CONFIG_HOME|TZ|EMAIL|GIT_CONFIG_(GLOBAL|SYSTEM|NOSYSTEM)|GIT_(AUTHOR|COMMITTER)_(NAME|EMAIL)"
VARIABLES = {
    "PATH": NOWHERE,
    "GIT_EXEC_PATH": NOWHERE,
    "GIT_ALLOW_PROTOCOL": "",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_GRAFT_FILE": NOWHERE,
    "GIT_LITERAL_PATHSPECS": "1",
    "GIT_OPTIONAL_LOCKS": "0",
    "LC_ALL": "C",
}
SETTINGS = {
    "core.hooksPath": NOWHERE,
    "core.fsmonitor": "false",
    "core.splitIndex": "false",
    "commit.gpgSign": "false",
    "log.showSignature": "false",
    "submodule.recurse": "false",
    "maintenance.auto": "false",
    "gc.auto": "0",
}
# What takes the place of each program that a setting can name. A merge driver that fails makes a conflict.
DISARMED = {"clean": "", "smudge": "", "process": "", "required": "false", "driver": "exit 1"}
DRIVERS = r"^(filter\..*\.(clean|smudge|process|required)|merge\..*\.driver)$"
OUR_IDENTITY = {
    f"GIT_{who}_{part}": value
    for who in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "hostler"), ("EMAIL", "hostler@localhost"))
}


class Git(Struct, frozen=True):
    """Git in one checkout. Made by `find`, and kept no longer than one operation."""

    top: Path
    directory: Path  # with this checkout's HEAD and index
    common: Path  # with the objects and branches
    env: Mapping[str, str]
    umask: int
    filters: frozenset[str] = frozenset()  # those that are configured, such as `lfs`. None of them is run.

    def using(self, **variables: str | Path) -> "Git":
        """With more in its environment, as in `using(GIT_INDEX_FILE=path, **OUR_IDENTITY)`."""
        return replace(self, env={**self.env, **{name: str(value) for name, value in variables.items()}})

    def storing_in(self, objects: Path) -> "Git":
        """It reads the repository's objects too, but adds none to them."""
        objects.mkdir(0o700, exist_ok=True)
        quoted = re.sub(r'["\\]', r"\\\g<0>", str(self.common / "objects"))
        return self.using(GIT_OBJECT_DIRECTORY=objects, GIT_ALTERNATE_OBJECT_DIRECTORIES=f'"{quoted}"')

    def check_movable(self, branch: str) -> None:
        """Git would follow a link among these files, and add a line to whatever it leads to."""
        own = (self.directory / "logs" / name for name in ("HEAD", "ORIG_HEAD"))
        for path in (*own, *(self.common / each / branch for each in ("refs/heads", "logs/refs/heads"))):
            if not Path(real := os.path.realpath(path)).is_relative_to(os.path.realpath(self.common)) or os.path.islink(
                path
            ):
                raise GitFailed(f"{path} leads to {real}, through a link that git never makes. Delete the link.")

    async def attempt(
        self, *args: str, input: bytes = b"", limit: int = sys.maxsize
    ) -> subprocess.CompletedProcess[bytes]:
        """Run in `top`, whatever the exit code. It is stopped once it has put out `limit` bytes."""
        try:
            async with asyncio.timeout(MAX_SECONDS):
                command = Command([program(), *args], self.top, self.env, umask=self.umask)
                return await run_briefly(command, input, limit)
        except TimeoutError:
            raise GitFailed(f"`git {args[0]}` did not end within {MAX_SECONDS} s in {self.top}.") from None
        except OSError as error:
            raise GitFailed(f"Cannot run git in {self.top}: {error.strerror}.") from error

    async def run(self, *args: str, input: bytes = b"", limit: int = sys.maxsize) -> bytes:
        """Its output, or the first `limit` bytes of it. Raises `GitFailed`."""
        done = await self.attempt(*args, input=input, limit=limit)
        if done.returncode and len(done.stdout) < limit:
            raise GitFailed(describe_exit(f"In {self.top}, `git {args[0]}`", done.returncode, done.stderr))
        return done.stdout

    async def line(self, *args: str, input: bytes = b"") -> str:
        return os.fsdecode(await self.run(*args, input=input)).removesuffix("\n")

    async def fields(self, *args: str, input: bytes = b"") -> list[str]:
        """The output of a command that was given `-z`."""
        return os.fsdecode(await self.run(*args, input=input)).split("\0")[:-1]

    async def resolve(self, name: str) -> str | None:
        """The commit that `name` stands for, if any."""
        done = await self.attempt("rev-parse", "--quiet", "--verify", "--end-of-options", f"{name}^{{commit}}")
        return done.stdout.decode().strip() or None

    async def filtered(self, paths: Iterable[str]) -> dict[str, str]:
        """The filter of each of `paths` that the user's own git stores in another form, as with LFS or git-crypt."""
        if not (self.filters and (asked := joined(paths))):
            return {}
        found = await self.fields("check-attr", "-z", "--stdin", "filter", input=asked)
        return {path: name for path, name in zip(found[::3], found[2::3], strict=True) if name in self.filters}


async def find(place: Path | str, caller: Mapping[str, str] | None = None) -> Git | None:
    """Git in the checkout that holds `place`, with the settings of the user whose environment is `caller`.

    `None` if there is no checkout, or if its `.git` file names a repository that does not name it in turn.
    """
    place = Path(os.path.realpath(place))
    top = next((each for each in (place, *place.parents) if os.path.lexists(each / ".git")), None)
    if not (top and os.path.isdir(place) and (common := repository.writable_parts(top, top)[0])):
        return None
    directory = common if os.path.isdir(top / ".git") else repository.pointed_at(top / ".git")
    if not os.path.isfile(directory / "HEAD"):
        return None
    if os.path.islink(directory / "index"):  # git would write wherever it leads
        raise GitFailed(f"{directory / 'index'} is a link, which git never makes. Delete it, and run `git reset`.")
    caller = os.environ if caller is None else caller
    env = {name: value for name, value in caller.items() if re.fullmatch(INHERITED, name)} | VARIABLES
    git = Git(top, directory, common, env, umask_in(caller))
    git = git.using(GIT_DIR=directory, GIT_COMMON_DIR=common, GIT_WORK_TREE=top)
    listed = await git.attempt("config", "-z", "--name-only", "--get-regexp", DRIVERS)
    drivers = os.fsdecode(listed.stdout).split("\0")[:-1]
    settings = SETTINGS | {key: DISARMED[key.rpartition(".")[2]] for key in drivers}
    variables = {"GIT_CONFIG_COUNT": str(len(settings))}
    for number, (key, value) in enumerate(settings.items()):
        variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    filters = frozenset(key.partition(".")[2].rpartition(".")[0] for key in drivers if key.startswith("filter."))
    return replace(git.using(**variables), filters=filters)


def listed(names: Sequence[str]) -> str:
    """A line for each, to stand in a message."""
    shown = [name if name.isprintable() else ascii(name) for name in names[:MAX_NAMED]]
    more = [f"and {len(names) - MAX_NAMED:,} more"] if len(names) > MAX_NAMED else []
    return "".join(f"\n  {line}" for line in (*shown, *more)) + "\n"


def joined(paths: Iterable[str]) -> bytes:
    """The input of a command that was given `-z --stdin`."""
    return os.fsencode("".join(f"{path}\0" for path in paths))


@functools.cache
def program() -> str:
    """Git's own file. What PATH finds may be a wrapper, which would need a PATH."""
    needed = f"This needs git {OLDEST[0]}.{OLDEST[1]} or later"
    if not (found := shutil.which("git")):
        raise GitFailed(f"{needed}, and there is none on PATH. Install it.")
    version, programs = (
        subprocess.run([found, flag], cwd="/", stdin=subprocess.DEVNULL, capture_output=True, text=True).stdout.strip()
        for flag in ("--version", "--exec-path")
    )
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST:
        raise GitFailed(f"{needed}, and {found} is {version or 'broken'}. Install a newer one.")
    return shutil.which("git", path=programs) or found
