"""Speaks to one `codex app-server` over its standard streams."""

import asyncio
import json
import os
from base64 import b64encode
from collections.abc import Callable

from msgspec import Raw
from msgspec.json import decode

from hostler.agents.base import Driver, Invocation, Launch, step
from hostler.agents.codex import account, frames
from hostler.agents.codex.logins import Logins
from hostler.agents.codex.project import Project
from hostler.agents.codex.state import login_files, sandbox_paths
from hostler.agents.codex.translator import MUTED, Translator
from hostler.agents.signals import Emit
from hostler.model.errors import AgentFailed, HostlerError, NotLoggedIn, SessionLost, TooLarge, Unsupported
from hostler.model.events import Notice, UserMessage
from hostler.model.prompts import Attachment, Deny, Image, Reply
from hostler.rpc import jsonrpc
from hostler.rpc.calls import Calls
from hostler.version import __version__

MODES = ("default", "plan")

THREAD_CONFIG = {
    "tools.update_plan.enabled": True,
    "features.default_mode_request_user_input": True,
    "suppress_unstable_features_warning": True,  # of the line above
    "features.unbounded_connection_retries": False,
}
# Codex asks before every command and patch, the host decides, and hostler's sandbox is the only one.
PERMISSIONS = {"approvalPolicy": "untrusted", "approvalsReviewer": "user", "sandbox": "danger-full-access"}

# Codex gives nearly every refusal the same code, so only its words tell them apart.
REFUSALS: dict[str, type[HostlerError]] = {
    "no rollout found": SessionLost,
    "failed to resolve rollout path": SessionLost,
    "exceeds the maximum length": TooLarge,
}


