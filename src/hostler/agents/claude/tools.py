"""Claude Code's tool calls and their results, in hostler's terms."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from hostler.agents import diffs
from hostler.agents.claude.frames import Block, Input
from hostler.model.details import Delegate, Edit, Fetch, Mcp, Other, Plain, Read, Search, Shell, ToolDetail
from hostler.model.events import Plan, Step, ToolEnded, ToolStarted

ReadFile = Callable[[str], str | None]

# Claude Code keeps its to-do list with the first or with the others, depending on the model and the settings.
_TODO_TOOLS = ("TodoWrite", "TaskCreate", "TaskUpdate", "TaskList", "TaskGet")

_MORE_TO_SAY = {"backgroundTaskId", "persistedOutputPath"}  # the model is told where the rest of the output is
_Progress = Literal["pending", "in_progress", "completed"]


def describe(name: str, given: Input, read: ReadFile = lambda path: None) -> ToolDetail:
    """An edit is diffed against its file where `read` gives that, and otherwise shown as a fragment."""
    match name, given:
        case "Bash" | "PowerShell" | "Monitor", {"command": str(command)}:
            return Shell(command)
        case "Edit", {"file_path": str(path), "old_string": str(old), "new_string": str(new)}:
            text = read(path)
            if text and old and old in text:
                edited = text.replace(old, new, -1 if given.get("replace_all") else 1)
                return Edit(path, diffs.between(path, text, edited))
            return Edit(path, diffs.between(path, _whole_lines(old), _whole_lines(new)))
        case "Write", {"file_path": str(path), "content": str(content)}:
            return Edit(path, diffs.between(path, read(path), content))
        case "NotebookEdit", {"notebook_path": str(path), "new_source": str(source)}:
            return Edit(path, diffs.between(path, "", _whole_lines(source)))
        case "Read", {"file_path": str(path)}:
            return Read(path)
        case ("Grep" | "Glob", {"pattern": str(query)}) | ("WebSearch" | "ToolSearch", {"query": str(query)}):
            return Search(query)
        case "WebFetch", {"url": str(url)}:
            return Fetch(url)
        case "Agent" | "Task", {"description": str(description)}:
            return Delegate(str(given.get("subagent_type") or "general-purpose"), description)
        case "Skill", {"skill": str(skill)}:
            return Plain(skill, "skill")
        case "ExitPlanMode", {"plan": str(plan)}:
            return Plain(plan, "plan")
        case "AskUserQuestion", {"questions": [{"question": str(question)}, *_]}:
            return Plain(question, "question")
    return Other(given)


def mcp_call(name: str, given: Input, server: str | None = None, tool: str | None = None) -> Mcp:
    """`name` is `mcp__SERVER__TOOL`. That loses punctuation and can be ambiguous, so a part that is known wins."""
    both = name.removeprefix("mcp__")
    server = server or (both.removesuffix(f"__{_plain(tool)}") if tool else both.partition("__")[0])
    return Mcp(server, tool or both.removeprefix(f"{_plain(server)}__"), given)


def _plain(name: str) -> str:
    return re.sub("[^A-Za-z0-9_-]", "_", name)


def _ended(result: Block, native: Any) -> ToolEnded:
    """`result` is what the model is told, and `native` the tool's own account."""
    item, text = result.tool_use_id, _text(result.content)
    if result.is_error:
        error, _, output = text.partition("\n") if text.startswith("Exit code ") else (text, "", "")
        return ToolEnded(
            item, "failed", output, error.removeprefix("<tool_use_error>").removesuffix("</tool_use_error>")
        )
    match native:
        case {"stdout": str(stdout), "stderr": str(stderr)} if not native.keys() & _MORE_TO_SAY:
            return ToolEnded(item, "completed", "\n".join(filter(None, (stdout, stderr))))
        case {"agentId": str(), "content": list(report)}:  # without the long preface that the model gets
            return ToolEnded(item, "completed", _text(report))
        case {"type": "create", "filePath": str(path), "content": str(content)}:
            return ToolEnded(item, "completed", text, detail=Edit(path, diffs.between(path, None, content)))
        case {"filePath": str(path), "structuredPatch": [_, *_] as hunks}:
            diff = diffs.of_hunks(path, msgspec.convert(hunks, list[diffs.Hunk]))
            return ToolEnded(item, "completed", text, detail=Edit(path, diff))
    return ToolEnded(item, "completed", text)


class Todo(Struct):
    id: str
    subject: str
    status: _Progress = "pending"


class _Written(Struct):
    content: str
    status: _Progress


class TodoList:
    def __init__(self, todos: Iterable[Todo]) -> None:
        self._todos = {todo.id: todo for todo in todos}

    def apply(self, call: Block, native: Any) -> list[Plan]:
        """The whole list, if this successful call changed it."""
        match call.name, call.input, native:
            case "TodoWrite", {"todos": list(todos)}, _:
                rows = enumerate(msgspec.convert(todos, list[_Written]))
                self._todos = {str(at): Todo(str(at), row.content, row.status) for at, row in rows}
            case "TaskCreate", _, {"task": {"id": str(key), "subject": str(subject)}}:
                self._todos[key] = Todo(key, subject)
            case "TaskUpdate", {"status": "deleted"}, {"success": True, "taskId": str(key)}:
                self._todos.pop(key, None)
            case "TaskUpdate", change, {"success": True, "taskId": str(key)} if key in self._todos:
                self._todos[key] = msgspec.convert(msgspec.structs.asdict(self._todos[key]) | change, Todo)
            case _:
                return []
        return [
            Plan(tuple(Step(each.subject, each.status, each.status == "completed") for each in self._todos.values()))
        ]


class ToolCalls:
    """The open calls of one agent or subagent, live or in a transcript."""

    def __init__(self, todos: Iterable[Todo] = ()) -> None:
        self.open: dict[str, Block] = {}
        self.subagents: dict[str, str] = {}  # by the open call that began each
        self.mcp_tools: dict[str, str] = {}  # their true names, by open call
        self._todos = TodoList(todos)

    def start(self, call: Block) -> list[ToolStarted]:
        self.open[call.id] = call
        if call.name.startswith("mcp__"):
            return [ToolStarted(call.id, call.name, mcp_call(call.name, call.input, tool=self.mcp_tools.get(call.id)))]
        return [] if call.name in _TODO_TOOLS else [ToolStarted(call.id, call.name, describe(call.name, call.input))]

    def end(self, result: Block, native: Any) -> Sequence[ToolEnded | Plan]:
        item = result.tool_use_id
        call, subagent = self.open.pop(item, None), self.subagents.pop(item, None)
        self.mcp_tools.pop(item, None)
        if call and call.name in _TODO_TOOLS:
            return [] if result.is_error else self._todos.apply(call, native)
        ended = _ended(result, native)
        if call and subagent and isinstance(detail := describe(call.name, call.input), Delegate):
            ended = replace(ended, detail=replace(detail, subagent=subagent))
        return [ended]


def _whole_lines(fragment: str) -> str:
    """A fragment's end is not its file's, so it gets no "No newline" mark."""
    return fragment and fragment.removesuffix("\n") + "\n"


def _text(content: Any) -> str:
    if isinstance(content, str):
        return content
    parts = msgspec.convert(content or [], list[Block])
    return "\n".join(part.text if part.type == "text" else f"[{part.type}]" for part in parts)
