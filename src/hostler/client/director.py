"""A director's tools. They decide nothing: the host refuses what a director may not do.

The docstrings are what the model reads.
"""

import asyncio
import time
from contextlib import aclosing, suppress
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeGuard

from msgspec import Meta

from hostler.client.conversations import Conversation
from hostler.client.functions import Tool
from hostler.client.hosts import Host, LinkedHost
from hostler.client.links import LocalLink
from hostler.client.pages import PAGE, clip, page_of
from hostler.model.details import Edit, Questions, subject
from hostler.model.errors import HostlerError, Misuse, NotFound
from hostler.model.events import Event, Notice, RequestClosed, RequestOpened, TurnEnded
from hostler.model.settings import Approve, Limits, Sandbox
from hostler.model.views import ConversationInfo, RequestInfo

if TYPE_CHECKING:
    from hostler.host.directing.mandate import Reachable

MAX_AWAITED, MAX_SECONDS = 10, 600  # in one call

Report = dict[str, Any]
Ids = Annotated[list[str], Meta(min_length=1, max_length=MAX_AWAITED)]
Seconds = Annotated[float, Meta(ge=0, le=MAX_SECONDS)]
Count = Annotated[int, Meta(gt=0)]
Offset = Annotated[int, Meta(ge=0)]
Amount = Annotated[float, Meta(gt=0)]
Cursor = Annotated[str, Meta(pattern=r"^[1-9][0-9]{0,8}\.[0-9]{1,9}$")]

LISTED = 40
SHOWN_REQUESTS = 3


def director_tools(host: "Reachable", director: str) -> list[Tool]:
    tools = Director(LinkedHost(LocalLink(host)), director)
    return [Tool(getattr(tools, name)) for name in vars(Director) if not name.startswith("_")]


