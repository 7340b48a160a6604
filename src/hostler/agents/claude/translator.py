"""Turns Claude Code's frames into signals. No IO, no clock."""

from collections.abc import Iterable
from typing import Any

import msgspec

from hostler.agents.claude import frames, requests, tools
from hostler.agents.claude.frames import Block
from hostler.agents.claude.meter import Meter
from hostler.agents.signals import Background, Finished, Signal, Withdrawn, Woke
from hostler.model.errors import AgentFailed, NotLoggedIn, SessionLost
from hostler.model.events import (
    Compaction,
    Failure,
    Notice,
    Raw,
    ReasoningDelta,
    TextDelta,
    TextRetracted,
    ToolStarted,
)
from hostler.model.prompts import Reply

_BOOKKEEPING = {"keep_alive", "tool_progress", "tool_use_summary", "rate_limit_event", "auth_status"}
_SYSTEM_BOOKKEEPING = {
    *("status", "session_state_changed", "thinking_tokens", "informational", "notification", "commands_changed"),
    *("hook_started", "hook_progress", "hook_response", "task_started", "task_progress", "task_updated"),
    *("task_notification", "task_summary", "session_title_changed", "post_turn_summary", "vcs_state_changed"),
}
_LOG_IN = "Claude Code is not logged in. Run `claude auth login` or set ANTHROPIC_API_KEY, then send the prompt again."


# Signals for the host, or a line to send back, or the answer to one of the driver's calls.
Output = list[Signal] | bytes | frames.Response | SessionLost


