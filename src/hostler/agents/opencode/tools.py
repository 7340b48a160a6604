"""OpenCode's tool calls and requests, in hostler's terms."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from hostler.agents.opencode import frames
from hostler.agents.signals import Signal
from hostler.model import details
from hostler.model.details import Edit, Other, ToolDetail
from hostler.model.events import Plan, Step, ToolEnded, ToolOutput, ToolStarted

# Other events tell of these calls.
_UNSHOWN = ("todowrite", "question")
_PATCHED = re.compile(r"^\*\*\* (?:Add|Update|Delete) File: (.+)$", re.MULTILINE)
_OVERLAP = 1000


class Call:
    """One tool call. Each update of its part holds the whole state, and yields what is new."""

    def __init__(self, part: frames.Part) -> None:
        self.name = part.tool
        self.detail = _describe(part.tool, part.state.input)
        self._item = part.call_id
        self._started = False
        self._output = ""

    def update(self, state: frames.ToolState) -> Iterator[Signal]:
        if self.name in _UNSHOWN:
            return
        if not self._started:
            self._started = True
            yield ToolStarted(self._item, self.name, self.detail)
        metadata = state.metadata or {}
        if state.status != "running":
            yield self._end(state, metadata)
        elif self.name == "bash" and (fresh := self._fresh(str(metadata.get("output", "")))):
            yield ToolOutput(self._item, fresh)

    def _fresh(self, output: str) -> str:
        """What a command has printed since the last update. Of long output, an update holds only the end."""
        seen, self._output = self._output, output or self._output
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
        edit = self.detail if isinstance(self.detail, Edit) else None
        if metadata.get("interrupted"):
            return ToolEnded(self._item, "stopped", output, None, edit)
        return ToolEnded(self._item, "failed" if error else "completed", output, error, edit)


def _describe(tool: str, given: Mapping[str, Any]) -> ToolDetail:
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
            return details.Delegate(agent, description)
        case "skill", {"name": str(name)}:
            return details.Plain(name, "skill")
    return Other(given)


def _replacement(path: str, old: str, new: str) -> str:
    """A diff from a call's input alone. The file's real one comes with the permission request."""
    before, after = (text.removesuffix("\n").split("\n") if text else [] for text in (old, new))
    hunk = f"@@ -{int(bool(before))},{len(before)} +{int(bool(after))},{len(after)} @@"
    lines = [f"--- {path if old else '/dev/null'}", f"+++ {path}", hunk]
    return "\n".join([*lines, *(f"-{line}" for line in before), *(f"+{line}" for line in after), ""])


def permission(request: frames.Permission, call: Call | None) -> tuple[str, ToolDetail]:
    """The name and detail of a request. An edit's request has the real diff, which the call keeps for its end."""
    if request.permission in ("external_directory", "doom_loop"):  # these come on top of the tool's own request
        return request.permission, Other(request.metadata)
    if request.permission == "edit" and (edit := _edit(request.metadata)):
        if call:
            call.detail = edit
        return call.name if call else "edit", edit
    if call and call.name == request.permission:
        return call.name, call.detail
    return request.permission, _describe(request.permission, request.metadata or {"patterns": request.patterns})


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
        case {"filepath": str(path), "diff": str(diff)}:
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


def plan(todos: tuple[frames.Todo, ...]) -> Plan:
    return Plan(tuple(map(_step, todos)))


def _step(todo: frames.Todo) -> Step:
    match todo.status:
        case "in_progress" | "completed" | "cancelled" as status:
            return Step(todo.content, status, status == "completed")
    return Step(todo.content, "pending", False)  # the model may write any word here
