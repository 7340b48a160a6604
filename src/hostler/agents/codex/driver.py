"""Speaks to one `codex app-server` over its standard streams."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path

from msgspec.json import decode, encode

from hostler.agents.base import Driver, Invocation, Launch, step
from hostler.agents.codex import account, frames, options, seed, sessions
from hostler.agents.codex.index import Index
from hostler.agents.codex.logins import Logins
from hostler.agents.codex.project import Project
from hostler.agents.codex.server import Server, result
from hostler.agents.codex.state import login_files, sandbox_paths, sessionless_paths
from hostler.agents.codex.translator import MUTED, Translator
from hostler.agents.damage import rpc_message
from hostler.agents.signals import Emit, Remembered
from hostler.execution.policy import Access
from hostler.model.catalog import Mode, NativeSession, Offer
from hostler.model.errors import AgentFailed, NotLoggedIn, SessionLost
from hostler.model.events import Notice, UserMessage
from hostler.model.prompts import Deny, Reply
from hostler.model.settings import Settings
from hostler.rpc import jsonrpc
from hostler.version import __version__

CLIENT = "hostler"


class CodexDriver(Driver):
    def __init__(self, launch: Launch, write: Callable[[bytes], None], emit: Emit) -> None:
        super().__init__(launch, write, emit)
        self._server = Server(write)
        self._cwd = launch.cwd.resolve()  # as Codex will see it
        self._translator = Translator(str(self._cwd), launch.session)
        self._home = account.codex_home(launch.env)
        self._config = account.read_config(launch.env)
        self._project = Project(self._cwd, self._config, self._home)
        self._credential = account.credential_variable(self._config, launch.env, configured=launch.env)
        self._logins = Logins(
            login_files(self._home) if launch.cache and not launch.sessionless else (), self._server.call
        )
        self._index = Index(launch)
        self._initialized = asyncio.Event()
        self._news = asyncio.Event()
        self._mode: dict[str, object] | None = None
        self._prompt_call: str | None = None
        self._gives_seed = False
        self._version = ""  # Codex's

    def invocation(self) -> Invocation:
        options.check_mode(self.launch.settings)
        flags = [word for key, value in self._overrides().items() for word in ("-c", f"{key}={options.toml(value)}")]
        return Invocation(args=["app-server", *flags], paths=self._paths())

    def _overrides(self) -> dict[str, object]:
        launch, settings = self.launch, self.launch.settings
        overrides: dict[str, object] = {}
        if launch.cache and not launch.sessionless:
            overrides["sqlite_home"] = str(launch.cache)
        if self._credential in account.API_KEYS:
            overrides["cli_auth_credentials_store"] = "ephemeral"  # or logging in would write auth.json
        if settings.trust or self._project.settings:
            overrides["projects"] = self._project.trust(
                "trusted" if settings.trust and not launch.sessionless else "untrusted"
            )
        return overrides

    def _paths(self) -> dict[Path, Access]:
        launch = self.launch
        if not launch.cache:
            return {}
        if launch.sessionless:
            return sessionless_paths(self._home)
        unsown = launch.settings.persistent and seed.sow(launch.cache)
        self._gives_seed = unsown and not (launch.session or launch.fork)  # those index every transcript
        return sandbox_paths(self._home, launch.cache, launch)

    def receive(self, line: bytes) -> None:
        self._take(rpc_message(line))

    def _take(self, message: jsonrpc.Message) -> None:
        if message.method == "fs/changed":
            self._logins.changed.set()
        elif message.id is None:
            if message.method in ("turn/started", "turn/completed"):  # either side's watch may be blind, as on NFS
                self._logins.changed.set()
            if message.method and (signals := self._translator.notification(message)):
                self.emit(signals)
                self._news.set()
        elif message.method is None:
            self._answered(message)
        elif signals := self._translator.request(message.id, message):
            self.emit(signals)
        else:
            refusal = jsonrpc.Error(jsonrpc.METHOD_NOT_FOUND, f"hostler cannot answer this {message.method}.")
            self.write(jsonrpc.failure(message.id, refusal))
            self.emit([Notice("warning", f"Codex sent a request that hostler cannot answer: {message.method}.")])

    async def start(self) -> str:
        async with step("Codex to start"):
            capabilities = {"experimentalApi": True, "optOutNotificationMethods": MUTED}
            client = {"name": CLIENT, "version": __version__}
            greeting = await self._server.call("initialize", clientInfo=client, capabilities=capabilities)
        self._version = decode(greeting, type=frames.Greeting).user_agent.partition("/")[2].partition(" ")[0]
        self.write(jsonrpc.notification("initialized", {}))
        self._initialized.set()
        if self._gives_seed and self.launch.cache:
            seed.harvest(self.launch.cache)
        async with step("Codex to log in"):
            await self._log_in()
        if self.launch.sessionless:
            return ""
        if not self.wanted.is_set():
            await self.until_wanted()  # a new thread sends OpenAI a request at once, to warm the connection
        async with step("Codex to open the session"):
            opened = await self._open_thread()
            self._translator.thread = opened.thread.id
            await self._add_instructions(opened.thread)
        mode, inherited = self.launch.settings.mode, opened.collaboration_mode
        if mode or (inherited and inherited.mode != "default"):
            self._mode = options.collaboration_mode(mode, opened.model, opened.reasoning_effort)
        return opened.thread.id

    async def prompt(self, message: UserMessage) -> None:
        await self._start_turn({**self._message(message), "collaborationMode": self._mode})

    async def _start_turn(self, params: dict[str, object]) -> None:
        def send(call: str) -> None:
            self.write(jsonrpc.request(call, "turn/start", params))
            self._prompt_call = call
            self._translator.prompt_sent()

        async with step("Codex to take the prompt"):
            result("turn/start", await self._server.calls.make(send))

    async def steer(self, message: UserMessage) -> bool:
        """Codex keeps a turn open for a steer that it has accepted, so the turn's one end is still the run's."""
        if not self._translator.turn:
            return False
        try:
            async with step("Codex to take the message"):
                await self._server.call("turn/steer", expectedTurnId=self._translator.turn, **self._message(message))
        except (AgentFailed, SessionLost):
            return False
        return True

    async def compact(self) -> None:
        before = self._translator.turn
        self._translator.expect_compaction()
        async with step("Codex to begin the compaction"):
            answer = await self._server.exchange("thread/compact/start", threadId=self._translator.thread)
        if answer.error:
            self._translator.turn = before
        result("thread/compact/start", answer)

    async def offer(self) -> Offer:
        config, models, modes = await asyncio.gather(
            self._config_in_force(),
            self._models(),
            self._server.read(frames.Page[frames.Mode], "collaborationMode/list"),
        )
        return Offer(
            tuple(options.offered_model(model, config.model) for model in models),
            tuple(Mode(id=mode.mode, label=mode.name) for mode in modes.data if mode.mode),
        )

    async def configure(self, settings: Settings) -> bool:
        """The next prompt carries all three."""
        options.check_mode(settings)
        model, effort = settings.model, options.chosen_effort(settings)
        if not (model and effort):
            config = await self._config_in_force()
            model, effort = model or config.model, effort or config.model_reasoning_effort
        model = model or next((each.model for each in await self._models() if each.is_default), None)
        if model:
            self._mode = options.collaboration_mode(settings.mode, model, effort)
        return bool(model)

    async def sessions(self, limit: int) -> list[NativeSession]:
        return await sessions.listed(self._server, str(self._cwd), limit)

    def history(self, session: str) -> AsyncIterator[Sequence[Remembered]]:
        return sessions.History(self._server, str(self._cwd)).of(session)

    async def archive(self, session: str, archived: bool) -> None:
        await sessions.archive(self._server, session, archived)

    async def abort(self) -> None:
        """Subagents and commands outlive an interrupt of the main thread, so each thread is stopped and cleaned."""
        if self._translator.thread is None:
            return
        subagents = self._translator.subagents
        threads = [self._translator.thread, *subagents]
        # With no turn id, Codex interrupts whatever runs, even a turn that it has not yet announced.
        calls = {"turn/interrupt": {"turnId": ""}, "thread/backgroundTerminals/clean": {}}
        answers = await asyncio.gather(
            *(self._server.exchange(method, threadId=thread, **calls[method]) for thread in threads for method in calls)
        )
        for method, answer in zip(calls, answers, strict=False):  # a subagent that Codex has closed refuses both
            result(method, answer)
        # The answer comes before a subagent's last usage and its end, which belong to the turn that is being stopped.
        while any(subagents[thread].working for thread in threads[1:]):
            self._news.clear()
            await self._news.wait()

    async def reply(self, key: str, reply: Reply) -> None:
        if not (answer := self._translator.reply(key, reply)):
            return
        thread, line = answer
        if isinstance(reply, Deny) and reply != Deny():  # a refusal has no room for its reason
            async with step("Codex to take the reason for a denial"):
                await self._server.exchange(
                    "thread/inject_items", threadId=thread, items=[options.said("user", reply.message)]
                )
        self.write(line)

    async def watch(self) -> None:
        await self._index.until(self._initialized)
        await self._logins.follow()

    def clear_up(self) -> None:
        if not self._initialized.is_set():
            self._index.let_go()

    async def close(self) -> None:
        if self._initialized.is_set():
            await self._logins.sync()

    async def _log_in(self) -> None:
        """`app-server` ignores an API key in its environment, and with no login it tries the model for many seconds."""
        if self._credential in account.API_KEYS:
            await self._server.call("account/login/start", type="apiKey", apiKey=self.launch.env[self._credential])
        if self.launch.sessionless:
            return
        kind = account.login(self.launch.env, self.launch.env).kind
        if (
            kind in (None, "keyring")
            and not decode(await self._server.call("account/read"), type=frames.Account).account
        ):
            await self._server.call("config/read")  # a broken config.toml looks like no login, and this names its fault
            hint = ' The sandbox hides the keyring: first set `cli_auth_credentials_store = "file"` for Codex.'
            raise NotLoggedIn(f"Codex is not logged in. {account.LOG_IN}{hint if kind and self.launch.cache else ''}")

    async def _open_thread(self) -> frames.ThreadOpened:
        launch, settings = self.launch, self.launch.settings
        config: dict[str, object] = dict(options.THREAD_CONFIG)
        config |= {
            f"mcp_servers.{name}": options.mcp_server(name, server) for name, server in settings.mcp_servers.items()
        }
        params: dict[str, object] = {**options.PERMISSIONS, "model": settings.model, "config": config}
        instructions = [settings.instructions]
        if effort := options.chosen_effort(settings):
            config["model_reasoning_effort"] = effort
        if self._project.settings and settings.trust:
            config["hooks.state"] = await self._project_hooks()
        elif self._project.settings:
            instructions[:0] = self._project.instructions()
            names = ", ".join(os.path.relpath(path, self._cwd) for path in self._project.settings)
            self.emit([Notice("untrusted", f"Left out the workspace's {names}. To load them, pass `--trust`.")])
        if any(instructions):  # the parameter replaces the user's own
            own = (await self._config_in_force()).developer_instructions
            params["developerInstructions"] = "\n\n".join(filter(None, (own, *instructions)))
        if launch.session:
            method = "thread/resume"
            params |= {"threadId": launch.session, "cwd": str(self._cwd), "excludeTurns": True}
            # Only if told a model or provider does Codex drop the thread's last model and effort.
            if not settings.model:
                params["modelProvider"] = (await self._config_in_force()).model_provider or "openai"
        else:  # Given a `cwd`, Codex would mark it trusted in the user's config.toml. It takes the process's instead.
            method = "thread/fork" if launch.fork else "thread/start"
            params["ephemeral"] = not settings.persistent
        if fork := launch.fork:
            params |= {"threadId": fork.session, "lastTurnId": fork.anchor, "cwd": str(self._cwd), "excludeTurns": True}
        return decode(await self._server.call(method, **params), type=frames.ThreadOpened)

    async def _add_instructions(self, thread: frames.Thread) -> None:
        """Codex states instructions only at a thread's start and after a compaction, so an import lacks them."""
        text = self.launch.settings.instructions
        inherited = thread.forked_from_id and thread.originator == CLIENT
        is_old = self.launch.session or self.launch.fork
        if text and is_old and not inherited and not await sessions.last_line(thread, encode(text)[1:-1]):
            await self._server.call("thread/inject_items", threadId=thread.id, items=[options.said("developer", text)])

    async def _config_in_force(self) -> frames.Config:
        return (await self._server.read(frames.ConfigRead, "config/read", cwd=str(self._cwd))).config

    async def _models(self) -> list[frames.Model]:
        return [model async for page in self._server.pages(frames.Page[frames.Model], "model/list") for model in page]

    async def _project_hooks(self) -> dict[str, object]:
        """Codex runs a hook only once its hash is trusted too. The user's own hooks keep their own standing."""
        listed = await self._server.read(frames.Page[frames.Hooks], "hooks/list", cwds=[str(self._cwd)])
        hooks = (hook for entry in listed.data for hook in entry.hooks if hook.source == "project")
        return {hook.key: {"trusted_hash": hook.current_hash} for hook in hooks}

    def _answered(self, message: jsonrpc.Message) -> None:
        self._server.calls.answer(message.id, message)
        if message.id == self._prompt_call:  # here, as the lines behind this one are read before `prompt` wakes
            turn = None if message.error else decode(message.result, type=frames.TurnAccepted).turn.id
            if signals := self._translator.prompt_answered(turn):
                self.emit(signals)

    def _message(self, message: UserMessage) -> dict[str, object]:
        parts = [options.input_part(part) for part in (message.text, *message.attachments) if part]
        return {"threadId": self._translator.thread, "clientUserMessageId": message.item, "input": parts}
