"""Tokens, and what each one grants. They live as long as the daemon, at most."""

import hmac
import secrets
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import Struct

from hostler.model.errors import NotAllowed
from hostler.model.services import Scope


class Grant(Struct, frozen=True):
    scope: Scope
    workspaces: tuple[str, ...] = ()  # where `converse` holds, by absolute path

    def covers(self, needed: Scope) -> bool:
        return self.scope in (needed, "admin") or (self.scope, needed) == ("converse", "read")


class Tokens:
    def __init__(self) -> None:
        self._grants: list[tuple[bytes, Grant]] = []

    @contextmanager
    def issued(self, grant: Grant) -> Iterator[str]:
        """A new token, which holds until the block ends."""
        token = secrets.token_hex(32)
        self._grants.append(entry := (token.encode(), grant))
        try:
            yield token
        finally:
            self._grants.remove(entry)

    def grant_of(self, token: bytes) -> Grant:
        for known, grant in self._grants:
            if hmac.compare_digest(known, token):
                return grant
        raise NotAllowed("The daemon does not know this token. A sidecar's token ends with its process.")
