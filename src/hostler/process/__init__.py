"""Process trees, on pipes or a PTY, that end with their owner."""

from hostler.process.command import Command
from hostler.process.events import Closed, Exited, Gap, Output, ProcessEvent
from hostler.process.lifeline import NewSocket
from hostler.process.tree import Process, open_process

__all__ = ["Closed", "Command", "Exited", "Gap", "NewSocket", "Output", "Process", "ProcessEvent", "open_process"]