class CodexDriver(Driver):
    def __init__(self, launch: Launch, write: Callable[[bytes], None], emit: Emit) -> None:
        super().__init__(launch, write, emit)
        self._calls: Calls[jsonrpc.Message] = Calls()
        self._cwd = launch.cwd.resolve()  # as Codex will see it
        self._translator = Translator(str(self._cwd), launch.session)
        self._home = account.codex_home(launch.env)
        self._config = account.read_config(launch.env)
        self._project = Project(self._cwd, self._config, self._home)
        self._credential = account.credential_variable(self._config, launch.env, configured=launch.env)
        self._logins = Logins(login_files(self._home) if launch.cache else (), self._call)
        self._initialized = asyncio.Event()
        self._mode: dict[str, object] | None = None
        self._prompt_call: str | None = None

    def invocation(self) -> Invocation:
        launch, settings = self.launch, self.launch.settings
        if settings.mode not in (None, *MODES):
            raise Unsupported(f"Codex has no mode {settings.mode!r}. Choose one of {', '.join(MODES)}.")
        overrides: dict[str, object] = {}
        paths = {}
        if launch.cache:
            overrides["sqlite_home"] = str(launch.cache)
            paths = sandbox_paths(
                self._home, launch.cache, persistent=settings.persistent, resuming=launch.session is not None
            )
        if self._credential in account.API_KEYS:
            overrides["cli_auth_credentials_store"] = "ephemeral"  # or logging in would write auth.json
        if settings.trust or self._project.settings:
            overrides["projects"] = self._project.trust("trusted" if settings.trust else "untrusted")
        options = [word for key, value in overrides.items() for word in ("-c", f"{key}={_toml(value)}")]
        return Invocation(args=["app-server", *options], paths=paths)

    def receive(self, line: bytes) -> None:
        message = jsonrpc.decode(line)
        if message.method == "fs/changed":
            self._logins.changed.set()
        elif message.id is None:
            if message.method and (signals := self._translator.notification(message)):
                self.emit(signals)
        elif message.method is None:
            self._answered(message)
        elif asked := self._translator.request(message.id, message):
            self.emit([asked])
        else:
            refusal = jsonrpc.Error(jsonrpc.METHOD_NOT_FOUND, f"hostler cannot answer this {message.method}.")
            self.write(jsonrpc.failure(message.id, refusal))
            self.emit([Notice("warning", f"Codex sent a request that hostler cannot answer: {message.method}.")])

    async def start(self) -> str:
        async with step("Codex to start"):
            capabilities = {"experimentalApi": True, "optOutNotificationMethods": MUTED}
            client = {"name": "hostler", "version": __version__}
            await self._call("initialize", clientInfo=client, capabilities=capabilities)
        self.write(jsonrpc.notification("initialized", {}))
        self._initialized.set()
        async with step("Codex to log in"):
            await self._log_in()
        async with step("Codex to open the session"):
            opened = await self._open_thread()
        self._translator.thread = opened.thread.id
        if mode := self.launch.settings.mode:
            self._mode = {
                "mode": mode,
                "settings": {"model": opened.model, "reasoning_effort": opened.reasoning_effort},
            }
        return opened.thread.id

    async def prompt(self, message: UserMessage) -> None:
        params = {
            "threadId": self._translator.thread,
            "clientUserMessageId": message.item,
            "input": [_input(part) for part in (message.text, *message.attachments) if part],
            "collaborationMode": self._mode,
        }

        def send(call: str) -> None:
            self.write(jsonrpc.request(call, "turn/start", params))
            self._prompt_call = call
            self._translator.prompt_sent()

        async with step("Codex to take the prompt"):
            _result("turn/start", await self._calls.make(send))

    async def abort(self) -> None:
        """Subagents and commands outlive an interrupt of the main thread, so each thread is stopped and cleaned."""
        if self._translator.thread is None:
            return
        threads = [self._translator.thread, *self._translator.subagents]
        # With no turn id, Codex interrupts whatever runs, even a turn that it has not yet announced.
        calls = {"turn/interrupt": {"turnId": ""}, "thread/backgroundTerminals/clean": {}}
        answers = await asyncio.gather(
            *(self._exchange(method, threadId=thread, **calls[method]) for thread in threads for method in calls)
        )
        for method, answer in zip(calls, answers, strict=False):  # a subagent that Codex has closed refuses both
            _result(method, answer)

    async def reply(self, key: str, reply: Reply) -> None:
        if not (answer := self._translator.reply(key, reply)):
            return
        thread, line = answer
        if isinstance(reply, Deny) and reply != Deny():  # a refusal has no room for its reason
            said = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": reply.message}]}
            async with step("Codex to take the reason for a denial"):
                await self._exchange("thread/inject_items", threadId=thread, items=[said])
        self.write(line)

    async def watch(self) -> None:
        await self._initialized.wait()
        await self._logins.follow()

    async def close(self) -> None:
        if self._initialized.is_set():
            await self._logins.sync()

    async def _log_in(self) -> None:
        """`app-server` ignores an API key in its environment, and with no login it tries the model for many seconds."""
        if self._credential in account.API_KEYS:
            await self._call("account/login/start", type="apiKey", apiKey=self.launch.env[self._credential])
        kind = account.login(self.launch.env, self.launch.env).kind
        if kind in (None, "keyring") and not decode(await self._call("account/read"), type=frames.Account).account:
            await self._call("config/read")  # a broken config.toml looks like no login, and this names its fault
            hint = ' The sandbox hides the keyring: first set `cli_auth_credentials_store = "file"` for Codex.'
            raise NotLoggedIn(f"Codex is not logged in. {account.LOG_IN}{hint if kind and self.launch.cache else ''}")

    async def _open_thread(self) -> frames.ThreadOpened:
        launch, settings = self.launch, self.launch.settings
        config: dict[str, object] = dict(THREAD_CONFIG)
        params: dict[str, object] = {**PERMISSIONS, "model": settings.model, "config": config}
        if settings.effort not in (None, "default"):
            config["model_reasoning_effort"] = settings.effort
        if self._project.settings and settings.trust:
            config["hooks.state"] = await self._project_hooks()
        elif self._project.settings:
            params["developerInstructions"] = self._project.instructions() or None
            names = ", ".join(os.path.relpath(path, self._cwd) for path in self._project.settings)
            self.emit([Notice("untrusted", f"Left out the workspace's {names}. To load them, pass `--trust`.")])
        if launch.session:
            params |= {"threadId": launch.session, "cwd": str(self._cwd), "excludeTurns": True}
        else:  # Given a `cwd`, Codex would mark it trusted in the user's config.toml. It takes the process's instead.
            params["ephemeral"] = not settings.persistent
        result = await self._call("thread/resume" if launch.session else "thread/start", **params)
        return decode(result, type=frames.ThreadOpened)

    async def _project_hooks(self) -> dict[str, object]:
        """Codex runs a hook only once its hash is trusted too. The user's own hooks keep their own standing."""
        listed = decode(await self._call("hooks/list", cwds=[str(self._cwd)]), type=frames.HookList)
        hooks = (hook for entry in listed.data for hook in entry.hooks if hook.source == "project")
        return {hook.key: {"trusted_hash": hook.current_hash} for hook in hooks}

    def _answered(self, message: jsonrpc.Message) -> None:
        self._calls.answer(message.id, message)
        if message.id == self._prompt_call:  # here, as the lines behind this one are read before `prompt` wakes
            turn = None if message.error else decode(message.result, type=frames.TurnAccepted).turn.id
            if signals := self._translator.prompt_answered(turn):
                self.emit(signals)

    async def _exchange(self, method: str, **params: object) -> jsonrpc.Message:
        return await self._calls.make(lambda call: self.write(jsonrpc.request(call, method, params)))

    async def _call(self, method: str, **params: object) -> Raw:
        return _result(method, await self._exchange(method, **params))


def _result(method: str, answer: jsonrpc.Message) -> Raw:
    if not answer.error:
        return answer.result
    reason = answer.error.message.strip()
    kind = next((kind for words, kind in REFUSALS.items() if words in reason), AgentFailed)
    raise kind(f"Codex refused {method}: {reason}")


def _input(part: str | Attachment) -> dict[str, str]:
    if isinstance(part, Image):
        return {"type": "image", "url": f"data:{part.media_type};base64,{b64encode(part.data).decode()}"}
    return {"type": "text", "text": str(part)}


def _toml(value: object) -> str:
    """Strings and tables of them, which TOML writes as JSON does but for the `=`."""
    return json.dumps(value, ensure_ascii=False, separators=(",", "="))
