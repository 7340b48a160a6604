"""Brings a worktree's work into its checkout. The merge is made as objects, and no file changes before it is whole."""

import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from hostler.agents.base import Env
from hostler.agents.catalog import is_among, workspace_settings
from hostler.execution import repository
from hostler.execution.defaults import CLAUDE_WORKTREES
from hostler.host.git import checkpoints, worktrees
from hostler.host.git.restoring import is_directory
from hostler.host.git.run import OUR_IDENTITY, Git, listed
from hostler.host.git.trees import Scope
from hostler.model.changes import Merged, Worktree
from hostler.model.errors import GitFailed, InvalidState, MergeConflict, Unsupported, describe_exit
from hostler.store import Record

UNDER_WAY = {
    "MERGE_HEAD": "merge",
    "rebase-merge": "rebase",
    "rebase-apply": "rebase",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "BISECT_LOG": "bisect",
}
# Git, an editor or a shell runs what these say, without being asked.
RUN_LATER = (
    *(".gitattributes", ".gitmodules", ".githooks", ".husky", ".pre-commit-config.yaml", "lefthook.yml"),
    *(".envrc", ".vscode"),
)


async def merge(
    record: Record, message: str | None, scope: Scope, caller: Env | None, check_idle: Callable[[], None]
) -> Merged:
    """`check_idle` raises if the conversation's files may be changing."""
    worktree, name, title = record.worktree, record.id, record.title
    assert worktree
    checkout, own = await _open(worktree, caller)
    branch, before = await _target(checkout)
    checkout.check_movable(branch)
    if own:
        own.check_movable(worktree.branch)
    subject = message or title or f"Work of {worktree.branch}"
    tip, work = await _work(worktree, checkout, own, scope, name, subject)
    if await _is_ancestor(checkout, work, before):
        return Merged(branch=branch, commit=before, files=0)
    after = work
    if (message and work == tip) or not await _is_ancestor(checkout, before, work):
        tree = await _merged_tree(checkout, before, work, branch, name)
        after = await _commit(checkout, tree, message or f"Merge {worktree.branch}\n\n{title}", before, work)
    changes = await worktrees.differences(checkout, before, after)
    await _check_room(worktree, checkout, own, changes)
    run_later = tuple(_run_later(checkout, changes))
    check_idle()
    await _advance(checkout, branch, before, after, f"merge {worktree.branch}")
    if work != tip and (own := await worktrees.git_at(worktree.path, caller)):  # anew: settings may have been merged
        # The next merge begins where this one ended.
        await own.run("update-ref", "-m", "merged", "HEAD", work, tip)
        await own.run("read-tree", "--reset", work)
    return Merged(branch=branch, commit=after, files=len(changes), run_later=run_later)


async def _open(worktree: Worktree, caller: Env | None) -> tuple[Git, Git | None]:
    checkout = await worktrees.git_at(worktree.repository, caller)
    own = await worktrees.git_at(worktree.path, caller)
    if not checkout:
        raise InvalidState(
            f"The repository {worktree.repository} is gone. Put it back; the work is in {worktree.path}."
        )
    if os.path.isdir(worktree.path) and not (own and own.common == checkout.common):
        raise InvalidState(f"{checkout.top} no longer knows the worktree. Copy the work from {worktree.path} by hand.")
    if (await checkout.attempt("-c", "user.useConfigOnly=true", "var", "GIT_COMMITTER_IDENT")).returncode:
        checkout, own = checkout.using(**OUR_IDENTITY), own and own.using(**OUR_IDENTITY)
    return checkout, own


async def _target(checkout: Git) -> tuple[str, str]:
    """The checkout's branch and its commit, if it is ready for a merge."""
    if what := _under_way(checkout):
        raise InvalidState(f"A {what} is under way in {checkout.top}. Finish or abort it, then merge again.")
    ref = os.fsdecode((await checkout.attempt("symbolic-ref", "--quiet", "HEAD")).stdout).removesuffix("\n")
    if not (ref.startswith("refs/heads/") and (commit := await checkout.resolve(ref))):
        raise InvalidState(f"{checkout.top} is on no branch with a commit. Use `git switch`, then merge again.")
    # Without its filter, a file can look changed when it is not. No merge touches such a file.
    changed = await worktrees.uncommitted(checkout, untracked=False)
    if dirty := sorted(set(changed) - set(await checkout.filtered(changed))):
        raise InvalidState(
            f"{checkout.top} has uncommitted changes:{listed(dirty)}Commit or stash them, then merge again."
        )
    return ref.removeprefix("refs/heads/"), commit


def _under_way(git: Git) -> str | None:
    return next((what for marker, what in UNDER_WAY.items() if os.path.lexists(git.directory / marker)), None)


