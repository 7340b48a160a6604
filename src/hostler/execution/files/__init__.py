"""File calls on this machine: as they are, or from inside a sandbox."""

from hostler.execution.files.local import LocalFiles
from hostler.execution.files.sandbox import sandboxed

__all__ = ["LocalFiles", "sandboxed"]
