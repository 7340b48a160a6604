"""OpenCode's tool calls and requests, in hostler's terms."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from hostler.agents.opencode import frames
from hostler.agents.signals import Content
from hostler.model import details
from hostler.model.details import Delegate, Edit, Other, ToolDetail
from hostler.model.events import Plan, Step, ToolEnded, ToolOutput, ToolStarted

_PATCHED = re.compile(r"^\*\*\* (?:Add|Update|Delete) File: (.+)$", re.MULTILINE)
_OVERLAP = 1000


def mcp_name(server: str, tool: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", f"{server}_{tool}")


class McpNames:
    """Tells from `SERVER_TOOL` which tool is meant. Of a `known` one, given as `SERVER.TOOL`, the spelling is kept."""

    def __init__(self, servers: Collection[str] = (), known: Collection[str] = ()) -> None:
        self._servers = sorted(servers, key=len, reverse=True)
        self._known = {
            (server, mcp_name("", tool)[1:]): tool for server, tool in (each.split(".", 1) for each in known)
        }

    def describe(self, name: str, given: Mapping[str, Any]) -> ToolDetail:
        for server in self._servers:
            if (tool := name.removeprefix(mcp_name(server, ""))) != name:
                return details.Mcp(server, self._known.get((server, tool), tool), given)
        return Other(given)


class Call:
    """One tool call. Each update of its part holds the whole state, and yields what is new."""

    def __init__(self, part: frames.Part, mcp: McpNames) -> None:
        self.name = part.tool
        self.detail = _describe(part.tool, part.state.input) or mcp.describe(part.tool, part.state.input)
        self.item = part.call_id
        self.part = part.id
        self._started = False
        self._output = ""
        self.has_ended = False

    @property
    def subagent(self) -> str | None:
        return self.detail.subagent if isinstance(self.detail, Delegate) else None

    @property
    def awaits_subagent(self) -> bool:
        return isinstance(self.detail, Delegate) and not self.subagent and not self.has_ended

    def update(self, state: frames.ToolState) -> Iterator[Content]:
        self.has_ended = state.status != "running"
        if self.name == "todowrite" and state.status == "completed":
            yield Plan(tuple(_step(todo["content"], todo["status"]) for todo in state.input["todos"]))
        if self.name in ("todowrite", "question"):  # a plan or a request tells of these
            return
        if not self._started:
            self._started = True
            yield ToolStarted(self.item, self.name, self.detail)
        metadata = state.metadata or {}
        if isinstance(self.detail, Delegate) and (child := metadata.get("sessionId")):
            self.detail = Delegate(self.detail.agent, self.detail.description, child)
        if self.has_ended:
            yield self._end(state, metadata)
        elif self.name == "bash" and (fresh := self._fresh(str(metadata.get("output", "")))):
            yield ToolOutput(self.item, fresh)

    def _fresh(self, output: str) -> str:
        """What a command has printed since the last update. Of long output, an update holds only the end."""
        if self._output.startswith(output):
            return ""
        seen, self._output = self._output, output
        if output.startswith(seen):
            return output[len(seen) :]
        return output.rpartition(seen[-_OVERLAP:])[2]

    def _end(self, state: frames.ToolState, metadata: Mapping[str, Any]) -> ToolEnded:
        error = state.error
        if self.name == "invalid":
            error = state.output
        elif self.name == "bash" and not error and (code := metadata.get("exit")) != 0:
            error = "The command was cut short." if code is None else f"Exit code {code}"
        output = state.output or self._output
        detail = self.detail if isinstance(self.detail, Edit | Delegate) else None
        if isinstance(detail, Edit):
            detail = _edit(metadata) or detail
        if metadata.get("interrupted"):
            return ToolEnded(self.item, "stopped", output, None, detail)
        return ToolEnded(self.item, "failed" if error else "completed", output, error, detail)


def _describe(tool: str, given: Mapping[str, Any]) -> ToolDetail | None:
    match tool, given:
        case "bash", {"command": str(command)}:
            return details.Shell(command)
        case "edit", {"filePath": str(path), "oldString": str(old), "newString": str(new)}:
            return Edit(path, _replacement(path, old, new))
        case "write", {"filePath": str(path), "content": str(content)}:
            return Edit(path, _replacement(path, "", content))
        case "apply_patch", {"patchText": str(patch)} if paths := _PATCHED.findall(patch):
            return Edit(paths[0], "", tuple(paths[1:]))
        case "read", {"filePath": str(path)}:
            return details.Read(path)
        case "grep" | "glob" | "websearch", {"pattern": str(query)} | {"query": str(query)}:
            return details.Search(query)
        case "webfetch", {"url": str(url)}:
            return details.Fetch(url)
        case "task", {"subagent_type": str(agent), "description": str(description)}:
            return Delegate(agent, description)
        case "skill", {"name": str(name)}:
            return details.Plain(name, "skill")
    return None


def _replacement(path: str, old: str, new: str) -> str:
    """A diff from a call's input alone. The file's real one comes with the permission request."""
    before, after = (text.removesuffix("\n").split("\n") if text else [] for text in (old, new))
    hunk = f"@@ -{int(bool(before))},{len(before)} +{int(bool(after))},{len(after)} @@"
    lines = [f"--- {path if old else '/dev/null'}", f"+++ {path}", hunk]
    return "\n".join([*lines, *(f"-{line}" for line in before), *(f"+{line}" for line in after), ""])


def permission(request: frames.Permission, call: Call | None, mcp: McpNames) -> tuple[str, ToolDetail]:
    """The name and detail of a request. An edit's request has the real diff, which the call keeps for its end."""
    if request.permission in ("external_directory", "doom_loop"):  # these come on top of the tool's own request
        return request.permission, Other(request.metadata)
    if request.permission == "edit" and (edit := _edit(request.metadata)):
        if call:
            call.detail = edit
        return call.name if call else "edit", edit
    if call and call.name == request.permission:
        return call.name, call.detail
    given = request.metadata or {"patterns": request.patterns}
    return request.permission, _describe(request.permission, given) or mcp.describe(request.permission, given)


def _edit(metadata: Mapping[str, Any]) -> Edit | None:
    match metadata:
        case {"files": [_, *_] as files}:
            paths = [path for file in files for path in (file["filePath"], file.get("movePath")) if path]
            diffs = (
                _unified(
                    file["patch"],
                    None if file["type"] == "add" else file["filePath"],
                    None if file["type"] == "delete" else file.get("movePath") or file["filePath"],
                )
                for file in files
            )
            return Edit(paths[0], "".join(diffs), tuple(paths[1:]))
        case {"filepath": str(path), "diff": str(diff)} | {"filediff": {"file": str(path), "patch": str(diff)}}:
            return Edit(path, _unified(diff, None if "\n@@ -0,0 " in diff else path, path))
    return None


def _unified(diff: str, old: str | None, new: str | None) -> str:
    """OpenCode's header names the same file twice, even for one that is made, moved or deleted."""
    _, mark, hunks = diff.partition("\n@@ ")
    return f"--- {old or '/dev/null'}\n+++ {new or '/dev/null'}" + (mark + hunks or "\n")


def questions(request: frames.Questionnaire) -> details.Questions:
    return details.Questions(tuple(map(_question, request.questions)))


def _question(query: frames.Query) -> details.Question:
    options = tuple(details.Option(choice.label, choice.description) for choice in query.options)
    return details.Question(query.question, query.header, options, query.multiple)


def _step(text: str, status: str) -> Step:
    match status:
        case "in_progress" | "completed" | "cancelled":
            return Step(text, status, status == "completed")
    return Step(text, "pending", False)  # the model may write any word here
