"""What the holder of a token may ask.

Each operation names its scope. Beyond that, `converse` must not run code outside the sandbox, so it reaches only
conversations in its own workspaces that have nothing but the plain settings.
"""

import os
from typing import Any

from msgspec.structs import replace

from hostler import protocol as ops
from hostler.daemon.tokens import Grant
from hostler.host.core import Core
from hostler.model.errors import NotAllowed
from hostler.model.services import Scope
from hostler.model.settings import Settings
from hostler.store import Record

# Any other setting, also a future one, must have its default. Python tools run in their owner's process.
PLAIN_SETTINGS = (
    *("agent", "model", "mode", "effort", "approve", "sandbox", "persistent", "instructions"),
    *("allowed_tools", "turn_limits", "limits", "on_usage_limit"),
)


def permitted(core: Core, grant: Grant, operation: ops.Operation[Any]) -> ops.Operation[Any]:
    """`operation` as it may be carried out, or `NotAllowed`. Start it before the next `await`."""
    needed = _scope_of(operation)
    if not grant.covers(needed):
        method = ops.method_of(type(operation))
        raise NotAllowed(f"{method} needs the scope `{needed}`, and this token has `{grant.scope}`.")
    if getattr(operation, "on", None):
        raise NotAllowed("No token may name a target, since that can be a command. Begin the conversation without one.")
    if hasattr(operation, "environment"):  # a PATH or LD_PRELOAD would choose the program that starts the sandbox
        operation = replace(operation, environment=None)
    return _confined(core, grant, operation) if needed == "converse" and grant.scope != "admin" else operation


def _scope_of(operation: ops.Operation[Any]) -> Scope:
    return "admin" if operation == ops.DaemonStatus(stay=True) else operation.scope


def _confined(core: Core, grant: Grant, operation: ops.Operation[Any]) -> ops.Operation[Any]:
    match operation:
        case ops.OpenWorkspace(path):
            _check_place(grant, path)
        case ops.Create(cwd, settings):
            _check_place(grant, cwd)
            _check_settings(settings)
        case ops.ReadOffer(_, cwd, sandbox):
            _check_settings(Settings(sandbox=sandbox))
            if cwd:
                _check_place(grant, cwd)
        case ops.Respond(request):
            for conversation in core.active:
                if any(each.startswith(request.lower()) for each in conversation.requests.open):
                    _check_conversation(grant, conversation.record)
        case _ if name := getattr(operation, "conversation", None):
            record = core.find(name).record
            _check_conversation(grant, record)
            if isinstance(operation, ops.Remove) and record.turns:
                raise NotAllowed("Removing a conversation that has turns needs the scope `admin`. Archive it instead.")
            return replace(operation, conversation=record.id)
        case _:
            raise NotAllowed(f"{ops.method_of(type(operation))} names no conversation, so it needs the scope `admin`.")
    return operation


def _check_conversation(grant: Grant, record: Record) -> None:
    if record.on:
        raise NotAllowed(f"{record.id} is on another machine, so it needs the scope `admin`.")
    _check_place(grant, record.root)
    _check_settings(record.settings)


def _check_place(grant: Grant, path: str) -> None:
    """Only the very directory: one below it could be `.git/hooks`, or a link that an agent has made."""
    if not any(path.rstrip("/") in (each, os.path.realpath(each)) for each in grant.workspaces):
        raise NotAllowed(f"{path} is not a workspace of this token. Add it to the sidecar's `workspaces`.")


def _check_settings(settings: Settings) -> None:
    default = Settings()
    beyond = [
        name
        for name in settings.__struct_fields__
        if name not in PLAIN_SETTINGS and getattr(settings, name) != getattr(default, name)
    ]
    if beyond or settings.sandbox == "off":
        what = f"`{beyond[0]}`" if beyond else "no sandbox"
        raise NotAllowed(f"A conversation with {what} can reach beyond the sandbox, so it needs the scope `admin`.")
