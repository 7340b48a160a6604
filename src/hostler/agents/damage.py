"""Output of an agent's that cannot be taken as it is."""

import json

import msgspec
from msgspec.structs import replace

from hostler.agents.signals import Asked, Signal, Spent
from hostler.model.details import Mcp, Other
from hostler.model.events import Raw, Spend, ToolEnded, ToolStarted
from hostler.model.nesting import TOO_DEEP, too_deep
from hostler.rpc import jsonrpc

_MOST_SPENT = 10**10  # tokens or dollars in one report, so that no sum of them overflows the store
_LOG_FIELDS = {"level", "severity", "msg", "message"}  # no frame that is waited for has one
_LEFT_OUT = f"(left out: it is {TOO_DEEP})"


def whole_characters(data: bytes) -> bytes:
    """JavaScript writes half of a surrogate pair where it has cut a string. msgspec refuses that, and json does not."""
    return json.dumps(json.loads(data), ensure_ascii=False).encode(errors="replace")


def rpc_message(line: bytes) -> jsonrpc.Message:
    """Raises `ValueError` too for a call with no method and a result with no id, which someone is waiting on."""
    try:
        message = jsonrpc.decode(line)
    except msgspec.DecodeError:
        message = jsonrpc.decode(whole_characters(line))
    if message.method is None:
        blank = jsonrpc.Message()
        has_params = message.params not in (blank.params, msgspec.Raw(b"null"))
        if has_params or (message.id is None and message.result != blank.result):
            raise ValueError("It has no method, or no id.")
    return message


def may_be_frame(line: bytes) -> bool:
    """As against what a launcher or a plugin prints, which may be a log in JSON."""
    try:
        return line.startswith(b'{"') and _LOG_FIELDS.isdisjoint(json.loads(line))
    except (ValueError, RecursionError):
        return True


def storable(signal: Signal) -> Signal:
    """Without what the store could not add up, or a client could not read back."""
    match signal:
        case Spent(usage, used, most):
            figures = (*msgspec.structs.astuple(usage), used, most)
            return signal if all(abs(each or 0) < _MOST_SPENT for each in figures) else Spent(Spend())
        case Raw(frame) if too_deep(frame):
            return replace(signal, frame=_LEFT_OUT)
        case ToolStarted() | ToolEnded() | Asked() if isinstance(detail := signal.detail, Mcp | Other):
            return replace(signal, detail=replace(detail, input=_LEFT_OUT)) if too_deep(detail.input) else signal
    return signal
