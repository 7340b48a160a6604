"""Which native tool does each step, chosen from those that a request offers."""

import re
import shlex
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from hostler.model.errors import Unsupported
from hostler.testing.apis.codec import ToolCall, new_id, parts, to_json
from hostler.testing.request import Json, Request, Tool
from hostler.testing.steps import Action, Ask, Call, Delegate, Edit, Read, Search, Shell, Todo, Write

_PATIENCE_MS = 600_000

# A step, and for each tool that can do it, best first, that tool's input.
_NATIVE: Mapping[type, Mapping[str, Callable[[Any, Request], Json | str]]] = {
    Shell: {
        "Bash": lambda s, _: {"command": s.command, "timeout": _PATIENCE_MS},
        "bash": lambda s, _: {"command": s.command, "timeout": _PATIENCE_MS},
        "run_shell_command": lambda s, _: {"command": s.command},
        "exec_command": lambda s, _: {"cmd": s.command, "yield_time_ms": _PATIENCE_MS},
    },
    Write: {
        "Write": lambda s, _: {"file_path": str(s.path), "content": s.content},
        "write_file": lambda s, _: {"file_path": str(s.path), "content": s.content},
        "write": lambda s, _: {"filePath": str(s.path), "content": s.content},
        "apply_patch": lambda s, request: _patch(s, request),
    },
    Edit: {
        "Edit": lambda s, _: {"file_path": str(s.path), "old_string": s.old, "new_string": s.new},
        "replace": lambda s, _: {"file_path": str(s.path), "old_string": s.old, "new_string": s.new, "instruction": ""},
        "edit": lambda s, _: {"filePath": str(s.path), "oldString": s.old, "newString": s.new},
        "apply_patch": lambda s, request: _patch(s, request),
    },
    Read: {
        "Read": lambda s, _: {"file_path": str(s.path)},
        "read_file": lambda s, _: {"file_path": str(s.path)},
        "read": lambda s, _: {"filePath": str(s.path)},
    },
    Search: {
        "Grep": lambda s, _: {"pattern": s.pattern, "output_mode": "content"},
        "grep_search": lambda s, _: {"pattern": s.pattern},
        "grep": lambda s, _: {"pattern": s.pattern},
    },
    Todo: {
        "TodoWrite": lambda s, _: {"todos": [{"content": t, "activeForm": t, "status": x} for t, x in s.items]},
        "todowrite": lambda s, _: {"todos": [{"content": t, "priority": "medium", "status": x} for t, x in s.items]},
        "update_plan": lambda s, _: {"plan": [{"step": t, "status": x} for t, x in s.items]},
    },
    Ask: {
        "AskUserQuestion": lambda s, _: _questions(s, multiSelect=False),
        "question": lambda s, _: _questions(s),
        "request_user_input": lambda s, _: _questions(s, id="question"),
    },
    Delegate: {
        "Agent": lambda s, _: {"description": s.description, "prompt": s.prompt, "run_in_background": False},
        "task": lambda s, _: {"description": s.description, "prompt": s.prompt, "subagent_type": "general"},
        "spawn_agent": lambda s, request: _spawn(s, request),
    },
}

# The command that does a step for an agent with no tool for it. Codex treats `apply_patch` as its tool of that name.
_COMMANDS: Mapping[type, Callable[[Any, Request], str]] = {
    Read: lambda s, _: shlex.join(["cat", str(s.path)]),
    Search: lambda s, _: shlex.join(["rg", "-n", "-e", s.pattern, "."]),
    Write: lambda s, request: f"apply_patch <<'PATCH'\n{_patch(s, request)}PATCH",
    Edit: lambda s, request: f"apply_patch <<'PATCH'\n{_patch(s, request)}PATCH",
}

# Tools that an agent runs although it only hints at them: the hint in its instructions, and the tool's namespace.
_DEFERRED = {
    "TodoWrite": ("\nTodoWrite\n", None),
    "request_user_input": ("\n- message_user:", "message_user"),
    "spawn_agent": ("\n- multi_agent_v1:", "multi_agent_v1"),
    "wait_agent": ("\n- multi_agent_v1:", "multi_agent_v1"),
}

# Results that leave a step unfinished. Codex returns from a command after 30 s and from a subagent at once, and with
# older models Claude Code changes no file that it has not read.
_STILL_RUNNING = re.compile(r"Process running with session ID (\d+)")
_SPAWNED = re.compile(r'\{"(agent_id":"(?P<id>[^"]+)|task_name)"')
_UNREAD = "<tool_use_error>File has not been read yet"

# Codex's `exec` runs JavaScript. A command that outlasts one call is polled to its end.
_SCRIPT = """\
// @exec: {{"yield_time_ms": {patience}}}
let result = await tools.{name}({input});
text(result?.output ?? result);
while (result?.session_id) {{
  result = await tools.write_stdin({{session_id: result.session_id, yield_time_ms: {patience}}});
  text(result.output);
}}
"""


