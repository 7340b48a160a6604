"""File calls on this machine: as they are, or from inside a sandbox."""

from hostler.execution.files.local import Call, LocalFiles
from hostler.execution.files.sandbox import HelperEnded, open_helper

__all__ = ["Call", "HelperEnded", "LocalFiles", "open_helper"]
