"""Turns Claude Code's frames into signals. No IO, no clock."""

from collections.abc import Iterable
from typing import Any

import msgspec

from hostler.agents.claude import blocks, frames, requests, tools
from hostler.agents.claude.meter import Meter
from hostler.agents.claude.runs import Runs
from hostler.agents.claude.subagents import Subagent
from hostler.agents.signals import Signal, Withdrawn
from hostler.model.errors import SessionLost
from hostler.model.events import Compaction, Notice, Raw, ReasoningDelta, TextDelta, TextRetracted
from hostler.model.prompts import Reply

_BOOKKEEPING = {"keep_alive", "tool_progress", "tool_use_summary", "rate_limit_event", "auth_status"}
_SYSTEM_BOOKKEEPING = {
    *("status", "session_state_changed", "thinking_tokens", "informational", "notification", "commands_changed"),
    *("hook_started", "hook_progress", "hook_response", "task_updated", "task_summary", "session_title_changed"),
    *("post_turn_summary", "vcs_state_changed"),
}

COST_CALL = "cost"  # the id of every request for the session's cost


# Signals for the host, or a line to send back, or the answer to one of the driver's calls.
Output = list[Signal] | bytes | frames.Response | SessionLost


class Translator:
    def __init__(self, todos: Iterable[tools.Todo] = (), read: tools.ReadFile = lambda path: None) -> None:
        """`todos` is a resumed session's list, and `read` gives a file that an edit asks to change."""
        self._read = read
        self._open: dict[str, frames.CanUseTool] = {}
        self._meter = Meter()
        self._calls = tools.ToolCalls(todos)
        self._subagents: dict[str, Subagent] = {}
        self.runs = Runs()
        self.cost_due = False  # a model call has ended, and no result is about to give its cost

        self._message = ""  # the one that is streaming
        self._index = 0  # of its open block
        self._streamed: str | None = None  # the item to which that block has sent deltas
        self._finished: list[tuple[int, TextDelta | ReasoningDelta]] = []  # its earlier blocks, whole

    def replied(self, key: str, reply: Reply) -> list[bytes]:
        """The line to send, unless Claude Code has withdrawn the request."""
        request = self._open.pop(key, None)
        return [requests.response(key, request, reply)] if request else []

    def receive(self, line: bytes) -> Output:
        """Raises as `frames.decode` does. Any other frame that makes no sense becomes `Raw`."""
        frame = frames.decode(line)
        try:
            match frame:
                case frames.Stream():
                    return [] if frame.parent_tool_use_id else self._stream(frame)
                case frames.Assistant():
                    return self._assistant(frame, line)
                case frames.User():
                    return self._user(frame)
                case frames.System():
                    return self._system(frame, line)
                case frames.Result(startup_failure_reason="resume_target_not_found"):
                    return SessionLost("Claude Code has no transcript of this conversation.")
                case frames.Result(errors=[error]) if error.startswith("No message found with message.uuid"):
                    return SessionLost("Claude Code's transcript no longer holds the turn to fork at.")
                case frames.Result():
                    return self._turn_ended(frame)
                case frames.Lifecycle():
                    return self._message_moved(frame)
                case frames.ControlRequest(key, body):
                    return self._request(key, body)
                case frames.ControlCancel(key):
                    return [Withdrawn(key)] if self._open.pop(key, None) else []
                case frames.ControlResponse(frames.Response(call, _, {"text": str(report)})) if call == COST_CALL:
                    return [*self._meter.read_cost(report)]
                case frames.ControlResponse(response):
                    return response
                case {"type": str(kind)} if kind in _BOOKKEEPING:
                    return []
        except msgspec.ValidationError:
            pass
        return [_raw(line)]

    def _turn_ended(self, result: frames.Result) -> list[Signal]:
        return [self._meter.end_run(result), *self.runs.turn_ended(result)]

    def _message_moved(self, frame: frames.Lifecycle) -> list[Signal]:
        return self.runs.message_moved(frame)

    def _request(self, key: str, body: Any) -> Output:
        try:
            request = msgspec.convert(body, frames.CanUseTool)
            mcp_tool = self._calls_of(request.agent_id).mcp_tools.get(request.tool_use_id or "")
            asked = requests.asked(key, request, self._read, mcp_tool)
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
                self._streamed = item = blocks.reasoning_item(frame.api_message_id)
                return [ReasoningDelta(item, delta.thinking)]
        if event.message:
            self._message, self._streamed, self._finished = frame.api_message_id, None, []
            self._meter.begin_call(event.message)
        elif event.type == "content_block_start":
            self._index, self._streamed = event.index, None
        elif event.usage:
            self.cost_due = not (delta and delta.stop_reason == "end_turn")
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

    def _assistant(self, frame: frames.Assistant, line: bytes) -> list[Signal]:
        message = frame.message
        self._calls_of(frame.agent_id).mcp_tools |= {
            each.id: each.tool_name for each in frame.tool_use_meta if each.tool_name
        }
        if frame.parent_tool_use_id:
            return self._subagent_said(frame)
        if frame.local_command_source:  # why a compaction failed, which comes again in the result
            return []
        self.runs.anchor = frame.uuid
        if frame.is_api_error_message:
            self.runs.refused(frame)
            return []
        if message.id != self._message:
            self._message, self._streamed, self._finished = message.id, None, []
            self._meter.begin_call(message)
        signals: list[Signal] = []
        for block in message.blocks:
            match block.type:
                case "text":
                    signals += self._finish_block(TextDelta(message.id, block.text))
                case "thinking" | "redacted_thinking":
                    signals += self._finish_block(ReasoningDelta(blocks.reasoning_item(message.id), block.thinking))
                case "tool_use":
                    signals += self._calls.start(block)
                case _:
                    signals.append(_raw(line))
        return signals

    def _finish_block(self, whole: TextDelta | ReasoningDelta) -> list[Signal]:
        streamed, self._streamed = self._streamed, None
        if not whole.text:
            return []
        self._finished.append((self._index, whole))
        return [] if streamed else [whole]

    def _user(self, frame: frames.User) -> list[Signal]:
        if not frame.parent_tool_use_id:
            self.runs.anchor = frame.uuid if self.runs.running else self.runs.anchor
            return [*blocks.results(frame.message, frame.tool_use_result, self._calls)]
        self.cost_due = True
        subagent = self._subagents.get(frame.agent_id)
        return subagent.results(frame) if subagent else []

    def _subagent_said(self, frame: frames.Assistant) -> list[Signal]:
        subagent, message = self._subagents.get(frame.agent_id), frame.message
        if not subagent or frame.is_api_error_message:
            return []
        if message.id == subagent.message or not message.usage:
            return subagent.said(message)
        return [*subagent.said(message), self._meter.subagent_call(message.usage)]

    def _task(self, news: frames.TaskNews) -> list[Signal]:
        subagent = self._subagents.get(news.task_id)
        if news.task_type != "local_agent":  # only a task's start gives its type
            return subagent.progressed(news) if subagent else []
        if news.tool_use_id:
            self._calls_of(news.parent_task_id).subagents[news.tool_use_id] = news.task_id
        return self._subagents.setdefault(news.task_id, Subagent(news)).started(news)

    def _calls_of(self, subagent: str | None) -> tools.ToolCalls:
        return self._subagents[subagent].calls if subagent in self._subagents else self._calls

    def _system(self, frame: frames.System, line: bytes) -> list[Signal]:
        match frame.subtype:
            case "init":
                self._meter.chosen_model = frame.model
                return self.runs.turn_began()
            case "background_tasks_changed":
                return self.runs.tasks_changed([task.task_id for task in frame.tasks])
            case "session_state_changed" if frame.state == "idle":
                return self.runs.settled()
            case "task_started" | "task_progress" | "task_notification":
                return self._task(msgspec.convert(frames.untyped(line), frames.TaskNews))
            case "status" if frame.status == "compacting":
                return [Compaction("loading", "manual" if self.runs.manual else "auto")]
            case "compact_boundary":
                self.runs.compacted = True
                return [Compaction("completed", "manual" if self.runs.manual else "auto")]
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


def _raw(line: bytes) -> Raw:
    return Raw(frames.untyped(line))
