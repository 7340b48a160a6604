"""The public names, which `hostler` itself hands out."""

import hostler.details as details
import hostler.events as events
from hostler.client.conversations import Conversation, Turn, Workspace
from hostler.client.hosts import Host, connect, run
from hostler.model.errors import (
    AgentExited,
    AgentFailed,
    AgentNotFound,
    BadConfig,
    Closed,
    Disconnected,
    HomeInUse,
    HostlerError,
    Misuse,
    NotFound,
    NotLoggedIn,
    RequestNotOpen,
    SandboxUnavailable,
    SessionLost,
    SpawnFailed,
    StdinClosed,
    StoreFailed,
    TimedOut,
    TooLarge,
    TurnFailed,
    Unsupported,
)
from hostler.model.prompts import Image, Reference
from hostler.model.views import ConversationInfo, RequestInfo

Result = events.TurnEnded

__all__ = [
    "AgentExited",
    "AgentFailed",
    "AgentNotFound",
    "BadConfig",
    "Closed",
    "Conversation",
    "ConversationInfo",
    "Disconnected",
    "HomeInUse",
    "Host",
    "HostlerError",
    "Image",
    "Misuse",
    "NotFound",
    "NotLoggedIn",
    "Reference",
    "RequestInfo",
    "RequestNotOpen",
    "Result",
    "SandboxUnavailable",
    "SessionLost",
    "SpawnFailed",
    "StdinClosed",
    "StoreFailed",
    "TimedOut",
    "TooLarge",
    "Turn",
    "TurnFailed",
    "Unsupported",
    "Workspace",
    "connect",
    "details",
    "events",
    "run",
]
