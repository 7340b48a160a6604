"""A deputy's watch for what its agent plants. A look that a lost connection prevents is made up by the next deputy."""

import asyncio
import os
from contextlib import suppress
from pathlib import Path

from hostler.host.handle import Handle
from hostler.host.planted import Watch
from hostler.model.events import Notice
from hostler.store import Record


class Sentry:
    """The file `unchecked` exists while a look is due, and its time is that from which changes count."""

    def __init__(self, record: Record, unchecked: Path) -> None:
        self._record = record
        self._unchecked = unchecked
        self._watch = Watch(record.root)
        self._due = self._warm = False

    async def catch_up(self) -> list[Notice]:
        if not self._unchecked.exists():
            return []
        missed = Watch(self._record.root)
        missed.since = self._unchecked.stat().st_mtime_ns
        found = await asyncio.to_thread(missed.check, None, False, os.environ)
        self._unchecked.unlink()
        return found

    def saw_tool(self) -> None:
        if self._due or self._record.settings.sandbox != "workspace":
            return
        self._due = True
        with suppress(OSError):  # on a full disk, this deputy still looks
            self._unchecked.touch()
            os.utime(self._unchecked, ns=(self._watch.since, self._watch.since))
        if not self._warm:  # the first walk is the long one, so it runs while the tool does
            self._warm = True
            asyncio.get_running_loop().run_in_executor(None, self._watch.warm_up)

    async def look(self, agent: Handle) -> list[Notice]:
        if not self._due:
            return []
        self._due = False
        found = await agent.planted(self._watch)
        if not self._due:
            self._unchecked.unlink(missing_ok=True)
        return found
