"""Turns the server's event stream into signals. No IO and no clock.

The hard part is the end of a run. OpenCode goes idle before its last output after an abort or a model's error, and
again after it. When a run crashes, it goes idle first and tells the cause afterwards.
"""

from collections.abc import Iterable, Iterator, Mapping

import msgspec

from hostler.agents.opencode import frames, tools
from hostler.agents.opencode.login import LOGIN_COMMAND
from hostler.agents.opencode.reply import ModelReply
from hostler.agents.signals import Asked, Finished, Signal, Spent, Withdrawn, Woke
from hostler.model.errors import AgentFailed, NotLoggedIn
from hostler.model.events import Compaction, Failure, Notice, Raw, Spend

MAX_CUTS = 3
_CUT = "The model's reply ended with no finish reason."
_BOOKKEEPING_EVENTS = ("session.diff", "session.deleted", "message.removed", "message.part.removed", "command.executed")
_BOOKKEEPING_PARTS = ("step-start", "snapshot", "patch", "file", "agent", "retry")
_TRACE = "\n    at "


class _Run:
    def __init__(self) -> None:
        self.unechoed: str | None = None  # the id of a prompt that the server has yet to show
        self.busy = False
        self.aborted = False
        self.reply: ModelReply | None = None
        self.error: frames.Error | None = None
        self.cuts = 0  # replies in a row that had no finish reason
        self.idle_beats: int | None = None  # heartbeats since an idle that did not settle the run


