"""What a check leaves behind, such as a report, as apart from the work that it has checked."""

from collections.abc import Set

from hostler.host.git.run import Git
from hostler.host.git.trees import differences

Version = tuple[str, str]  # a path, and the blob that it has


async def made(git: Git, start: str, before: str, after: str, known: Set[Version]) -> set[Version]:
    """By a check that turned the tree `before` into `after`: the untracked files that are no work since `start`.

    So a tracked file that it updates is work, and so is a file of the agent's that it formats. Where it removes
    one, any file that it writes may be that work under another name.
    """
    if not (written := await differences(git, before, after, ".")):
        return set()
    changed = await differences(git, start, before, ".")
    work = {path for path, entry in changed.items() if (path, entry.object) not in known}
    if any(entry.is_deletion for path, entry in written.items() if path in work):
        return set()
    tracked = set(await git.fields("ls-files", "-z"))
    return {
        (path, entry.object)
        for path, entry in written.items()
        if not (path in tracked or path in work or entry.is_deletion)
    }
