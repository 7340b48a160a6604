"""What the holder of a token may ask.

Each operation names its scope. Beyond that, `converse` must not run code outside the sandbox, so it reaches only
conversations in its own workspaces that have nothing but the plain settings.
"""

import os
import sys
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from hostler import protocol as ops
from hostler.agents.catalog import is_among, workspace_settings
from hostler.daemon.tokens import Grant
from hostler.home import PACKAGE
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
    grant.require(needed, ops.method_of(type(operation)))
    if getattr(operation, "on", None):
        raise NotAllowed("No token may name a target, since that can be a command. Begin the conversation without one.")
    operation = ops.without_environment(operation)  # a PATH or LD_PRELOAD would choose what starts the sandbox
    return _confined(core, grant, operation) if needed == "converse" and grant.scope != "admin" else operation


def _scope_of(operation: ops.Operation[Any]) -> Scope:
    return "admin" if operation == ops.DaemonStatus(stay=True) else operation.scope


def _confined(core: Core, grant: Grant, operation: ops.Operation[Any]) -> ops.Operation[Any]:
    match operation:
        case ops.OpenWorkspace(path):
            _check_place(core, grant, path)
        case ops.Create(cwd, settings):
            _check_place(core, grant, cwd)
            _check_settings(settings)
        case ops.ReadOffer(_, cwd, sandbox):
            _check_settings(Settings(sandbox=sandbox))
            if cwd:
                _check_place(core, grant, cwd)
        case ops.Respond(request):
            for conversation in core.active:
                if any(each.startswith(request.lower()) for each in conversation.requests.open):
                    _check_conversation(core, grant, conversation.record)
        case _ if name := getattr(operation, "conversation", None):
            record = core.find(name).record
            _check_conversation(core, grant, record)
            if isinstance(operation, ops.Remove) and record.turns:
                raise NotAllowed("Removing a conversation that has turns needs the scope `admin`. Archive it instead.")
            if isinstance(operation, ops.Remove) and operation.force:
                raise NotAllowed("`force` throws work away, so it needs the scope `admin`. Archive it instead.")
            return replace(operation, conversation=record.id)
        case _:
            raise NotAllowed(f"{ops.method_of(type(operation))} names no conversation, so it needs the scope `admin`.")
    return operation


def _check_conversation(core: Core, grant: Grant, record: Record) -> None:
    if record.on:
        raise NotAllowed(f"{record.id} is on another machine, so it needs the scope `admin`.")
    _check_place(core, grant, record.project)
    _check_settings(record.settings)
    if conversation := core.loaded(record.id):
        _check_settings(Settings(mcp_servers=conversation.slot.tools.lent))


def _check_place(core: Core, grant: Grant, path: str) -> None:
    """Only the very directory: one below it could be `.git/hooks`, or a link that an agent has made."""
    if not grant.workspaces:
        if os.path.isdir(path) and _holds_settings(core, Path(path).resolve()):
            raise NotAllowed(
                f"{path} is a place for settings or programs that run outside the sandbox. "
                "Choose a project's directory, or make a token that names this one with `--workspace`."
            )
    elif not any(path.rstrip("/") in (each, os.path.realpath(each)) for each in grant.workspaces):
        raise NotAllowed(
            f"{path} is not a workspace of this token. "
            "Add it to the sidecar's `workspaces`, or make a token that names it with `--workspace`."
        )


def _holds_settings(core: Core, place: Path) -> bool:
    """Whether a workspace there would open up what the sandbox of a project keeps read-only."""
    guarded = (*map(str, Path.home().glob(".*")), *core.launcher.home.hidden(), PACKAGE, sys.prefix, sys.base_prefix)
    return is_among(place, (".git", *workspace_settings())) or any(
        place.is_relative_to(os.path.realpath(each)) for each in guarded
    )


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
