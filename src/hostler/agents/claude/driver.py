"""Starts Claude Code, and carries lines between it and the translator."""

import uuid
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

from hostler.agents.base import Driver, Invocation, Launch, step
from hostler.agents.claude import frames, history, options, state, transcripts, workspace
from hostler.agents.claude.tools import Todo
from hostler.agents.claude.translator import COST_CALL, Translator
from hostler.agents.files import read_inside
from hostler.agents.signals import Emit, Remembered
from hostler.model.catalog import NativeSession, Offer
from hostler.model.errors import AgentFailed, Misuse, SessionLost
from hostler.model.events import UserMessage
from hostler.model.prompts import Attachment, Image, Reply
from hostler.model.settings import Settings
from hostler.rpc.calls import Calls

# `get_usage` is exact, but on a subscription it also looks up the plan's limits and scans recent transcripts.
_ASK_COST = frames.control(COST_CALL, "get_session_cost")


class ClaudeDriver(Driver):
    def __init__(self, launch: Launch, write: Callable[[bytes], None], emit: Emit) -> None:
        super().__init__(launch, write, emit)
        self._session = launch.session or str(uuid.uuid4())
        self._settings = launch.settings
        self._todo_directory = state.todo_directory(launch.env, self._session)
        self._translator = Translator(self._saved_todos(), partial(read_inside, launch.cwd))
        self._runs = self._translator.runs
        self._calls = Calls[frames.Response | SessionLost]()
        self._latest_call = ""
        self._greeting: Any = None

    def invocation(self) -> Invocation:
        launch = self.launch
        env = {"CLAUDE_CODE_NO_MODEL_FALLBACK": "1", "CLAUDE_CODE_EMIT_SESSION_STATE_EVENTS": "1"}
        if not launch.settings.trust:
            env["CLAUDE_CODE_ADDITIONAL_DIRECTORIES_CLAUDE_MD"] = "1"
        paths = state.sandbox_paths(launch, self._session) if launch.cache else {}
        return Invocation(args=options.arguments(launch, self._session), env=env, paths=paths)

    @asynccontextmanager
    async def starting(self) -> AsyncIterator[None]:
        try:
            yield
        finally:
            if self._greeting is None:  # so there will be no last words
                await self.close()

    def receive(self, line: bytes) -> None:
        match output := self._translator.receive(line):
            case list():
                if self._translator.cost_due:
                    self._translator.cost_due = False
                    self.write(_ASK_COST)
                if output:
                    self.emit(output)
            case bytes():
                self.write(output)
            case frames.Response(call):
                self._calls.answer(call, output)
            case SessionLost():  # it comes in place of the answer to `initialize`
                self._calls.answer(self._latest_call, output)

    async def start(self) -> str:
        cwd, trusted = self.launch.cwd, self._settings.trust
        fields: frames.Input = {"askWhenAutoModeCannotCheck": True}  # as in a terminal; else it refuses outright
        if trusted:
            fields["workspaceTrust"] = {"accepted": True, "directory": str(cwd)}
        inherited = "" if trusted else workspace.other_instructions(cwd, self.launch.env)
        if instructions := "\n\n".join(filter(None, (inherited, self._settings.instructions))):
            fields["appendSystemPrompt"] = instructions
        async with step("Claude Code to start"):
            self._greeting = await self._call("initialize", **fields)
        if self.launch.sessionless:
            return ""
        if (mode := self._settings.mode) and mode not in options.FLAG_MODES:
            await self._ask_for_mode(mode)
        self.write(_ASK_COST)
        if self._settings.mcp_servers:
            await self._add_mcp_servers()
        if notices := [*workspace.notices(cwd, trusted=trusted)]:
            self.emit(notices)
        return self._session

    async def prompt(self, message: UserMessage) -> None:
        self.write(_user_frame(message))
        self._runs.prompted(message.item)

    async def steer(self, message: UserMessage) -> bool:
        if joins := self._runs.steered(message.item):
            self.write(_user_frame(message))
        return joins

    async def compact(self) -> None:
        item = str(uuid.uuid4())
        self.write(frames.encode(type="user", uuid=item, message={"role": "user", "content": "/compact"}))
        self._runs.prompted(item, compact=True)

    async def abort(self) -> None:
        tasks = self._runs.stop()
        await self._call("interrupt", cancel_queued=True)
        for task in tasks:
            await self._call("stop_task", task_id=task)

    async def reply(self, key: str, reply: Reply) -> None:
        for line in self._translator.replied(key, reply):
            self.write(line)

    async def offer(self) -> Offer:
        async with step("Claude Code to list its modes"):
            refusal = await self._ask("set_permission_mode", mode="?")
        return options.offer(self._greeting, refusal.error or "")

    async def configure(self, settings: Settings) -> bool:
        old, effort = self._settings, options.effort(settings)
        changes: list[tuple[str | None, str, frames.Input]] = []
        if settings.model != old.model:
            changes.append((settings.model, "set_model", {"model": settings.model}))
        if settings.mode != old.mode:
            changes.append((settings.mode, "set_permission_mode", {"mode": settings.mode}))
        if effort != options.effort(old):
            changes.append((effort, "apply_flag_settings", {"settings": {"effortLevel": effort}}))
        async with step("Claude Code to change its settings"):
            for value, subtype, fields in changes:
                # Only a new process goes back to the user's own default, or takes `bypassPermissions`.
                if not value or (await self._ask(subtype, **fields)).error:
                    return False
        self._settings = settings
        return True

    async def sessions(self, limit: int) -> list[NativeSession]:
        return await transcripts.sessions(self.launch.env, self.launch.cwd, limit)

    def history(self, session: str) -> AsyncIterator[Sequence[Remembered]]:
        return history.read(state.project_directory(self.launch.env, self.launch.cwd), session)

    async def close(self) -> None:
        with suppress(OSError):  # it was made for the sandbox, and goes unless it holds a list
            self._todo_directory.rmdir()

    async def _ask_for_mode(self, mode: str) -> None:
        async with step("Claude Code to change its mode"):
            refusal = (await self._ask("set_permission_mode", mode=mode)).error
        if refusal:
            modes = ", ".join(options.modes_in(refusal))
            advice = f"Choose one of {modes}." if modes else refusal
            raise Misuse(f"Claude Code has no mode {mode!r}. {advice}")

    async def _add_mcp_servers(self) -> None:
        """Unlike `--mcp-config`, this keeps secrets out of argv, waits for each server, and says why one failed."""
        servers = {name: options.mcp_server(name, server) for name, server in self._settings.mcp_servers.items()}
        async with step(f"Claude Code to start the MCP servers {', '.join(servers)}"):
            answer = await self._call("mcp_set_servers", servers=servers)
        for name, error in answer.get("errors", {}).items():
            cause = error.removesuffix(': "stdio"').rstrip(".")  # it hides the command's name behind that word
            raise AgentFailed(f"The MCP server {name!r} did not start: {cause}. Check its command or URL.")

    async def _call(self, subtype: str, **fields: object) -> Any:
        answer = await self._ask(subtype, **fields)
        if answer.error:
            raise AgentFailed(f"Claude Code refused `{subtype}`: {answer.error}")
        return answer.response

    async def _ask(self, subtype: str, **fields: object) -> frames.Response:
        def send(call: str) -> None:
            self._latest_call = call
            self.write(frames.control(call, subtype, **fields))

        answer = await self._calls.make(send)
        if isinstance(answer, SessionLost):
            raise answer
        return answer

    def _saved_todos(self) -> list[Todo]:
        files = sorted(self._todo_directory.glob("*.json"), key=lambda file: (len(file.name), file.name))
        return [todo for file in files if (todo := state.read_json(file, Todo))]


def _user_frame(message: UserMessage) -> bytes:
    texts = [{"type": "text", "text": message.text}] if message.text else []
    body = {"role": "user", "content": [*texts, *map(_block, message.attachments)]}
    # Without `client_composed`, "@path" in the text would attach that file unasked, and "/name" run a command.
    return frames.encode(type="user", uuid=message.item, client_composed=True, message=body)


def _block(attachment: Attachment) -> frames.Input:
    return frames.image(attachment) if isinstance(attachment, Image) else {"type": "text", "text": str(attachment)}