class Translator:
    def __init__(self, session: str, context_limits: Mapping[tuple[str, str], int]) -> None:
        self._session = session
        self._context_limits = context_limits
        self._family = {session}
        self._run: _Run | None = None
        self._newest_reply = 0.0  # when it was created
        self._calls: dict[tuple[str, str], tools.Call] = {}
        self._early: dict[tuple[str, str], list[frames.Permission]] = {}  # requests that overtook their calls
        self._asked: dict[str, str] = {}  # the session of each open request

    @property
    def is_dispatching(self) -> bool:
        """Whether a prompt is on its way, so that an abort would be lost."""
        return self._run is not None and (self._run.unechoed is not None or not self._run.busy)

    @property
    def is_looping(self) -> bool:
        """Whether the run has to be aborted: OpenCode repeats a cut call at once, and for ever."""
        run = self._run
        return run is not None and run.cuts >= MAX_CUTS and not run.aborted and not run.unechoed

    def prompted(self, message: str) -> None:
        self._run = self._run or _Run()
        self._run.unechoed = message

    def refused(self) -> None:
        """The server did not take the prompt."""
        if self._run and self._run.busy:
            self._run.unechoed = None
        else:
            self._run = None

    def aborting(self) -> None:
        if self._run:
            self._run.aborted = True

    def answered(self, key: str) -> str | None:
        """Close a request, and name its session."""
        return self._asked.pop(key, None)

    def is_asking(self, session: str | None) -> bool:
        return session in self._asked.values()

    def receive(self, payload: frames.Payload) -> list[Signal]:
        if payload.type == "message.part.delta":
            delta = frames.decode_delta(payload.properties)
            text = self._run and self._run.reply and self._run.reply.texts.get(delta.part_id)
            return [text.add(delta.delta)] if text and delta.delta else []
        if payload.type == "sync":  # a second copy of another event
            return []
        return list(self._event(payload, frames.decode_scope(payload.properties).session_id))

    def _event(self, payload: frames.Payload, session: str | None) -> Iterable[Signal]:
        body = payload.properties
        match payload.type:
            case "server.heartbeat":
                return self._heartbeat()
            case "session.created" | "session.updated":
                info = msgspec.json.decode(frames.decode_body(body).info, type=frames.Session)
                if info.parent_id in self._family:
                    self._family.add(info.id)
            case "session.error" if session is None and (error := frames.decode_body(body).error):
                return [Notice("warning", _words(error))]
            case _ if session is None or session not in self._family:
                pass
            case "permission.asked":
                return self._permission(session, msgspec.json.decode(body, type=frames.Permission))
            case "question.asked":
                request = msgspec.json.decode(body, type=frames.Questionnaire)
                self._asked[request.id] = session
                return [Asked(request.id, "question", tools.questions(request), None, session != self._session)]
            case "permission.replied" | "question.replied" | "question.rejected":
                key = frames.decode_body(body).request_id
                return [Withdrawn(key)] if self.answered(key) else []
            case "message.part.updated" if part := frames.decode_body(body).part:
                return self._part(session, part, payload)
            case _ if session == self._session:
                return self._own_event(payload)
        return []

    def _own_event(self, payload: frames.Payload) -> Iterable[Signal]:
        body = payload.properties
        match payload.type:
            case "session.status" if status := frames.decode_body(body).status:
                return self._idle() if status.type == "idle" else self._busy(status)
            case "session.idle":
                return self._idle()
            case "session.error":
                return self._error(frames.decode_body(body).error or frames.Error("UnknownError"))
            case "message.updated":
                return self._message(msgspec.json.decode(frames.decode_body(body).info, type=frames.Message))
            case "todo.updated":
                return [tools.plan(frames.decode_body(body).todos)]
            case "session.compacted":
                return [Compaction("completed", "auto")]
        return [] if payload.type in _BOOKKEEPING_EVENTS else [_raw(payload)]

    def _busy(self, status: frames.Status) -> Iterator[Signal]:
        if not self._run:
            self._run = _Run()
            yield Woke()
        run = self._run
        if run.error and run.error.name != "ContextOverflowError":  # which a compaction follows
            yield Notice("warning", _words(run.error))
        run.busy, run.error, run.idle_beats = True, None, None
        if status.type == "retry":
            yield from run.reply.retract() if run.reply else ()
            yield Notice("retry", status.message, status.attempt)

    def _message(self, info: frames.Message) -> Iterator[Signal]:
        if not (run := self._run):
            return
        if info.id == run.unechoed:
            run.unechoed = None
        if info.role != "assistant" or not run.busy or run.cuts >= MAX_CUTS:
            return
        if not run.reply or run.reply.info.id != info.id:
            # An old one may be announced again. A quick new one may already read as complete, before its parts come.
            if info.time.completed is None or info.time.created > self._newest_reply:
                self._newest_reply = info.time.created
                run.reply = ModelReply(msgspec.structs.replace(info, time=frames.Time()))
            return
        was_open, run.reply.info = run.reply.is_open, info
        if was_open and not run.reply.is_open and not run.aborted:
            run.cuts = run.cuts + 1 if info.finish == "unknown" and not run.reply.calls_tools else 0
            if 0 < run.cuts < MAX_CUTS:
                yield from run.reply.retract()
                yield Notice("retry", _CUT, run.cuts)

    def _part(self, session: str, part: frames.Part, payload: frames.Payload) -> Iterator[Signal]:
        reply = self._run.reply if self._run else None
        if reply and reply.info.id != part.message_id:  # a subagent's, the user's, or an old one that is pruned
            reply = None
        match part.type:
            case "step-finish":
                yield self._spent(part, reply)
            case "tool" if part.state.status != "pending":
                key = session, part.call_id
                call = self._calls[key] = self._calls.get(key) or tools.Call(part)
                if reply:
                    reply.calls_tools = True
                    yield from call.update(part.state)
                for request in self._early.pop(key, ()):
                    yield from self._ask(session, request, call)
                if part.state.status != "running":
                    del self._calls[key]
            case "text" | "reasoning" if reply:
                yield from reply.update(part)
            case "compaction" if session == self._session and self._run and not self._is_summarizing():
                yield Compaction("loading", "auto" if part.auto else "manual")
            case kind if reply and kind not in ("tool", *_BOOKKEEPING_PARTS):
                yield _raw(payload)

    def _is_summarizing(self) -> bool:
        """The compaction's part is announced once more after its summary."""
        return bool(self._run and self._run.reply and self._run.reply.info.summary)

    def _spent(self, part: frames.Part, reply: ModelReply | None) -> Spent:
        tokens = part.tokens
        usage = Spend(tokens.input + tokens.cache.write, tokens.output + tokens.reasoning, tokens.cache.read, part.cost)
        used = usage.input_tokens + usage.output_tokens + usage.cached_input_tokens
        if not reply or reply.info.summary:
            return Spent(usage)
        return Spent(
            usage, used or None, self._context_limits.get((reply.info.provider_id, reply.info.model_id)) or None
        )

    def _permission(self, session: str, request: frames.Permission) -> Iterator[Signal]:
        self._asked[request.id] = session
        if not request.tool:
            yield from self._ask(session, request, None)
        elif call := self._calls.get((session, request.tool.call_id)):
            yield from self._ask(session, request, call)
        else:
            self._early.setdefault((session, request.tool.call_id), []).append(request)

    def _ask(self, session: str, request: frames.Permission, call: tools.Call | None) -> Iterator[Signal]:
        if request.id in self._asked:
            own = session == self._session
            item = request.tool.call_id if own and request.tool else None
            yield Asked(request.id, *tools.permission(request, call), item, not own)

    def _heartbeat(self) -> Iterator[Signal]:
        """It comes every 10 s, and ends the waits for events that never came."""
        early, self._early = self._early, {}
        for (session, _), requests in early.items():
            for request in requests:
                yield from self._ask(session, request, None)
        if (run := self._run) and run.idle_beats is not None:
            run.idle_beats += 1
            if run.idle_beats > 1:
                yield from self._finish(run)

    def _error(self, error: frames.Error) -> Iterator[Signal]:
        if not (run := self._run):
            return
        run.error = run.error or error
        # A crash is told last, with its stack. A first error may have put it in better words.
        if run.idle_beats is not None or (not run.busy and _TRACE in error.data.message):
            yield from self._finish(run)

    def _idle(self) -> Iterator[Signal]:
        if not (run := self._run) or not run.busy:
            return
        if run.unechoed:  # the agent's own run is over, and the prompt starts another
            self._run = _Run()
            self._run.unechoed = run.unechoed
        elif run.reply and run.reply.is_open:
            run.idle_beats = run.idle_beats or 0
        elif run.aborted or (run.reply and run.reply.is_last):
            yield from self._finish(run)
        else:
            run.idle_beats = run.idle_beats or 0

    def _finish(self, run: _Run) -> Iterator[Signal]:
        self._run = None
        void = [key for key, session in self._asked.items() if run.aborted or session == self._session]
        for key in void:
            del self._asked[key]
            yield Withdrawn(key)
        self._calls = {key: call for key, call in self._calls.items() if key[0] != self._session}
        error = (run.reply.info.error if run.reply else None) or run.error
        if run.cuts >= MAX_CUTS:
            yield Finished("failed", Failure("model_failed", f"{_CUT} That happened {MAX_CUTS} times in a row."))
        elif error and error.name != "MessageAbortedError":
            yield Finished("failed", _failure(error, by_model=bool(run.reply and run.reply.info.error)))
        elif error or run.aborted or not run.reply or run.reply.is_open:
            yield Finished("stopped")
        else:
            yield Finished("completed")


def _words(error: frames.Error) -> str:
    return error.data.message.partition(_TRACE)[0] or error.name


def _failure(error: frames.Error, *, by_model: bool) -> Failure:
    if error.name == "ProviderAuthError" or error.data.status == 401:
        return Failure(NotLoggedIn.code, f"{_words(error).rstrip('.')}. Run `{LOGIN_COMMAND}`.")
    return Failure("model_failed" if by_model else AgentFailed.code, _words(error))


def _raw(payload: frames.Payload) -> Raw:
    return Raw({"type": payload.type, "properties": msgspec.json.decode(payload.properties)})
