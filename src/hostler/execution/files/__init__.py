"""File calls on this machine: as they are, or from inside a sandbox."""

from hostler.execution.files.local import LocalFiles
from hostler.execution.files.sandbox import HelperEnded, sandboxed

__all__ = ["HelperEnded", "LocalFiles", "sandboxed"]
