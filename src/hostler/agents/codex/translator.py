"""Codex's frames in, signals out. No IO and no clock."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
from msgspec.json import decode

from hostler.agents.codex import frames, requests, tools
from hostler.agents.codex.account import LOG_IN
from hostler.agents.signals import Asked, Background, Finished, Signal, Spent, Withdrawn, Woke
from hostler.model import events
from hostler.model.details import Other
from hostler.model.errors import NotLoggedIn
from hostler.model.events import Compaction, Failure, Notice, ReasoningDelta, Spend, TextDelta, ToolOutput
from hostler.model.prompts import Reply
from hostler.rpc import jsonrpc

# Bookkeeping, which Codex is asked not to send.
MUTED = (
    *("thread/started", "thread/status/changed", "thread/readState/changed", "thread/settings/updated"),
    *("thread/name/updated", "thread/goal/updated", "thread/goal/cleared", "thread/queue/changed"),
    *("thread/prediction/updated", "thread/compacted", "thread/closed", "thread/attachment/updated"),
    *("thread/environment/connected", "thread/environment/disconnected", "thread/project/updated"),
    *("turn/diff/updated", "turn/moderationMetadata", "hook/started", "item/mcpToolCall/progress"),
    *("item/fileChange/outputDelta", "item/fileChange/patchUpdated", "model/safetyBuffering/updated"),
    *("account/updated", "account/rateLimits/updated", "account/login/completed", "app/list/updated"),
    *("modelProvider/authRecoveryStarted", "modelProvider/authRecoveryCompleted", "model/verification"),
    *("remoteControl/status/changed", "skills/changed", "project/changed", "deprecationNotice"),
)
_SILENT_ITEMS = ("userMessage", "hookPrompt", "functionCallOutput")
# Warnings about Codex's own trust and sandbox, which hostler's replace, and one that any custom model gets each turn.
_NOISE = re.compile(r"Project-local config|Codex.{0,60}bubblewrap|Model metadata for")

_DELTAS: dict[str | None, type[TextDelta | ReasoningDelta | ToolOutput]] = {
    "item/agentMessage/delta": TextDelta,
    "item/plan/delta": TextDelta,
    "item/reasoning/summaryTextDelta": ReasoningDelta,
    "item/reasoning/textDelta": ReasoningDelta,
    "item/commandExecution/outputDelta": ToolOutput,
}
_decode_delta = msgspec.json.Decoder(frames.Delta).decode


class Translator:
    """Follows one thread. Of the others in the process, only requests and whether they still work matter."""

    def __init__(self, workspace: str, thread: str | None = None) -> None:
        self.thread = thread
        self.subagents: set[str] = set()
        self._workspace = workspace
        self._turn: str | None = None  # whose end is the next `Finished`
        self._early_ends: dict[str, Finished] | None = None  # kept while a prompt's turn is not yet known
        self._working: set[str] = set()  # threads with a turn under way
        self._calls: defaultdict[str, dict[str, frames.Item]] = defaultdict(dict)  # open tool calls, by thread
        self._streamed: defaultdict[str, list[str]] = defaultdict(list)  # the text so far of each open item
        self._requests: dict[str, tuple[jsonrpc.Id, str, frames.Request]] = {}
        self._total = frames.Tokens()
        self._retries = 0
        self._background = False
        self._serial = itertools.count(1)

    def prompt_sent(self) -> None:
        """A turn of Codex's own may end before the answer says which turn took the prompt."""
        self._early_ends = {}

    def prompt_answered(self, turn: str | None) -> Sequence[Signal]:
        """`turn` is None if Codex refused the prompt."""
        ends, self._early_ends = self._early_ends or {}, None
        self._turn = turn or self._turn
        return self._finish(ends[self._turn]) if self._turn in ends else ()

    def notification(self, message: jsonrpc.Message) -> Sequence[Signal]:
        try:
            if kind := _DELTAS.get(message.method):
                delta = _decode_delta(message.params)
                if delta.thread_id != self.thread:
                    return ()
                if kind is not ToolOutput:
                    self._streamed[delta.item_id].append(delta.delta)
                return (kind(delta.item_id, delta.delta),)
            if message.method in _OF_ANY_THREAD:
                frame, handle = _OF_ANY_THREAD[message.method]
            elif message.method in MUTED or not self._is_ours(decode(message.params, type=frames.Scoped).thread_id):
                return ()
            elif message.method in _OF_OUR_THREAD:
                frame, handle = _OF_OUR_THREAD[message.method]
            else:
                return [_raw(message)]
            signals = handle(self, decode(message.params, type=frame))
        except msgspec.ValidationError:
            signals = None
        return [_raw(message)] if signals is None else [*signals, *self._background_change()]

    def request(self, id: jsonrpc.Id, message: jsonrpc.Message) -> Asked | None:
        """None for a request that hostler cannot put to a user. The caller refuses it, or Codex would wait for ever."""
        try:
            request = decode(message.params, type=frames.Request)
        except msgspec.ValidationError:
            return None
        method = message.method or ""
        described = requests.describe(method, request, self._calls[request.thread_id].values(), self._workspace)
        if not described:
            return None
        name, detail, item = described
        self._requests[str(id)] = id, method, request
        ours = request.thread_id == self.thread
        return Asked(str(id), name, detail, item if ours else None, by_subagent=not ours)

    def reply(self, key: str, reply: Reply) -> tuple[str, bytes] | None:
        """The thread that asked and the line that answers it, if it still waits."""
        if key not in self._requests:
            return None
        id, method, request = self._requests.pop(key)
        return request.thread_id, jsonrpc.response(id, requests.result(method, request, reply))

    def _is_ours(self, thread: str | None) -> bool:
        return thread is None or self.thread in (thread, None)  # warnings come before the thread's id does

    def _turn_started(self, frame: frames.TurnChanged) -> Sequence[Signal]:
        self._working.add(frame.thread_id)
        if frame.thread_id != self.thread or self._turn or self._early_ends is not None:
            return ()
        self._turn = frame.turn.id
        return [Woke()]

    def _turn_completed(self, frame: frames.TurnChanged) -> Sequence[Signal]:
        self._working.discard(frame.thread_id)
        calls = self._calls[frame.thread_id]
        self._calls[frame.thread_id] = {id: call for id, call in calls.items() if call.type == "commandExecution"}
        if frame.thread_id != self.thread:
            return ()
        self._streamed.clear()
        self._retries = 0
        if self._early_ends is not None:
            self._early_ends[frame.turn.id] = _finished(frame.turn)
            return ()
        return self._finish(_finished(frame.turn)) if frame.turn.id == self._turn else ()

    def _finish(self, finished: Finished) -> Sequence[Signal]:
        self._turn = None
        return [*self._background_change(), finished]

    def _background_change(self) -> Sequence[Signal]:
        if self._turn or self._early_ends is not None:
            return ()
        commands = any(self._calls.get(thread) for thread in (self.thread or "", *self.subagents))
        active = commands or not self._working.isdisjoint(self.subagents)
        changed, self._background = active != self._background, active
        return [Background(active)] if changed else ()

    def _item_started(self, frame: frames.ItemChanged) -> Sequence[Signal]:
        item = frame.item
        if call := tools.started(item, self._workspace):
            self._calls[frame.thread_id][item.id] = item
        if frame.thread_id != self.thread:
            return ()
        if item.type == "contextCompaction":
            return [Compaction("loading", "auto")]
        if item.text and item.type == "agentMessage":
            return self._rest_of(item.id, item.text)
        return [call] if call and not _is_news_of_an_end(item) else ()

    def _item_completed(self, frame: frames.ItemChanged) -> Sequence[Signal] | None:
        item = frame.item
        was_open = self._calls[frame.thread_id].pop(item.id, None)
        if frame.thread_id == self.thread or frame.thread_id in self.subagents:
            self.subagents |= {*item.receiver_thread_ids, item.agent_thread_id or ""} - {"", self.thread}
        if frame.thread_id != self.thread or item.type in _SILENT_ITEMS or _is_news_of_an_end(item):
            return ()
        if item.type == "contextCompaction":
            return [Compaction("completed", "auto")]
        if item.type in ("agentMessage", "plan"):
            self._retries = 0
            signals = self._rest_of(item.id, item.text)
            del self._streamed[item.id]
            return signals
        if item.type == "reasoning":
            text = "\n\n".join(item.summary or map(str, item.content))
            return [ReasoningDelta(item.id, text)] if not self._streamed.pop(item.id, None) and text else ()
        if was_open:
            return [tools.ended(item)]
        call = tools.started(item, self._workspace)
        return [call, tools.ended(item)] if call else None

    def _rest_of(self, item: str, text: str) -> Sequence[Signal]:
        """Whatever brings the text that has streamed up to `text`."""
        streamed, self._streamed[item] = "".join(self._streamed[item]), [text]
        if not text.startswith(streamed):
            return [events.TextRetracted(item), TextDelta(item, text)]
        return [TextDelta(item, text[len(streamed) :])] if text != streamed else ()

    def _summary_part(self, frame: frames.SummaryPart) -> Sequence[Signal]:
        return [ReasoningDelta(frame.item_id, "\n\n")] if self._streamed.get(frame.item_id) else ()

    def _typed(self, frame: frames.Keystrokes) -> Sequence[Signal]:
        """What the model types into a running command may be a command too, so it is on record."""
        if not frame.stdin:
            return ()
        item = f"{frame.item_id}.{next(self._serial)}"
        return [events.ToolStarted(item, "write_stdin", Other(frame.stdin)), events.ToolEnded(item, "completed")]

    def _usage(self, frame: frames.UsageChanged) -> Sequence[Signal]:
        """Codex repeats the thread's total on a resume and a retry, and zeroes it when the context is full."""
        usage = frame.token_usage
        before, now = self._total, usage.total
        self._total = now
        if now == before or self.thread not in self._working:
            return ()
        given = max(0, now.input_tokens - before.input_tokens)
        cached = max(0, now.cached_input_tokens - before.cached_input_tokens)
        spend = Spend(max(0, given - cached), max(0, now.output_tokens - before.output_tokens), cached)
        self._retries = 0
        used = usage.last.input_tokens + usage.last.output_tokens or usage.last.total_tokens
        return [Spent(spend, used, usage.model_context_window)]

    def _plan(self, frame: frames.PlanChanged) -> Sequence[Signal]:
        steps = (
            events.Step(
                each.step, "in_progress" if each.status == "inProgress" else each.status, each.status == "completed"
            )
            for each in frame.plan
        )
        return [events.Plan(tuple(steps))]

    def _error(self, frame: frames.Errored) -> Sequence[Signal]:
        if not frame.will_retry:  # the turn's end repeats it
            return ()
        self._retries += 1
        abandoned = [events.TextRetracted(item) for item in self._streamed]
        self._streamed.clear()
        return [*abandoned, Notice("retry", frame.error.additional_details or frame.error.message, self._retries)]

    def _warning(self, frame: frames.Remark) -> Sequence[Signal]:
        text = " ".join(filter(None, (frame.message, frame.summary, frame.details, frame.error)))
        return [Notice("warning", text)] if text and not _NOISE.match(text) else ()

    def _hook_ended(self, frame: frames.HookEnded) -> Sequence[Signal]:
        run = frame.run
        if run.status == "completed":
            return ()
        said = "".join(f" {entry.text}" for entry in run.entries)
        return [Notice("warning", f"A hook in {run.source_path} ended as {run.status}.{said}")]

    def _resolved(self, frame: frames.Resolved) -> Sequence[Signal]:
        key = str(frame.request_id)
        return [Withdrawn(key)] if self._requests.pop(key, None) else ()


