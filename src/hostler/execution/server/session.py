"""Sessions: each owns processes, and outlives its connection for a while."""

import asyncio
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from hostler.execution import wire
from hostler.execution.server import limits
from hostler.execution.server.environment import child_environment
from hostler.execution.server.job import Job
from hostler.execution.server.machine import Machine
from hostler.execution.server.output import Outbox
from hostler.execution.server.peer import Peer
from hostler.model.errors import InvalidState, Misuse, SandboxUnavailable, StdinClosed, TooLarge
from hostler.process import Command, Process

DEFAULT_SIZE = (24, 80)
SANDBOX_TYPE = "macosSeatbelt" if sys.platform == "darwin" else "linuxSeccomp"


class Session:
    def __init__(self, machine: Machine, on_task: Callable[[asyncio.Task[None]], None]) -> None:
        self.id = str(uuid.uuid4())
        self.peer: Peer | None = None
        self._machine = machine
        self._on_task = on_task
        self._jobs: dict[str, Job] = {}
        self._finished: dict[str, asyncio.TimerHandle] = {}
        self._ended = False

    @property
    def idle(self) -> bool:
        """Whether its end would lose nothing."""
        return not self.peer and all(id in self._finished and job.outbox.delivered for id, job in self._jobs.items())

    def attach(self, peer: Peer | None) -> None:
        self.peer = peer
        for job in self._jobs.values():
            job.outbox.attach(peer)

    def end(self) -> None:
        self._ended = True
        for id, job in list(self._jobs.items()):
            job.task.cancel()
            self._forget(id)

    async def start(self, params: wire.Start) -> wire.Started:
        id = params.process_id
        if not params.argv:
            raise Misuse("argv must not be empty. Name a program to run.")
        if params.enforce_managed_network:
            raise SandboxUnavailable("This server has no managed network of Codex's kind. Turn that off for it.")
        if id in self._jobs:
            raise InvalidState(f"Process {id} already exists. Choose another id.")
        if len(self._jobs) >= limits.PROCESSES:
            if not (old := next((id for id in self._finished if self._jobs[id].outbox.delivered), None)):
                raise TooLarge(f"A session has at most {limits.PROCESSES} processes. Terminate some, or wait for them.")
            self._forget(old)
        command = Command(
            params.argv,
            Path(wire.to_path(params.cwd)),
            child_environment(self._machine.env, params.env_policy) | params.env,
            stdin=bool(params.pipe_stdin),
            pty=(params.size or DEFAULT_SIZE) if params.tty else None,
            umask=params.umask,
            arg0=params.arg0,
        )
        policy = self._machine.policy(params.sandbox, command.env)
        outbox = Outbox(id, self.peer, tty=params.tty, sandboxed=policy is not None)
        # To hear of refusals takes a proxy, and so a new sandbox for each command.
        listens = self.peer and self.peer.ours and params.tell_refusals
        spawn = self._machine.executor.spawn(command, policy, outbox.refuse if listens else None)
        self._jobs[id] = job = Job(spawn, outbox, partial(self._on_finished, id))
        self._on_task(job.task)
        if not await job.child():
            raise job.failure or InvalidState("The session ended before the process began. Start a new one.")
        return wire.Started(id, SANDBOX_TYPE if policy else "none")

    async def read(self, peer: Peer, params: wire.Read) -> wire.Polled:
        job, _ = await self._known(params)
        return await job.outbox.read(peer, params.after_seq or 0, params.max_bytes, params.wait_ms or 0)

    async def write(self, params: wire.Write) -> wire.Written:
        data = wire.unpack(params.chunk)
        if not ((job := self._jobs.get(params.process_id)) and (child := await job.child())):
            return wire.Written("unknownProcess")
        is_open = job.write(child, params.write_id, data)
        del params, data  # the wait may be long, and the child's buffer has a copy
        return wire.Written("accepted" if is_open and await job.drained() else "stdinClosed")

    async def signal(self, params: wire.Signal) -> wire.Body:
        if (job := self._jobs.get(params.process_id)) and (child := await job.child()):
            child.interrupt()
        return wire.Body()

    async def terminate(self, params: wire.OfProcess) -> wire.Terminated:
        if (job := self._jobs.get(params.process_id)) and (child := await job.child()):
            return wire.Terminated(await job.terminate(child))
        return wire.Terminated(False)

    async def resize(self, params: wire.Resize) -> wire.Body:
        _, child = await self._known(params)
        child.resize(params.rows, params.columns)
        return wire.Body()

    async def close_stdin(self, params: wire.OfProcess) -> wire.Body:
        _, child = await self._known(params)
        with suppress(StdinClosed):
            child.close_stdin()
        return wire.Body()

    async def _known(self, params: wire.OfProcess) -> tuple[Job, Process]:
        if (job := self._jobs.get(params.process_id)) and (child := await job.child()):
            return job, child
        raise InvalidState(f"There is no process {params.process_id[:200]}: it never started, or it ended long ago.")

    def _on_finished(self, id: str) -> None:
        if self._ended:
            return
        if self._jobs[id].failure:
            self._forget(id)
        else:
            self._finished[id] = asyncio.get_running_loop().call_later(limits.FINISHED_SECONDS, self._expire, id)

    def _expire(self, id: str) -> None:
        if self._jobs[id].outbox.delivered:
            self._forget(id)
        else:
            self._on_finished(id)

    def _forget(self, id: str) -> None:
        self._jobs.pop(id).outbox.attach(None)
        if timer := self._finished.pop(id, None):
            timer.cancel()


class Sessions:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._sessions: dict[str, Session] = {}
        self._detached: dict[str, asyncio.TimerHandle] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    @property
    def busy(self) -> bool:
        """Whether any process runs."""
        return bool(self._tasks)

    def attach(self, peer: Peer, id: str | None) -> Session:
        session = self._new() if id is None else self._sessions.get(id)
        if not session:
            raise InvalidState("The session is unknown: it has expired, or the server has restarted. Start a new one.")
        if old := session.peer:
            if old.channel.silence() < limits.SILENCE_SECONDS:
                old.ping()
                raise wire.StillAttached("The session is still attached to another connection. Close that, or retry.")
            old.dismiss()
        if timer := self._detached.pop(session.id, None):
            timer.cancel()
        session.attach(peer)
        return session

    def detach(self, session: Session, peer: Peer) -> None:
        if session.peer is peer:
            session.attach(None)
            loop = asyncio.get_running_loop()
            self._detached[session.id] = loop.call_later(limits.SESSION_SECONDS, self._end, session.id)

    async def close(self) -> None:
        """Returns once every tree is gone."""
        for id in list(self._sessions):
            self._end(id)
        if self._tasks:
            await asyncio.wait(self._tasks)

    def _new(self) -> Session:
        if len(self._sessions) >= limits.SESSIONS:
            if not (idle := next((id for id in self._detached if self._sessions[id].idle), None)):
                raise TooLarge(f"The server holds {limits.SESSIONS} sessions, the limit. Close some, and try again.")
            self._end(idle)
        session = Session(self._machine, self._on_task)
        self._sessions[session.id] = session
        return session

    def _on_task(self, task: asyncio.Task[None]) -> None:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _end(self, id: str) -> None:
        self._sessions.pop(id).end()
        if timer := self._detached.pop(id, None):
            timer.cancel()
