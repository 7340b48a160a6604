"""The runs of one session: when one begins, and when and how it has ended.

The hard part is the end. OpenCode goes idle before its last output after an abort or a model's error, and again after
it. When a run crashes, it goes idle first and tells the cause afterwards. A steer that comes late begins a second run.
"""

from collections.abc import Callable, Iterator

from hostler.agents.opencode import failures, frames
from hostler.agents.opencode.reply import ModelReply
from hostler.agents.opencode.timeline import Terms, Timeline
from hostler.agents.signals import Finished, Signal, Woke
from hostler.model.errors import AgentFailed
from hostler.model.events import Failure, Notice

MAX_CUTS = 3
_CUT = "The model's reply ended with no finish reason."
_LOST = Failure(AgentFailed.code, "The connection to OpenCode broke, and it never began on the prompt. Send it again.")


class Run:
    def __init__(self) -> None:
        self.unechoed: str | None = None  # the id of a prompt that the server has yet to show
        self.unanswered: set[str] = set()  # the newest prompt and what follows it, until a reply to one of them
        self.prompted_at = 0
        self.busy = False
        self.aborted = False
        self.lost = False
        self.error: frames.Error | None = None
        self.verdict: Failure | None = None  # why it has to be aborted, as OpenCode would go on and on
        self.retry: frames.Status | None = None
        self.cuts = 0  # replies in a row that had no finish reason
        self.idle_beats: int | None = None  # heartbeats since an idle that did not settle the run


