"""The reasons that the host itself gives for a turn's end."""

import errno

from hostler.host.diagnostics import log
from hostler.model.errors import AgentFailed, Closed, HostlerError, StoreFailed
from hostler.model.events import Failure, TurnEnded

INTERRUPTED = Failure("interrupted", "The host went down during this turn. Send a prompt to go on.")
WITHDRAWN = Failure("withdrawn", "The prompt was withdrawn before it was sent.")
CLOSED = Failure(Closed.code, "The conversation was closed before this prompt was sent.")
WITH_PARENT = Failure("parent_stopped", "Its director has stopped, and so has it. Send a prompt to go on.")


def never_ran(ended: TurnEnded) -> bool:
    """Whether it was taken out of the queue. Where a director's stop or limit finds a turn running, that is stopped."""
    code = ended.error and ended.error.code
    return code == WITHDRAWN.code or (ended.status == "failed" and code in (CLOSED.code, WITH_PARENT.code, "limit"))


def as_agent_error(error: BaseException) -> HostlerError:
    """Whatever went wrong on the way to or from an agent, as an error that a user can read."""
    if isinstance(error, HostlerError):
        return error
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return StoreFailed(f"A disk is full: {error}. Free some room on it, and send the prompt again.")
    log.error("Unexpected error", exc_info=error)
    return AgentFailed(f"Cannot drive the agent: {type(error).__name__}: {error}. Send the prompt again.")