class Translator:
    def __init__(self, todos: Iterable[tools.Todo] = (), read: tools.ReadFile = lambda path: None) -> None:
        """`todos` is a resumed session's list, and `read` gives a file that an edit asks to change."""
        self._read = read
        self._open: dict[str, frames.CanUseTool] = {}
        self._meter = Meter()
        self._todos = tools.TodoList(todos)
        self._todo_calls: dict[str, Block] = {}

        self._prompt: str | None = None  # sent, and not yet finished
        self._woken = False  # a run that Claude Code began by itself is under way
        self._tasks: list[str] = []
        self._older_tasks: list[str] = []  # those that were there before this run

        self._message = ""  # the one that is streaming
        self._index = 0  # of its open block
        self._streamed: str | None = None  # the item to which that block has sent deltas
        self._finished: list[tuple[int, TextDelta | ReasoningDelta]] = []  # its earlier blocks, whole

    def prompted(self, uuid: str) -> None:
        self._begin()
        self._prompt = uuid

    def tasks_to_stop(self) -> list[str]:
        """An interrupt spares background commands. A stop ends those of the run, or between runs all of them."""
        spared = self._older_tasks if self._prompt or self._woken else ()
        return [task for task in self._tasks if task not in spared]

    def replied(self, key: str, reply: Reply) -> list[bytes]:
        """The line to send, unless Claude Code has withdrawn the request."""
        request = self._open.pop(key, None)
        return [requests.response(key, request, reply)] if request else []

    def receive(self, line: bytes) -> Output:
        """Raises `ValueError` for a line that is no frame at all. A frame that makes no sense becomes `Raw`."""
        frame = frames.decode(line)
        try:
            match frame:
                case frames.Stream():
                    return [] if frame.parent_tool_use_id else self._stream(frame)
                case frames.Assistant():  # a model error comes again in the result
                    quiet = frame.parent_tool_use_id or frame.is_api_error_message
                    return [] if quiet else self._assistant(frame.message, line)
                case frames.User():
                    return [] if frame.parent_tool_use_id else self._tool_results(frame)
                case frames.System():
                    return self._system(frame, line)
                case frames.Result(startup_failure_reason="resume_target_not_found"):
                    return SessionLost("Claude Code has no transcript of this conversation.")
                case frames.Result():
                    return self._result(frame)
                case frames.Lifecycle():
                    return self._lifecycle(frame)
                case frames.ControlRequest(key, body):
                    return self._request(key, body)
                case frames.ControlCancel(key):
                    return [Withdrawn(key)] if self._open.pop(key, None) else []
                case frames.ControlResponse(response):
                    return response
                case {"type": str(kind)} if kind in _BOOKKEEPING:
                    return []
        except msgspec.ValidationError:
            pass
        return [_raw(line)]

    def _request(self, key: str, body: Any) -> Output:
        try:
            request = msgspec.convert(body, frames.CanUseTool)
            asked = requests.asked(key, request, self._read)
        except msgspec.ValidationError:
            return requests.refusal(key)  # left unanswered, Claude Code would wait forever
        self._open[key] = request
        return [asked]

    def _stream(self, frame: frames.Stream) -> list[Signal]:
        event = frame.event
        if delta := event.delta:
            if delta.text:
                self._streamed = item = frame.api_message_id
                return [TextDelta(item, delta.text)]
            if delta.thinking:
                self._streamed = item = _reasoning(frame.api_message_id)
                return [ReasoningDelta(item, delta.thinking)]
        if event.message:
            self._message, self._streamed, self._finished = frame.api_message_id, None, []
            self._meter.begin_call(event.message)
        elif event.type == "content_block_start":
            self._index, self._streamed = event.index, None
        elif event.usage:
            return [self._meter.end_call(event.usage)]
        elif frame.abandoned_blocks:
            return self._retract(frame.abandoned_blocks.from_block_index)
        return []

    def _retract(self, first: int) -> list[Signal]:
        """An item is retracted whole, so its blocks that still stand are sent again."""
        void = {block.item for index, block in self._finished if index >= first}
        if self._streamed and self._index >= first:
            void.add(self._streamed)
        kept = [block for index, block in self._finished if index < first and block.item in void]
        return [*map(TextRetracted, sorted(void)), *kept]

    def _assistant(self, message: frames.Message, line: bytes) -> list[Signal]:
        if message.id != self._message:
            self._message, self._streamed, self._finished = message.id, None, []
            self._meter.begin_call(message)
        signals: list[Signal] = []
        for block in _blocks(message):
            match block.type:
                case "text":
                    signals += self._finish_block(TextDelta(message.id, block.text))
                case "thinking" | "redacted_thinking":
                    signals += self._finish_block(ReasoningDelta(_reasoning(message.id), block.thinking))
                case "tool_use" if block.name in tools.TODO_TOOLS:
                    self._todo_calls[block.id] = block
                case "tool_use":
                    signals.append(ToolStarted(block.id, block.name, tools.describe(block.name, block.input)))
                case _:
                    signals.append(_raw(line))
        return signals

    def _finish_block(self, whole: TextDelta | ReasoningDelta) -> list[Signal]:
        streamed, self._streamed = self._streamed, None
        if not whole.text:
            return []
        self._finished.append((self._index, whole))
        return [] if streamed else [whole]

    def _tool_results(self, frame: frames.User) -> list[Signal]:
        """Other blocks are Claude Code's own notes to the model, such as a compaction's summary."""
        signals: list[Signal] = []
        for block in _blocks(frame.message):
            if block.type != "tool_result":
                continue
            if call := self._todo_calls.pop(block.tool_use_id, None):
                signals += () if block.is_error else self._todos.apply(call, frame.tool_use_result)
            else:
                signals.append(tools.ended(block, frame.tool_use_result))
        return signals

    def _system(self, frame: frames.System, line: bytes) -> list[Signal]:
        match frame.subtype:
            case "init":
                self._meter.chosen_model = frame.model
                return [] if self._prompt in frame.user_message_uuids else self._wake()
            case "background_tasks_changed":
                self._tasks = [task.task_id for task in frame.tasks]
                return [Background(bool(self._tasks))]
            case "status" if frame.status == "compacting":
                return [Compaction("loading", "auto")]
            case "compact_boundary":
                return [Compaction("completed", "auto")]
            case "api_retry":
                cause = " ".join(str(part) for part in (frame.error_status, frame.error) if part)
                return [
                    Notice("retry", f"The model call failed ({cause}). Claude Code is trying again.", frame.attempt)
                ]
            case "permission_denied":
                return [Notice("denied", f"{frame.tool_name}: {frame.message}")]
            case "informational" if frame.level in ("warning", "error"):
                return [Notice("warning", str(frame.content))]
            case subtype if subtype in _SYSTEM_BOOKKEEPING:
                return []
        return [_raw(line)]

    def _begin(self) -> bool:
        """Whether a new run begins now, as the host counts runs."""
        if self._prompt or self._woken:
            return False
        self._older_tasks = self._tasks
        return True

    def _wake(self) -> list[Signal]:
        new, self._woken = self._begin(), True
        return [Woke()] if new else []

    def _result(self, frame: frames.Result) -> list[Signal]:
        spent = self._meter.end_run(frame.model_usage_since_last_result)
        last = self._prompt in frame.user_message_uuids if self._prompt else self._woken
        self._woken = False
        self._todo_calls.clear()
        if not last:
            return [spent]
        self._prompt = None
        return [spent, _outcome(frame)]

    def _lifecycle(self, frame: frames.Lifecycle) -> list[Signal]:
        """The end of a prompt that has had no result, as when a stop caught it in the queue."""
        if frame.command_uuid != self._prompt or frame.state in ("queued", "started"):
            return []
        self._prompt = None
        if self._woken:
            return []
        if frame.state == "cancelled":
            return [Finished("stopped")]
        return [Finished("failed", Failure(AgentFailed.code, "Claude Code gave no result. Send the prompt again."))]


def _outcome(result: frames.Result) -> Finished:
    """`subtype` and `is_error` mislead: a model error is a "success", and a stop is an error."""
    reason = result.terminal_reason
    if reason in ("completed", "hook_stopped", "stop_hook_prevented"):
        return Finished("completed")
    if reason in ("aborted_streaming", "aborted_tools"):
        return Finished("stopped")
    if result.api_error == "no_credential":
        return Finished("failed", Failure(NotLoggedIn.code, _LOG_IN))
    message = result.result or "\n".join(result.errors) or f"Claude Code ended the turn: {reason}."
    return Finished("failed", Failure("model_failed" if reason else AgentFailed.code, message))


def _raw(line: bytes) -> Raw:
    return Raw(frames.untyped(line))


def _reasoning(message: str) -> str:
    return f"{message}:reasoning"


def _blocks(message: frames.Message) -> list[Block]:
    return [Block("text", message.content)] if isinstance(message.content, str) else message.content