async def _work(
    worktree: Worktree, checkout: Git, own: Git | None, scope: Scope, name: str, subject: str
) -> tuple[str, str]:
    """The worktree's last commit, and one that also has what is uncommitted, to which no branch leads yet."""
    if not (tip := await (own.resolve("HEAD") if own else checkout.resolve(f"refs/heads/{worktree.branch}"))):
        raise InvalidState(f"The branch {worktree.branch} is gone. Bring it back with `git branch`, then merge again.")
    if not own:
        return tip, tip
    if what := _under_way(own) or (await own.run("ls-files", "--unmerged") and "merge"):
        raise MergeConflict(
            f"A {what} is under way in the worktree. Have the agent end it, then merge again:\n"
            f'  hostler send {name} "Finish the {what}, and commit"'
        )
    if os.path.lexists(lock := own.directory / "index.lock"):
        raise InvalidState(f"Git is at work in the worktree, or was killed there. If it is gone, delete {lock}.")
    within = f"/{CLAUDE_WORKTREES}/"
    if nested := [path for path in await worktrees.nested_repositories(own) if within not in f"/{path}"]:
        raise InvalidState(
            f"Git cannot merge the files of a repository inside {worktree.path}:{listed(nested)}"
            "Delete the `.git` of each, or list it in .gitignore, then merge again."
        )
    tree = await checkpoints.snapshot(own, scope=scope)
    is_committed = tree == await own.line("rev-parse", f"{tip}^{{tree}}")
    return tip, tip if is_committed else await _commit(own, tree, subject, tip)


async def _commit(git: Git, tree: str, message: str, *parents: str) -> str:
    text = f"{message.strip()}\n".replace("\0", "").encode(errors="replace")
    return await git.line("commit-tree", *(word for each in parents for word in ("-p", each)), tree, input=text)


async def _is_ancestor(git: Git, older: str, newer: str) -> bool:
    return not (await git.attempt("merge-base", "--is-ancestor", older, newer)).returncode


async def _merged_tree(checkout: Git, before: str, work: str, branch: str, name: str) -> str:
    done = await checkout.attempt("merge-tree", "--write-tree", "-z", "--name-only", "--no-messages", before, work)
    tree, *conflicts = os.fsdecode(done.stdout).removesuffix("\0").split("\0")
    if not tree:
        raise GitFailed(describe_exit("`git merge-tree`", done.returncode, done.stderr))
    if done.returncode:
        raise MergeConflict(
            f"The work conflicts with {branch}, so nothing was changed:{listed(conflicts)}"
            "Have the agent resolve that in its worktree, then merge again:\n"
            f'  hostler send {name} "Commit your work, merge {branch} into it, resolve the conflicts, and commit"'
        )
    return tree


async def _check_room(worktree: Worktree, checkout: Git, own: Git | None, changes: Mapping[str, str]) -> None:
    if filtered := sorted({path for git in (checkout, own) if git for path in await git.filtered(changes)}):
        raise Unsupported(
            f"These files go through a git filter, as with Git LFS, and hostler runs none:{listed(filtered)}"
            f"Commit them in {worktree.path}, then run `git merge {worktree.branch}` yourself."
        )
    obstacles = []  # git itself would write over an ignored file
    for path in dict.fromkeys(_obstacle(checkout.top, path) for path, change in changes.items() if change == "A"):
        if path and is_directory(checkout.top / path):
            obstacles += await checkout.fields("ls-files", "-z", "--others", "--", path)
        elif path and changes.get(path) != "D":
            obstacles.append(path)
    for path in (path for path, change in changes.items() if change == "T" and is_directory(checkout.top / path)):
        obstacles += [f"{path}/{name}" for name in sorted(os.listdir(checkout.top / path))]  # a submodule's
    if obstacles:
        raise InvalidState(
            f"The work would replace untracked files in {checkout.top}:{listed(obstacles)}"
            "Move them away, then merge again."
        )


def _obstacle(top: Path, path: str) -> str | None:
    """What stands where a new file, or one of its directories, is to be."""
    for step in (*reversed(Path(path).parents[:-1]), Path(path)):
        if not is_directory(top / step):
            return str(step) if os.path.lexists(top / step) else None
    return path


def _run_later(checkout: Git, changes: Mapping[str, str]) -> Iterator[str]:
    sources = repository.sources(checkout.common, checkout.top, checkout.env)
    configured = tuple(f"{os.path.realpath(path)}/" for path, _ in sources)
    named = (*RUN_LATER, *workspace_settings())
    for path in changes:
        if is_among(path, named) or f"{checkout.top}/{path}/".startswith(configured):
            yield path


async def _advance(checkout: Git, branch: str, before: str, after: str, reason: str) -> None:
    await checkout.attempt("update-index", "-q", "--refresh")
    await checkout.run("read-tree", "--dry-run", "-m", "-u", before, after)
    try:
        await checkout.run("read-tree", "-m", "-u", before, after)
        await checkout.run("update-ref", "-m", reason, f"refs/heads/{branch}", after, before)
    except BaseException:  # as on a full disk. Only the paths of the merge go back.
        if await checkout.resolve("HEAD") == before:
            await checkout.attempt("read-tree", "-m", "-i", before, after)
            await checkout.attempt("read-tree", "--reset", "-u", after, before)
        raise
