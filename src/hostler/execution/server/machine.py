"""What every connection shares: the executor, and the places that no sandbox may see."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from msgspec import Raw
from msgspec.structs import replace

from hostler.execution import codex_policy, wire
from hostler.execution.files import LocalFiles
from hostler.execution.layout import MASKS
from hostler.execution.local import LocalExecutor
from hostler.execution.policy import Access, Policy

CACHED_POLICIES = 64


class Machine:
    """Whoever holds the token or reaches the socket can run anything unconfined, so both belong in `hidden`."""

    def __init__(self, executor: LocalExecutor, hidden: Iterable[str], info: wire.EnvironmentInfo) -> None:
        self.executor = executor
        self.env = {name: value for name, value in os.environ.items() if not _is_our_token(name)}
        self.info = info
        self._hidden = [Path(path) for path in hidden]
        self._unconfined = executor.files()
        self._guarded: dict[int, tuple[Policy, Policy]] = {}  # the first keeps its id from being reused

    def policy(self, sandbox: Raw, env: Mapping[str, str]) -> Policy | None:
        if sandbox == wire.NULL or not (asked := codex_policy.to_policy(sandbox, env)):
            return None
        if id(asked) not in self._guarded:
            if len(self._guarded) >= CACHED_POLICIES:
                self._guarded.clear()
            paths = dict(asked.paths)
            for path in self._hidden:  # they go last, since of two rules for one place the later wins
                access = paths.pop(path, None)
                paths[path] = access if access in MASKS else Access.HIDDEN
            self._guarded[id(asked)] = asked, replace(asked, paths=paths)
        return self._guarded[id(asked)][1]

    def files(self, sandbox: Raw) -> LocalFiles:
        policy = self.policy(sandbox, self.env)
        return self.executor.files(policy) if policy else self._unconfined


def _is_our_token(name: str) -> bool:
    return name.startswith("HOSTLER_") and "TOKEN" in name