# A method, its frame, and its handler, which gives None for a frame that it does not know.
_Handlers = dict[str | None, tuple[type, Callable[[Translator, Any], Sequence[Signal] | None]]]
_OF_ANY_THREAD: _Handlers = {
    "turn/started": (frames.TurnChanged, Translator._turn_started),
    "turn/completed": (frames.TurnChanged, Translator._turn_completed),
    "item/started": (frames.ItemChanged, Translator._item_started),
    "item/completed": (frames.ItemChanged, Translator._item_completed),
    "serverRequest/resolved": (frames.Resolved, Translator._resolved),
}
_OF_OUR_THREAD: _Handlers = {
    "item/reasoning/summaryPartAdded": (frames.SummaryPart, Translator._summary_part),
    "item/commandExecution/terminalInteraction": (frames.Keystrokes, Translator._typed),
    "thread/tokenUsage/updated": (frames.UsageChanged, Translator._usage),
    "turn/plan/updated": (frames.PlanChanged, Translator._plan),
    "error": (frames.Errored, Translator._error),
    "warning": (frames.Remark, Translator._warning),
    "configWarning": (frames.Remark, Translator._warning),
    "mcpServer/startupStatus/updated": (frames.Remark, Translator._warning),
    "hook/completed": (frames.HookEnded, Translator._hook_ended),
}


