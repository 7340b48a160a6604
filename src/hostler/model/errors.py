"""Every error that hostler raises on purpose. Each has a stable code, so it is the same class over a socket.

A message says what happened, then what to do next. It is redacted, since it may quote a program or a setting.
"""

from __future__ import annotations

TYPE_CHECKING = False  # `typing` costs the quick commands a tenth of their time
if TYPE_CHECKING:
    from hostler.model.events import TurnEnded


class HostlerError(Exception):
    code = "error"

    def __init__(self, message: str = "") -> None:
        from hostler.model.redaction import redact  # a quick command that succeeds does without it

        # A path that is not UTF-8 could not be sent as JSON.
        super().__init__(redact(message).encode(errors="backslashreplace").decode())


class Misuse(HostlerError):
    """An argument that can never be right."""

    code = "misuse"


class BadConfig(Misuse):
    code = "bad_config"


class NotFound(HostlerError):
    """No conversation, turn or request has that id, or several begin with it."""

    code = "not_found"


class Unsupported(HostlerError):
    """The agent cannot do what was asked."""

    code = "unsupported"


class Closed(HostlerError):
    """The conversation is archived, or its host has shut down."""

    code = "closed"


class RequestNotOpen(HostlerError):
    """The request was already answered, or has expired."""

    code = "request_not_open"


class TurnNotRunning(HostlerError):
    """A steer came too late for its turn. It did not reach the agent, so it can be sent as a prompt instead."""

    code = "turn_not_running"


class InvalidState(HostlerError):
    """Things are no longer as the call expects, as when a workspace's link leads somewhere new."""

    code = "invalid_state"


class MergeConflict(InvalidState):
    """A worktree's work cannot be merged until a conflict is resolved there, which its agent can do."""

    code = "merge_conflict"


class UnmergedWork(InvalidState):
    """Removing the conversation would lose work in its worktree."""

    code = "unmerged_work"


class KeyReused(HostlerError):
    """An idempotency key came again with another call."""

    code = "key_reused"


class OutcomeUnknown(HostlerError):
    """The first call with this idempotency key was cut short, and is not made again."""

    code = "outcome_unknown"


class TimedOut(HostlerError):
    code = "timed_out"


class SpawnFailed(HostlerError):
    """A program could not be started."""

    code = "spawn_failed"


class ServiceFailed(HostlerError):
    """A supervised service did not become healthy, or its restarts are paused."""

    code = "service_failed"


class NotAllowed(HostlerError):
    """The token is unknown, or its scope does not cover the call."""

    code = "not_allowed"


class StdinClosed(HostlerError):
    code = "stdin_closed"


class SandboxUnavailable(HostlerError):
    code = "sandbox_unavailable"


class AgentNotFound(HostlerError):
    code = "agent_not_found"


class AgentFailed(HostlerError):
    """The agent refused a call, or broke its own protocol."""

    code = "agent_failed"


class AgentExited(AgentFailed):
    code = "agent_exited"
    exit_code: int | None = None


class SessionLost(AgentFailed):
    """The agent has no transcript of the session that it was asked to resume."""

    code = "session_lost"


class NotLoggedIn(HostlerError):
    code = "not_logged_in"


class TooLarge(HostlerError):
    """Input past one of the stated limits."""

    code = "too_large"


class StoreFailed(HostlerError):
    """The store cannot be opened or written, as on a full disk."""

    code = "store_failed"


class GitFailed(HostlerError):
    """Git is missing or too old, or one of its commands failed."""

    code = "git_failed"


class SetupFailed(HostlerError):
    """A worktree's set-up command failed, and the worktree was removed."""

    code = "setup_failed"


class HomeInUse(HostlerError):
    """Another host owns this home."""

    code = "home_in_use"


class Disconnected(HostlerError):
    """The daemon cannot be reached, or went away during a call."""

    code = "disconnected"


class TurnFailed(HostlerError):
    """Raised by `hostler.run` for a turn that did not complete."""

    code = "turn_failed"
    result: TurnEnded


def describe_exit(who: str, code: int, stderr: bytes, otherwise: str = "") -> str:
    """How a program ended, and its last words. `otherwise` follows if it had none."""
    how = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
    said = stderr.decode(errors="replace").strip()
    return f"{who} {how}. It said:\n{said}" if said else f"{who} {how}. {otherwise}".rstrip()


def from_code(code: str, message: str) -> HostlerError:
    """Rebuild an error that crossed a socket."""
    classes = [HostlerError]
    for known in classes:
        if known.code == code:
            return known(message)
        classes += known.__subclasses__()
    return HostlerError(message)