def native_call(step: Action, request: Request) -> ToolCall:
    """The call that makes this request's agent do `step`."""
    if isinstance(step, Call):
        return _call("call", _find(step.name, request) or _unlisted(step.name, request), step.input)
    for name, arguments in _NATIVE[type(step)].items():
        if tool := _find(name, request):
            return _call(type(step).__name__.lower(), tool, arguments(step, request))
    if command := _COMMANDS.get(type(step)):
        return native_call(Shell(command(step, request)), request)
    raise Unsupported(
        f"{step} needs one of the tools {', '.join(_NATIVE[type(step)])}, but {request} offers "
        f"{', '.join(request.tools) or 'none'}. Turn the tool on in the agent's settings, or use another step."
    )


def follow_ups(request: Request) -> list[ToolCall]:
    """Calls that finish the last reply's steps, where one call was not enough for this agent."""
    return [call for call_id, result in request.fresh_results.items() for call in _finish(call_id, result, request)]


def _finish(call_id: str, result: str, request: Request) -> list[ToolCall]:
    match call_id.partition("_")[0]:
        case "shell" if session := _STILL_RUNNING.search(result.partition("\nOutput:")[0]):
            poll = {"session_id": int(session[1]), "yield_time_ms": _PATIENCE_MS}
            return [_call("shell", request.offered["write_stdin"], poll)]
        case "delegate" if (spawned := _SPAWNED.match(result)) and (wait := _find("wait_agent", request)):
            targets = {"targets": [spawned["id"]]} if spawned["id"] else {}
            return [_call("wait", wait, {"timeout_ms": _PATIENCE_MS, **targets})]
        case "edit" | "write" if result.startswith(_UNREAD):
            blocks = (block for message in request.body["messages"] for block in parts(message["content"]))
            refused = next(block for block in blocks if block.get("id") == call_id)
            read = native_call(Read(refused["input"]["file_path"]), request)
            return [read, _call("again", Tool(refused["name"]), refused["input"])]
    return []


def _find(name: str, request: Request) -> Tool | None:
    if name in request.offered:
        return request.offered[name]
    if name in _DEFERRED and _DEFERRED[name][0] in request.text:
        return Tool(name, namespace=_DEFERRED[name][1])
    return None


def _unlisted(name: str, request: Request) -> Tool:
    """A tool that the agent may have without listing it. Codex keeps those in a namespace, or behind `exec`."""
    if request.api == "responses" and "." in name:
        namespace, _, name = name.partition(".")
        return Tool(name, namespace=namespace)
    return Tool(name, scripted=any(tool.scripted for tool in request.offered.values()))


def _call(purpose: str, tool: Tool, arguments: Mapping[str, Any] | str) -> ToolCall:
    """The purpose goes into the id, so that `follow_ups` knows a result's step without keeping state."""
    if tool.scripted:
        script = _SCRIPT.format(name=tool.name, input=to_json(arguments), patience=_PATIENCE_MS)
        return ToolCall(new_id(purpose), "exec", script)
    return ToolCall(new_id(purpose), tool.name, arguments, tool.namespace)


def _questions(ask: Ask, **extra: object) -> Json:
    options = [{"label": option, "description": option} for option in ask.options]
    return {"questions": [{"question": ask.question, "header": ask.header, "options": options, **extra}]}


def _spawn(step: Delegate, request: Request) -> Json:
    tool = request.offered.get("spawn_agent")
    if tool and "task_name" in tool.parameters:
        name = re.sub(r"[^a-z0-9]+", "_", step.description.lower())
        return {"message": step.prompt, "task_name": new_id(name), "fork_turns": "none"}
    return {"message": step.prompt}


def _patch(step: Write | Edit, request: Request) -> str:
    if isinstance(step, Write):
        change = f"*** Add File: {step.path}\n{_marked('+', step.content)}"
    else:
        old, new = _whole_lines(step, request)
        change = f"*** Update File: {step.path}\n@@\n{_marked('-', old)}{_marked('+', new)}"
    return f"*** Begin Patch\n{change}*** End Patch\n"


def _whole_lines(edit: Edit, request: Request) -> tuple[str, str]:
    """A patch replaces whole lines, so widen the edit by the rest of its lines in the file."""
    cwd = re.findall(r"<cwd>(.*)</cwd>", request.text)[-1:]
    with suppress(OSError):  # the agent reports a missing file in its own way
        before, found, after = Path(*cwd, edit.path).read_text().partition(edit.old)
        if found:
            head, tail = before.rpartition("\n")[2], "".join(after.partition("\n")[:2])
            if found.endswith("\n") and edit.new.endswith("\n"):
                tail = ""
            return head + edit.old + tail, head + edit.new + tail
    return edit.old, edit.new


def _marked(mark: str, text: str) -> str:
    return "".join(f"{mark}{line}\n" for line in text.removesuffix("\n").split("\n")) if text else ""