def _is_news_of_an_end(item: frames.Item) -> bool:
    """A subagent's end is no call of the model's, and may come between turns."""
    return item.type == "subAgentActivity" and item.kind == "completed"


def _raw(message: jsonrpc.Message) -> events.Raw:
    return events.Raw({"method": message.method, "params": decode(message.params)})


def _finished(turn: frames.Turn) -> Finished:
    if turn.status == "completed":
        return Finished("completed")
    if turn.status == "interrupted":
        return Finished("stopped")
    problem = turn.error or frames.Problem(f"Codex ended the turn as {turn.status!r}, and gave no reason.")
    message = _endpoint_message(problem.message)
    if problem.codex_error_info in ("unauthorized", {"httpConnectionFailed": {"httpStatusCode": 401}}):
        advice = f"Check the key of the provider in Codex's config.toml. For OpenAI: {LOG_IN}"
        return Finished("failed", Failure(NotLoggedIn.code, f"Codex's credential was refused ({message}). {advice}"))
    return Finished("failed", Failure("model_failed", message))


class _Body(msgspec.Struct):
    error: frames.Problem


def _endpoint_message(text: str) -> str:
    """For a 400, Codex passes on the response's whole body."""
    try:
        return decode(text, type=_Body).error.message
    except msgspec.DecodeError:
        return text
