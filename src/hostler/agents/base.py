"""The contract between the host and an agent.

The host owns the process, the turn, the open requests and every deadline of a stop. A driver only speaks.
"""

import asyncio
import socket
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from pathlib import Path
from typing import ClassVar

from msgspec import Struct

from hostler.agents.signals import Emit, Remembered
from hostler.execution.policy import Access
from hostler.model.catalog import Feature, NativeSession, Offer
from hostler.model.dialogue import Bare, Message
from hostler.model.errors import TimedOut, Unsupported
from hostler.model.events import UserMessage
from hostler.model.prompts import Reply
from hostler.model.settings import Settings

Env = Mapping[str, str]

STEP_SECONDS = 30
GATEWAY_PORT = "HOSTLER_GATEWAY_PORT"  # `Bare.gateway_port`, for what judges from an environment alone


@asynccontextmanager
async def step(awaited: str, seconds: float = STEP_SECONDS) -> AsyncIterator[None]:
    """Give one step its whole budget. `awaited` completes "Waited 30 s for ..."."""
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        raise TimedOut(f"Waited {seconds:g} s for {awaited}. Send the prompt again, or run `hostler doctor`.") from None


class Login(Struct, frozen=True):
    """The credential that the agent will use."""

    kind: str | None  # such as "subscription" or "API key (ANTHROPIC_API_KEY)"; None if hostler can see none
    variables: tuple[str, ...] = ()  # globs of the secret-looking variables that it needs
    withheld: tuple[str, ...] = ()  # globs of the caller's variables that would override it
    paths: tuple[Path, ...] = ()  # hidden stores that it needs to read, such as ~/.aws


class ForkPoint(Struct, frozen=True):
    session: str
    anchor: str  # from the `Finished` of the last turn to keep


class Launch(Struct, frozen=True, kw_only=True):
    cwd: Path
    env: Env
    settings: Settings
    session: str | None  # to resume
    cache: Path | None  # writable, kept for this agent and workspace; None without a sandbox
    fork: ForkPoint | None = None  # in place of `session`: begin a new session as a copy of that one
    sessionless: bool = False  # only to ask the agent something; `start` opens no session, and returns ""


class Invocation(Struct, frozen=True, kw_only=True):
    """What a driver adds to the agent's command, environment and sandbox policy."""

    args: Sequence[str]
    env: Env = {}
    paths: Mapping[Path, Access] = {}


class Inputs(Struct, frozen=True):
    """What an agent reads before its driver waits to be `wanted`. A spare is dropped once any of it has changed."""

    files: Sequence[Path]  # which may be missing; a directory stands for all below it
    git_status: bool = False


async def _local_socket(family: int) -> socket.socket:
    return socket.socket(family)


class Controls(ABC):
    """What the host asks of a live agent. If its process exits, the host cancels whichever call is under way."""

    @abstractmethod
    async def start(self) -> str:
        """Shake hands, each step under `step`, and return the native session's id. May raise `SessionLost`."""

    @abstractmethod
    async def prompt(self, message: UserMessage) -> None:
        """Hand over a prompt. Unless this raises, one `Finished` follows."""

    @abstractmethod
    async def abort(self) -> None:
        """Stop the run and its commands, and void its requests. A run then ends in `Finished`; idle is no error."""

    @abstractmethod
    async def reply(self, key: str, reply: Reply) -> None:
        """Answer an `Asked`, for one use: the host remembers what is always allowed."""

    async def offer(self) -> Offer:
        """The models and modes that the agent reports, and no others."""
        return Offer()

    async def configure(self, settings: Settings) -> bool:
        """Between turns, take on a new model, mode and effort. After `False`, the host resumes in a new process."""
        return False

    # The host calls each of the following only if the agent has the feature that it names.

    async def steer(self, message: UserMessage) -> bool:
        """`steer`: join the run, whose one `Finished` then comes after the model has seen `message`.

        `False` says that the agent surely did not get it. Where that is in doubt, raise.
        """
        raise _lacking("steer")

    async def tell(self, messages: Sequence[Message]) -> None:
        """`bare`: like `prompt`, for one reply of the model: deltas, `Spent`, `ReplyEnded`, then `Finished`.

        At first `messages` are a whole history. Later they follow the last reply, with a result for each of its calls.
        After a reply with calls the driver parks the agent: the turn is over, and the next `tell` resumes it.
        """
        raise _lacking("bare")

    async def compact(self) -> None:
        """`compact`: like `prompt`, with `Compaction` events and one `Finished`. The summary is not text."""
        raise _lacking("compact")

    async def sessions(self, limit: int) -> list[NativeSession]:
        """`import`: the sessions of the working directory, newest first, without reading their messages."""
        raise _lacking("import")

    def history(self, session: str) -> AsyncIterator[Sequence[Remembered]]:
        """`import`: a session and its subagents, oldest first, in batches of bounded size. May raise `SessionLost`.

        Events carry their own `time`. The user's message begins a turn, and a `Finished` with its anchor ends it.
        """
        raise _lacking("import")

    async def archive(self, session: str, archived: bool) -> None:
        """`archive`: on a sessionless process. A session that is gone, or is so already, is no error."""
        raise _lacking("archive")

    def adopt(self, subagent: str, emit: Emit) -> "Controls":
        """`adopt`: a second driver on this process, for which that subagent is the session.

        The host calls its `start`, which emits `Woke` if the subagent is busy, then `prompt`, `steer`, `abort` and
        `reply`, and last `close`. This driver goes on feeding it.
        """
        raise _lacking("adopt")

    async def close(self) -> None:
        """Last words before the process is ended, such as deleting a session that is not persistent."""
        return


