"""Where commands run, and what they may touch there."""

from hostler.execution.executor import Executor
from hostler.execution.local import LocalExecutor
from hostler.execution.policy import Access, Policy

__all__ = ["Access", "Executor", "LocalExecutor", "Policy"]
