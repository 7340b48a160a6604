"""Each operation as one typed request. The socket, the HTTP API and the page's types all derive from these."""
# ruff: noqa: F403, F405

from typing import Any

import msgspec

from hostler.model.errors import Misuse
from hostler.model.events import Event
from hostler.model.nesting import decode_json
from hostler.model.remote import RemoteStatus
from hostler.protocol.base import *
from hostler.protocol.conversations import *
from hostler.protocol.daemon import *
from hostler.protocol.review import *
from hostler.protocol.schedules import *
from hostler.protocol.turns import *
from hostler.protocol.workspaces import *

Streaming = Events | ServeTools | Watch | ReadTerminal | WatchRemote
_ITEMS: dict[type[Operation[Any]], Any] = {
    Events: Event,
    ServeTools: ToolMessage,
    Watch: WatchMessage,
    ReadTerminal: TerminalMessage,
    WatchRemote: RemoteStatus,
}


def item_type(operation: type[Operation[Any]]) -> Any:
    """The type of each line that a `Streaming` operation yields, and `None` for any other."""
    return _ITEMS.get(operation)


def decode(method: str, params: msgspec.Raw) -> Operation[Any]:
    if method not in OPERATIONS:
        raise Misuse(f"There is no operation {method!r}. Choose one of {', '.join(OPERATIONS)}.")
    return decode_json(params, OPERATIONS[method], f"Bad argument for {method}")


OPERATIONS = {method_of(operation): operation for operation in Operation.__subclasses__()}
