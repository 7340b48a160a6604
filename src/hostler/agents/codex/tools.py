"""Codex's tool items in hostler's terms."""

import json
import os
import re
import shlex

from hostler.agents.codex.frames import Change, Item, McpResult
from hostler.model.details import Delegate, Edit, Fetch, Mcp, Plain, Read, Search, Shell, ToolDetail
from hostler.model.events import ToolEnded, ToolStarted

# One piece of a word as Codex quotes it: in single quotes, in double quotes, or bare.
_PIECE = r"""'([^']*+)'|"((?:[^"\\]++|\\.)*+)"|([^\s'"\\]++)"""
_WRAPPED = re.compile(rf"(?:/usr|/usr/local|/opt/homebrew)?/bin/(?:ba|z)?sh -l?c ((?:{_PIECE})+)", re.DOTALL)
# A lone `cat`, or a search with no long option (`rg --pre` runs a program), and with nothing for the shell to expand.
_ONLY_LOOKS = re.compile(r"""(?:cat|rg|grep)(?: (?:-[a-zA-Z]+|[\w./][\w./-]*+|'[^'-][^']*+'|"[^"$`\\-][^"$`\\]*+"))+""")


def started(item: Item, workspace: str) -> ToolStarted | None:
    """None if the item is no tool call that hostler knows."""
    if _spawns(item):
        return ToolStarted(item.id, "spawn_agent", delegation(item))
    match item.type:
        case "commandExecution":
            return ToolStarted(item.id, "exec_command", _command(item, workspace))
        case "fileChange":
            return ToolStarted(item.id, "apply_patch", edit(item.changes, workspace))
        case "mcpToolCall":
            return ToolStarted(item.id, mcp_name(item.server, item.tool), Mcp(item.server, item.tool, item.arguments))
        case "webSearch":
            return ToolStarted(item.id, "web_search", _web(item))
        case "imageView":
            return ToolStarted(item.id, "view_image", Read(item.path))
        case "imageGeneration":
            return ToolStarted(item.id, "image_generation", Plain("Generate an image"))
        case "sleep":
            return ToolStarted(item.id, "sleep", Plain("Wait"))
        case "collabAgentToolCall":
            return ToolStarted(item.id, item.tool, Plain(item.prompt or "Subagents"))
        case "subAgentActivity":
            return ToolStarted(item.id, "subagent", Plain(f"{item.agent_path}: {item.kind}"))
    return None


def ended(item: Item) -> ToolEnded:
    if item.status == "completed" and _spawns(item):
        return ToolEnded(item.id, "completed", detail=delegation(item))
    output = _output(item)
    detail = _web(item) if item.type == "webSearch" else None  # the query is known only now
    if item.status == "completed":
        return ToolEnded(item.id, "completed", output, detail=detail)
    if item.status == "interrupted":
        return ToolEnded(item.id, "stopped", output)
    error = item.error.message if item.error else f"Exit code {item.exit_code}" if item.exit_code else item.status
    return ToolEnded(item.id, "failed", output, error)


def spawned(item: Item) -> str | None:
    """The thread of the subagent that this call has made."""
    return next(iter(item.receiver_thread_ids), item.agent_thread_id) if _spawns(item) else None


def delegation(item: Item) -> Delegate:
    """The newer tools encrypt a task's text, and give only its name."""
    return Delegate("default", item.prompt or item.agent_path.rpartition("/")[2], spawned(item))


def mcp_name(server: str, tool: object) -> str:
    return f"mcp__{server}__{tool}"


def shell(command: str, cwd: str | None, workspace: str) -> Shell:
    """The script without the system shell that Codex wraps it in. Any other command line is shown whole."""
    if wrapped := _WRAPPED.fullmatch(command):
        pieces = re.findall(_PIECE, wrapped[1], re.DOTALL)
        command = "".join(single + re.sub(r'\\([$`"\\])', r"\1", double) + bare for single, double, bare in pieces)
    if cwd and os.path.normpath(cwd) != workspace:
        command = f"cd {shlex.quote(cwd)} && {command}"
    return Shell(command)


def edit(changes: tuple[Change, ...], workspace: str) -> Edit:
    paths = [path for change in changes for path in (change.path, change.kind.move_path) if path] or [""]
    return Edit(paths[0], "".join(_diff(change, workspace) for change in changes), tuple(paths[1:]))


def _spawns(item: Item) -> bool:
    return (item.type, item.tool or item.kind) in (
        ("collabAgentToolCall", "spawnAgent"),
        ("subAgentActivity", "started"),
    )


def _command(item: Item, workspace: str) -> ToolDetail:
    detail = shell(item.command, item.cwd, workspace)
    if len(item.command_actions) == 1 and _ONLY_LOOKS.fullmatch(detail.command):
        (action,) = item.command_actions
        if action.type == "read" and action.path:
            return Read(action.path)
        if action.type == "search" and action.query:
            return Search(action.query)
    return detail


def _web(item: Item) -> ToolDetail:
    return Fetch(item.action.url) if item.action and item.action.url else Search(item.query)


def _output(item: Item) -> str:
    if isinstance(item.result, McpResult):
        return "\n".join(block.text or f"[{block.type}]" for block in item.result.content)
    answers = (state.message for state in item.agents_states.values())
    return item.aggregated_output or "\n".join(filter(None, answers))


def _diff(change: Change, workspace: str) -> str:
    moved = change.kind.move_path
    old, new = _label("a/", change.path, workspace), _label("b/", moved or change.path, workspace)
    if change.kind.type == "add":
        return f"--- /dev/null\n+++ {new}\n{_whole_file('+', change.diff)}"
    if change.kind.type == "delete":
        return f"--- {old}\n+++ /dev/null\n{_whole_file('-', change.diff)}"
    diff = f"--- {old}\n+++ {new}\n" + change.diff.removesuffix(f"\n\nMoved to: {moved}")
    if not moved:
        return diff
    source, target = _label("", change.path, workspace), _label("", moved, workspace)
    return f"diff --git {old} {new}\nrename from {source}\nrename to {target}\n{diff}"


def _whole_file(sign: str, content: str) -> str:
    if not content:
        return ""
    lines = content.removesuffix("\n").split("\n")
    span = f"1,{len(lines)}"
    header = f"@@ -0,0 +{span} @@\n" if sign == "+" else f"@@ -{span} +0,0 @@\n"
    footer = "" if content.endswith("\n") else "\\ No newline at end of file\n"
    return header + "".join(f"{sign}{line}\n" for line in lines) + footer


def _label(side: str, path: str, workspace: str) -> str:
    label = side + path.removeprefix(workspace + "/") if path.startswith(workspace + "/") else path
    return label if label.isprintable() else json.dumps(label, ensure_ascii=False)