class Track:
    def __init__(self, terms: Terms, floor: int, now: Callable[[], int], *, shows_prompts: bool = False) -> None:
        self.timeline = Timeline(terms)
        self.floor = floor  # messages created up to this time belong to earlier runs
        self.run: Run | None = None
        self.heard: frames.Status | None = None  # the last status, unless the stream has dropped since
        self._now = now
        self._shows_prompts = shows_prompts
        self._newest = 0

    @property
    def is_dispatching(self) -> bool:
        """Whether a prompt is on its way, so that an abort would be lost."""
        return self.run is not None and (self.run.unechoed is not None or not self.run.busy)

    @property
    def is_stranded(self) -> bool:
        """Whether a steer was stored after the run's last look, and yet too early to begin another."""
        run = self.run
        return bool(run and run.unanswered and not run.busy and run.idle_beats == 1 and self.timeline.reply)

    def expect(self, message: str | None = None) -> None:
        self.run = self.run or Run()
        self.run.unechoed = message

    def aborting(self) -> None:
        if run := self.run:
            run.aborted = True
            if not run.busy:  # a subagent that was only just made may never begin
                run.busy, run.idle_beats = True, 0

    def refused(self) -> Iterator[Signal]:
        """The server did not take what was expected."""
        if not (run := self.run) or not (run.busy or self.timeline.reply):
            self.run = None
            return
        run.unechoed = None
        if not run.busy:  # its end was held back
            run.busy = True
            yield from self._idle()

    def message(self, info: frames.Message) -> Iterator[Signal]:
        if reply := self.timeline.replies.get(info.id):
            was_open = reply.is_open
            yield from self.timeline.update(info)
            if was_open and not reply.is_open and self.run:
                yield from self._count_cuts(self.run, reply)
            return
        is_echo = self.run is not None and info.id == self.run.unechoed
        # An old one may be announced again.
        if info.time.created <= self.floor and not is_echo and (info.role == "user" or info.time.completed):
            return
        self._newest = max(self._newest, info.time.created)
        if self._shows_prompts and info.role == "user":
            yield from self._wake()
        if not (run := self.run):
            self.floor = max(self.floor, info.time.created)
        elif not run.verdict or is_echo:
            self.timeline.open(info)
            if is_echo:
                run.unechoed, run.unanswered, run.prompted_at = None, {info.id}, info.time.created
            elif info.role == "assistant":
                run.busy, run.lost = True, False
                if info.parent_id in run.unanswered:
                    run.unanswered.clear()
            elif run.unanswered and info.time.created > run.prompted_at:
                run.unanswered.add(info.id)

    def part(self, part: frames.Part) -> Iterator[Signal]:
        if self._shows_prompts:
            yield from self.timeline.prompt(part.message_id, [part])
        yield from self.timeline.part(part)

    def stored(self, message: frames.Stored) -> Iterator[Signal]:
        info = message.info
        if info.time.created <= self.floor:
            return
        if info.role == "assistant":
            yield from self._wake()
        if info.id not in self.timeline.replies:
            yield from self.message(info)
        if self._shows_prompts:
            yield from self.timeline.prompt(info.id, message.parts)
        for part in message.parts:
            yield from self.timeline.part(part, info)
        yield from self.message(info)

    def status(self, status: frames.Status) -> Iterator[Signal]:
        self.heard = status
        return self._idle() if status.type == "idle" else self._busy(status)

    def settle(self, read: frames.Status | None) -> Iterator[Signal]:
        """After the stored messages, go by the status that was read before them, unless the stream has a newer one."""
        reply = self.timeline.reply
        status = self.heard or read or (frames.IDLE if reply and reply.info.error else None)
        if status and status.type == "idle":
            if (run := self.run) and not run.busy:  # it may be about to begin, so it has until the next heartbeat
                run.lost, run.idle_beats = not reply, 1
            yield from self._idle()
        elif status and not self.heard:
            yield from self._busy(status)

    def error(self, error: frames.Error) -> Iterator[Signal]:
        if not (run := self.run):
            return
        run.error = run.error or error
        # A crash is told last, with its stack. A first error may have put it in better words.
        crashed = failures.TRACE in error.data.message
        if run.idle_beats is not None or (crashed and not run.busy):
            yield self._finish(run)
        elif crashed:
            run.unechoed = None

    def heartbeat(self) -> Iterator[Signal]:
        if (run := self.run) and run.idle_beats is not None:
            run.idle_beats += 1
            if run.idle_beats > 1:
                yield self._finish(run)

    def _wake(self) -> Iterator[Signal]:
        if not self.run:
            self.run = Run()
            yield Woke()

    def _busy(self, status: frames.Status) -> Iterator[Signal]:
        yield from self._wake()
        run = self.run
        assert run
        if run.error and run.error.name != "ContextOverflowError":  # which a compaction follows
            yield Notice("warning", failures.words(run.error))
        run.busy, run.lost, run.error, run.idle_beats = True, False, None, None
        if status.type == "retry" and status != run.retry:
            run.retry = status
            run.verdict = run.verdict or failures.usage_limit(status, self._now())
            yield from self.timeline.retract(self.timeline.reply) if self.timeline.reply else ()
            if not run.verdict:
                yield Notice("retry", status.message, status.attempt)

    def _count_cuts(self, run: Run, reply: ModelReply) -> Iterator[Signal]:
        """OpenCode repeats a cut call at once, and for ever."""
        if run.aborted:
            return
        run.cuts = run.cuts + 1 if reply.info.finish == "unknown" and not reply.calls_tools else 0
        if run.cuts >= MAX_CUTS:
            run.verdict = Failure("model_failed", f"{_CUT} That happened {MAX_CUTS} times in a row.")
        elif run.cuts:
            yield from self.timeline.retract(reply)
            yield Notice("retry", _CUT, run.cuts)

    def _idle(self) -> Iterator[Signal]:
        if not (run := self.run) or not run.busy:
            return
        reply = self.timeline.reply
        is_over = not reply.is_open and (run.aborted or reply.is_last) if reply else run.aborted
        went_well = reply and not reply.info.error and not run.aborted
        if is_over and not run.unechoed and not (run.unanswered and went_well):
            yield self._finish(run)
        else:
            run.busy = not is_over  # or else a prompt is about to begin another run, which counts as the same
            run.idle_beats = run.idle_beats or 0

    def _finish(self, run: Run) -> Finished:
        reply = self.timeline.reply
        self.run, self.floor = None, max(self.floor, self._newest)
        self.timeline.forget()
        anchor = str(self._newest) if self._newest else None
        if verdict := run.verdict or (_LOST if run.lost and not run.error else None):
            return Finished("failed", verdict, anchor)
        return outcome(reply, anchor, run.error, aborted=run.aborted)


def outcome(
    reply: ModelReply | None, anchor: str | None, error: frames.Error | None = None, *, aborted: bool = False
) -> Finished:
    """The anchor is when the last message was created. Unlike its id, that stays the same in a fork."""
    own = reply.info.error if reply else None
    if (error := own or error) and error.name != "MessageAbortedError":
        return Finished("failed", failures.failure(error, by_model=bool(own)), anchor)
    return Finished("stopped" if error or aborted or not reply or reply.is_open else "completed", None, anchor)
