"""Claude Code's tool calls and their results, in hostler's terms."""

from collections.abc import Callable, Iterable
from typing import Any, Literal

import msgspec
from msgspec import Struct

from hostler.agents.claude import diffs
from hostler.agents.claude.frames import Block, Input
from hostler.model.details import Delegate, Edit, Fetch, Other, Plain, Read, Search, Shell, ToolDetail
from hostler.model.events import Plan, Step, ToolEnded

ReadFile = Callable[[str], str | None]

# Claude Code keeps its to-do list with the first or with the others, depending on the model and the settings.
TODO_TOOLS = ("TodoWrite", "TaskCreate", "TaskUpdate", "TaskList", "TaskGet")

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


def ended(result: Block, native: Any) -> ToolEnded:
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


def _whole_lines(fragment: str) -> str:
    """A fragment's end is not its file's, so it gets no "No newline" mark."""
    return fragment and fragment.removesuffix("\n") + "\n"


def _text(content: Any) -> str:
    if isinstance(content, str):
        return content
    parts = msgspec.convert(content or [], list[Block])
    return "\n".join(part.text if part.type == "text" else f"[{part.type}]" for part in parts)