class Driver(Controls):
    """Speaks to one agent process, on that process's machine."""

    def __init__(self, launch: Launch, write: Callable[[bytes], None], emit: Emit) -> None:
        self.launch = launch
        self.write = write  # to the agent's stdin
        self.emit = emit
        # Makes a TCP socket in the agent's network. The host sets it at the spawn, as that may be one of its own.
        self.new_socket: Callable[[int], Awaitable[socket.socket]] = _local_socket
        self.wanted = asyncio.Event()  # the host clears it for a spare, until a conversation takes that
        self.wanted.set()
        self.is_waiting = False

    async def until_wanted(self) -> None:
        """For `start`, outside any `step`: what follows would call a model, leave a trace, or run a user's program."""
        self.is_waiting = True
        await self.wanted.wait()

    @abstractmethod
    def invocation(self) -> Invocation:
        """Called once, before the spawn. It may make the directories that the agent needs."""

    @abstractmethod
    def receive(self, line: bytes) -> None:
        """One line of stdout. The host logs a line that raises, such as a launcher's banner, and goes on.

        But after `start`, one that begins as a JSON object ends the process, as a turn may be waiting for that frame.
        """

    def starting(self) -> AbstractAsyncContextManager[None]:
        """Held from before the spawn until `start` has ended, for an agent whose starts must not overlap."""
        return nullcontext()

    def clear_up(self) -> None:
        """Called last, also if the process was never spawned, to remove what `invocation` made for it alone."""
        return

    async def watch(self) -> None:
        """Runs beside the process, for an agent with a second channel. If it raises, the process is ended."""
        return


def _lacking(feature: Feature) -> Unsupported:
    return Unsupported(f"This agent lacks the feature `{feature}`.")


class Agent(ABC):
    """One kind of agent. Every host imports this part, so it stays light and imports its driver on demand."""

    title: ClassVar[str]
    program: ClassVar[str]
    package: ClassVar[str] = ""  # its makers' own, on npm; without one, the user installs it
    tested_version: ClassVar[str] = ""  # of that package, as X.Y.Z
    login_command: ClassVar[str] = ""  # for one whose `login` may find none
    enclosing: ClassVar[tuple[str, ...]] = ()  # globs of the variables that it sets for its own commands
    # What it loads code from in a workspace, such as hooks, as relative paths. They are read-only in every sandbox.
    workspace_settings: ClassVar[tuple[str, ...]] = ()
    features: ClassVar[frozenset[Feature]] = frozenset()
    helpers: ClassVar[tuple[str, ...]] = ()  # names of processes, cut to 15 characters, that are no turn's commands
    chatter: ClassVar[tuple[str, ...]] = ()  # hosts that it tries on its own and can do without, so they get no notice
    message_prefix: ClassVar[str] = ""  # what its message ids begin with; a UUID follows

    @abstractmethod
    def state(self, env: Env) -> Sequence[Path]:
        """Where it keeps logins and transcripts. Other agents find these paths hidden."""

    @abstractmethod
    def login(self, env: Env, configured: Collection[str], model: str | None) -> Login:
        """Judge from the whole environment and the agent's files; `configured` names the variables set on purpose.

        Raises `NotLoggedIn`, naming the variable, where the agent's settings call for one that is not set.
        """

    def hosts(self, env: Env, model: str | None) -> Sequence[str]:
        """The hosts that it needs for its model and its login. They stay open when the network is closed."""
        return ()

    def proxies(self, env: Env) -> Env:
        """The proxy variables that its own settings lay over `env`. hostler's proxy chains to them."""
        return {}

    def cannot_honour(self, bare: Bare) -> str | None:
        """`bare`: a field that it would have to ignore, though that would change the meaning of the reply."""
        return None

    def unwrapped(self, program: str) -> str:
        """What `program` would start, if it is a launcher that does nothing else."""
        return program

    def inputs(self, launch: Launch) -> Inputs | None:
        """None if it cannot be started ahead as a spare, such as where its start would run the user's programs."""
        return None

    def terminal_args(self, session: str) -> Sequence[str] | None:
        """The arguments with which its program continues `session` in a terminal."""
        return None

    @abstractmethod
    def driver(self, launch: Launch, write: Callable[[bytes], None], emit: Emit) -> Driver: ...
