"""An agent's state directory, as the agent sees it in the sandbox."""

from collections.abc import Collection
from fnmatch import fnmatchcase
from pathlib import Path

from hostler.execution.policy import Access


def private_state(
    directory: Path, *, shared: Collection[str], scratch: Collection[str], settings: Collection[str] = ()
) -> dict[Path, Access]:
    """A private copy of `directory` that ends with the process, so nothing planted in it is ever run.

    The entries named in `shared` (login, transcripts) are the user's own, and writable. Those that match a glob
    in `scratch` start empty. All others (settings, instructions, plugins) are the user's own, and read-only.
    `settings` get that rule even while they are missing, for a system on which no directory can be private.
    """
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    paths = {directory: Access.PRIVATE} | {directory / name: Access.READ for name in settings}
    for entry in directory.iterdir():
        if entry.name in shared:
            paths[entry] = Access.WRITE
        elif not any(fnmatchcase(entry.name, pattern) for pattern in scratch):
            paths[entry] = Access.READ
    return paths