class Director:
    """Each public method is a tool."""

    def __init__(self, host: Host, id: str) -> None:
        self._host = host
        self._id = id
        self._told: set[str] = set()  # requests, so that one which only the user can allow can be waited out

    async def start_conversation(
        self,
        prompt: str,
        agent: str | None = None,
        model: str | None = None,
        worktree: bool = False,
        sandbox: Sandbox | None = None,
        approve: Approve | None = None,
        plan: bool = False,
        check: str | None = None,
        retries: int = 0,
        budget_tokens: Count | None = None,
        budget_usd: Amount | None = None,
        director: bool = False,
    ) -> Report:
        """Start another coding agent on a task, and return its id at once. Then call await_conversations.

        It knows only what `prompt` says. `agent` is one of list_agents. It works in your directory, or with
        `worktree` on a git branch of its own from the last commit: use that for several that write at once.
        `sandbox`, `approve` and the budgets can only narrow yours, which they default to. What it spends counts against
        your budget, and it stops when you are stopped. `plan` has it only plan. `check` is a shell command that its
        work must pass, and it is shown a failure up to `retries` times. `director` gives it these tools too.
        """
        own = await (await self._host.conversation(self._id)).info()
        workspace = await self._host.workspace(own.cwd, worktree=worktree)
        child = await workspace.conversation(
            agent or own.agent or None,
            model=model or (own.model if agent in (None, own.agent) else None),
            mode="plan" if plan else None,
            sandbox=sandbox or own.sandbox,
            approve=approve or own.approve,
            limits=Limits(tokens=budget_tokens, cost_usd=budget_usd),
            director=director,
        )
        try:
            await child.send(prompt, check=check, retries=retries)
        except (HostlerError, asyncio.CancelledError):
            with suppress(HostlerError):
                await child.remove()
            raise
        warnings = [event.text for event in await child.history(limit=10) if _is_warning(event)] if worktree else []
        return _summary(await child.info()) | ({"warning": clip(warnings[0])} if warnings else {})

    async def prompt_conversation(self, id: str, prompt: str, check: str | None = None, retries: int = 0) -> Report:
        """Send a further prompt, which is queued if a turn is running. Returns at once."""
        turn = await (await self._host.conversation(id)).send(prompt, check=check, retries=retries)
        return {"id": id, "turn": turn.number}

    async def await_conversations(self, ids: Ids, timeout_seconds: Seconds = 50) -> Report:
        """Wait until one of these has finished all its prompts or has a new request, and report on each.

        After `timeout_seconds` it returns with `timed_out`, and they go on: call it again. Many clients give up on a
        call after 60 seconds. One that has finished returns at once, so leave it out of the next call.
        """
        children = [await self._host.conversation(id) for id in dict.fromkeys(ids)]
        waits = [asyncio.create_task(self._attention(child)) for child in children]
        try:
            done, _ = await asyncio.wait(waits, timeout=timeout_seconds, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for wait in waits:
                wait.cancel()
            await asyncio.gather(*waits, return_exceptions=True)
        reports = [await _report(child, PAGE // len(children)) for child in children]
        self._told.update(each["request"] for report in reports for each in report.get("requests", ()))
        # The time tells one long wait from the next, which the host would otherwise take for a loop.
        return {"timed_out": not done, "time": time.strftime("%H:%M:%S"), "conversations": reports}

    async def read_conversation(self, id: str, turn: Count | None = None, cursor: Cursor = "1.0") -> str:
        """Its history, or one turn's: prompts, messages in full, and tool calls in short. A long one comes in pages."""
        seq, skip = map(int, cursor.split("."))
        child = await self._host.conversation(id)
        async with aclosing(child.events(seq - 1, follow=False)) as log:
            text, rest = await page_of(log, skip, turn)
        return f'{text}\n[There is more: call again with cursor "{rest}".]' if rest else text or "[Nothing yet.]"

    async def diff_conversation(self, id: str, path: str | None = None, offset: Offset = 0) -> str:
        """What has changed in its directory since it began, or in one file, as a git patch. A long one comes in pages.

        To take over a worktree's work, have its agent commit, and merge its branch with git.
        """
        files = (await (await self._host.conversation(id)).diff()).files
        if not (chosen := [file for file in files if path in (None, file.path)]) and path:
            raise NotFound(f"{id} has not changed {path!r:.200}. Leave out `path` to see what it has.")
        text = "".join(
            file.patch or f"[{file.path} is {file.status}, and too large to show: +{file.added} -{file.removed}]\n"
            for file in chosen
        )
        page, end = text[offset : offset + PAGE], offset + PAGE
        return f"{page}\n[There is more: call again with offset {end}.]" if end < len(text) else page or "[No changes.]"

    async def answer_request(
        self,
        id: str,
        request: str,
        reply: Literal["allow", "deny", "answer"],
        answers: tuple[str, ...] = (),
        message: str | None = None,
    ) -> str:
        """Allow or deny what a conversation asks permission for, or answer its questions, one of `answers` for each.

        You can allow only what you could do unasked yourself. With `deny`, `message` may give the reason.
        """
        child = await self._host.conversation(id)
        if (answers and reply != "answer") or (message and reply != "deny"):
            raise Misuse("`answers` go only with the reply `answer`, and a `message` only with `deny`.")
        if reply == "allow":
            await child.allow(request)
        elif reply == "deny":
            await child.deny(request, message)
        else:
            await child.answer(request, *answers)
        return "Done."

    async def stop_conversation(self, id: str) -> Report:
        """Stop its turn, its queued prompts and all that it has started. Its files stay, and a prompt resumes it."""
        child = await self._host.conversation(id)
        await child.close()
        return _summary(await child.info())

    async def list_conversations(self, offset: Offset = 0) -> Report:
        """Those that you have started, and theirs, the most recently active first."""
        infos, end = await self._host.conversations(), offset + LISTED
        listed = [_summary(info) | {"title": info.title} for info in infos[offset:end]]
        return {"conversations": listed} | ({"next_offset": end} if end < len(infos) else {})

    async def list_agents(self) -> list[str]:
        """The agents that can be started here."""
        return [agent.name for agent in await self._host.agents() if agent.installed and not agent.problem]

    async def _attention(self, child: Conversation) -> None:
        while _state(info := await child.info()) != "idle":
            if any(each.id not in self._told for each in (await child.requests())[:SHOWN_REQUESTS]):
                return
            async with aclosing(child.events(info.last_seq)) as log:
                async for event in log:
                    if isinstance(event, TurnEnded | RequestOpened | RequestClosed):
                        break


def _is_warning(event: Event) -> TypeGuard[Notice]:
    return isinstance(event, Notice) and event.kind == "warning"


def _state(info: ConversationInfo) -> str:
    return "running" if info.state == "idle" and info.queued else info.state


def _summary(info: ConversationInfo) -> Report:
    spent = info.usage + info.delegated
    summary = {
        "id": info.id,
        "agent": info.agent,
        "parent": info.parent,
        "state": _state(info),
        "turns": info.turns,
        "tokens": spent.input_tokens + spent.output_tokens,
        "cost_usd": spent.cost_usd and round(spent.cost_usd, 4),
        "branch": info.worktree and info.worktree.branch,
    }
    return {name: value for name, value in summary.items() if value is not None}


async def _report(child: Conversation, room: int) -> Report:
    report = _summary(await child.info())
    if requests := (await child.requests())[:SHOWN_REQUESTS]:
        report["requests"] = [_request(each, room // len(requests)) for each in requests]
    if report["state"] == "idle" and report["turns"]:
        ended = await child.wait()
        report |= {"status": ended.status, "text": clip(ended.text, room)}
        if ended.error:
            report["error"] = clip(str(ended.error))
        if ended.denied:
            report["denied"] = clip("\n".join(ended.denied))
        if ended.check:
            report["check"] = {"passed": ended.check.passed, "output": clip(ended.check.output)}
    return report


def _request(request: RequestInfo, room: int) -> Report:
    match request.detail:
        case Questions(questions):
            about = "\n".join(f"{q.text} Options: {', '.join(each.label for each in q.options)}" for q in questions)
        case Edit(_, diff) as edit:
            about = f"{subject(edit)}\n{diff}"
        case detail:
            about = subject(detail)
    return {"request": request.id, "kind": request.kind, "tool": request.name, "about": clip(about, room)}
