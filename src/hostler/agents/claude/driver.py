"""Starts Claude Code, and carries lines between it and the translator."""

import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from hostler.agents.base import Driver, Invocation, Launch, step
from hostler.agents.claude import frames, state, workspace
from hostler.agents.claude.tools import Todo
from hostler.agents.claude.translator import Translator
from hostler.agents.signals import Emit
from hostler.model.errors import AgentFailed, Misuse, SessionLost
from hostler.model.events import Notice, UserMessage
from hostler.model.prompts import Attachment, Image, Reply
from hostler.rpc.calls import Calls

_HEADLESS = (
    *("--print", "--input-format=stream-json", "--output-format=stream-json", "--verbose"),
    *("--include-partial-messages", "--thinking-display=summarized", "--permission-prompt-tool=stdio"),
)
_EFFORTS = ("low", "medium", "high", "xhigh", "max")


class ClaudeDriver(Driver):
    def __init__(self, launch: Launch, write: Callable[[bytes], None], emit: Emit) -> None:
        super().__init__(launch, write, emit)
        self._session = launch.session or str(uuid.uuid4())
        self._todo_directory = state.todo_directory(launch.env, self._session)
        self._translator = Translator(self._saved_todos(), partial(workspace.read_inside, launch.cwd))
        self._calls = Calls[frames.Response | SessionLost]()
        self._latest_call = ""

    def invocation(self) -> Invocation:
        launch, settings = self.launch, self.launch.settings
        effort = settings.effort and settings.effort.lower()
        if effort and effort not in _EFFORTS:  # Claude Code would ignore it
            raise Misuse(f"Claude Code has no effort {settings.effort!r}. Choose one of {', '.join(_EFFORTS)}.")
        options = {
            "resume" if launch.session else "session-id": self._session,
            "model": settings.model,
            "permission-mode": settings.mode,
            "effort": effort,
        }
        args = [*_HEADLESS, *(f"--{name}={value}" for name, value in options.items() if value)]
        env = {"CLAUDE_CODE_NO_MODEL_FALLBACK": "1"}
        if not settings.persistent:
            args.append("--no-session-persistence")
        if not settings.trust:
            args += ["--setting-sources=user", f"--add-dir={launch.cwd}"]
            env["CLAUDE_CODE_ADDITIONAL_DIRECTORIES_CLAUDE_MD"] = "1"
        return Invocation(args=args, env=env, paths=state.sandbox_paths(launch, self._session) if launch.cache else {})

    def receive(self, line: bytes) -> None:
        match output := self._translator.receive(line):
            case list():
                if output:
                    self.emit(output)
            case bytes():
                self.write(output)
            case frames.Response(call):
                self._calls.answer(call, output)
            case SessionLost():  # it comes in place of the answer to `initialize`
                self._calls.answer(self._latest_call, output)

    async def start(self) -> str:
        cwd, trusted = self.launch.cwd, self.launch.settings.trust
        options: frames.Input = {"askWhenAutoModeCannotCheck": True}  # as in a terminal; else it refuses outright
        if trusted:
            options["workspaceTrust"] = {"accepted": True, "directory": str(cwd)}
        elif instructions := workspace.other_instructions(cwd, self.launch.env):
            options["appendSystemPrompt"] = instructions
        async with step("Claude Code to start"):
            await self._call("initialize", **options)
        if not trusted and (names := workspace.left_out(cwd)):
            text = f"This workspace is not trusted, so Claude Code runs without {', '.join(names)}."
            self.emit([Notice("untrusted", f"{text} Pass `--trust` to load them.")])
        return self._session

    async def prompt(self, message: UserMessage) -> None:
        texts = [{"type": "text", "text": message.text}] if message.text else []
        body = {"role": "user", "content": [*texts, *map(_block, message.attachments)]}
        # Without `client_composed`, "@path" in the text would attach that file unasked, and "/name" run a command.
        self.write(frames.encode(type="user", uuid=message.item, client_composed=True, message=body))
        self._translator.prompted(message.item)

    async def abort(self) -> None:
        tasks = self._translator.tasks_to_stop()
        await self._call("interrupt", cancel_queued=True)
        for task in tasks:
            await self._call("stop_task", task_id=task)

    async def reply(self, key: str, reply: Reply) -> None:
        for line in self._translator.replied(key, reply):
            self.write(line)

    async def close(self) -> None:
        with suppress(OSError):  # it was made for the sandbox, and goes unless it holds a list
            self._todo_directory.rmdir()

    async def _call(self, subtype: str, **fields: object) -> None:
        def send(call: str) -> None:
            self._latest_call = call
            self.write(frames.encode(type="control_request", request_id=call, request={"subtype": subtype, **fields}))

        answer = await self._calls.make(send)
        if isinstance(answer, SessionLost):
            raise answer
        if answer.error:
            raise AgentFailed(f"Claude Code refused `{subtype}`: {answer.error}")

    def _saved_todos(self) -> list[Todo]:
        files = sorted(self._todo_directory.glob("*.json"), key=lambda file: (len(file.name), file.name))
        return [todo for file in files if (todo := state.read_json(file, Todo))]


def _block(attachment: Attachment) -> frames.Input:
    if isinstance(attachment, Image):  # msgspec encodes bytes as base64
        return {
            "type": "image",
            "source": {"type": "base64", "media_type": attachment.media_type, "data": attachment.data},
        }
    return {"type": "text", "text": str(attachment)}
