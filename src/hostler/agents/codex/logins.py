"""Keeps the sandbox's copies of Codex's logins in step with the user's files.

Codex saves a refreshed login by rename, which fails on a mount once the old token is already spent. So it gets a copy,
which only Codex's own file calls can reach.
"""

import asyncio
from base64 import b64encode
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path

import msgspec

from hostler.agents.codex.frames import FileContent
from hostler.agents.files import replace_file
from hostler.execution.filewatch import on_changes
from hostler.model.errors import AgentFailed, Misuse, TooLarge
from hostler.model.nesting import decode_json


class _Account(msgspec.Struct):
    account_id: str | None = None


class _Owner(msgspec.Struct):
    key: str | None = msgspec.field(name="OPENAI_API_KEY", default=None)
    tokens: _Account | None = None


class Logins:
    def __init__(self, paths: Iterable[Path], call: Callable[..., Awaitable[msgspec.Raw]]) -> None:
        self.changed = asyncio.Event()  # to be set when a copy may have changed
        self._call = call
        self._agreed = {path: _read(path) for path in paths}  # what both sides last held
        self._lock = asyncio.Lock()

    async def follow(self) -> None:
        if not self._agreed:
            return
        for path in self._agreed:
            await self._call("fs/watch", watchId=path.name, path=str(path))
        await on_changes(self._agreed, self.sync, changed=self.changed)

    async def sync(self) -> None:
        """If both sides have changed, the user's wins."""
        async with self._lock:
            for path, agreed in self._agreed.items():
                copy, own = await self._copy(path), _read(path)
                if own != agreed:
                    await self._call("fs/writeFile", path=str(path), dataBase64=b64encode(own).decode())
                    self._agreed[path] = own
                elif copy and copy != agreed and _may_be_refresh(agreed, copy):
                    replace_file(path.resolve(), copy, sync=True)
                    self._agreed[path] = copy

    async def _copy(self, path: Path) -> bytes | None:
        """None if a command has removed it, or left anything but a whole JSON object there."""
        try:
            data = decode_json(await self._call("fs/readFile", path=str(path)), FileContent).data_base64
            return data if decode_json(data, dict) else None
        except (AgentFailed, Misuse, TooLarge):
            return None


def _may_be_refresh(old: bytes, new: bytes) -> bool:
    """A refresh changes tokens. It never logs in, or changes the API key or the account."""
    try:
        return decode_json(old, _Owner) == decode_json(new, _Owner)
    except Misuse:
        return False


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:  # the user has logged out
        return b""
