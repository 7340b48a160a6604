"""A client of an execution server, ours or Codex's."""

from hostler.execution.remote.executor import RemoteExecutor, connect
from hostler.execution.remote.tokens import default_token, read_token

__all__ = ["RemoteExecutor", "connect", "default_token", "read_token"]
