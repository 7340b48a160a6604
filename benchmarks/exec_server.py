"""`hostler exec-server` beside `codex exec-server`. Every figure is a time, so twice as fast is a ratio of 0.5."""

import asyncio
import os
import secrets
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

import psutil
from msgspec import Raw

from benchmarks import script
from benchmarks.peers import AGENTS, native_codex
from benchmarks.raw_client import RawClient, connect
from benchmarks.report import Result
from benchmarks.stage import CODEX_SERVER, HOSTLER, MIB, Stage, child
from benchmarks.timing import interleave, medians
from hostler.execution import wire
from hostler.process import Command, Output, open_process
from hostler.testing import IsolatedHome

SMALL, LARGE, FLOOD = 4096, 32 * MIB, 200_000_000
AT_ONCE = 200
STALL_SECONDS = 3
OWN_TMP = "sandbox_workspace_write.exclude_slash_tmp=true"  # or the two servers would share stand-ins in /tmp


Step = Callable[[RawClient], Awaitable[float]]


@dataclass
class Server:
    url: str
    token: str
    home: IsolatedHome
    process: psutil.Process

    def connect(self) -> AbstractAsyncContextManager[RawClient]:
        return connect(self.url, self.token, self.home.workspace)

    def rss_bytes(self) -> int:
        return self.process.memory_info().rss


async def calls(stage: Stage, agent: str, repeats: int) -> list[Result]:
    rows: list[tuple[str, Step, int, float]] = [  # with the times in a round, and the limit
        ("Run `true`", _run, 20, 1 / 3),
        (f"{AT_ONCE} starts at once", partial(_run, count=AT_ONCE), 1, 1 / 3),
        ("Run `true` in the sandbox", partial(_run, sandboxed=True), 7, 1 / 15),
        ("The same, on a policy's first use", _run_with_new_policy, 1, 1 / 2),
        ("Sandboxed read of 4 KiB", partial(_read, size=SMALL, sandboxed=True), 7, 1 / 40),
        ("Sandboxed write of 4 KiB", _sandboxed_write, 7, 1 / 40),
        ("Output of 200 MB, with no byte lost", _flood, 1, 1 / 2),
        ("Read of 32 MiB", partial(_read, size=LARGE), 1, 1 / 1.3),
        ("Round trip", _round_trip, 500, 1 / 0.8),
        ("PTY echo", _echo, 1, 1 / 0.8),
        ("Read of 4 KiB", partial(_read, size=SMALL), 300, 1 / 0.8),
    ]

    async def round_of(step: Step, times: int, client: RawClient) -> float:
        return median([await step(client) for _ in range(times)])

    results = []
    async with _servers(stage) as servers, AsyncExitStack() as stack:
        clients = {name: await stack.enter_async_context(server.connect()) for name, server in servers.items()}
        for client in clients.values():
            for size in SMALL, LARGE:
                (client.cwd / str(size)).write_bytes(os.urandom(size))
        for title, step, times, limit in rows:
            for client in clients.values():
                await step(client)  # unmeasured
            seconds = await interleave(clients, repeats, partial(round_of, step, times))
            results.append(Result(title, agent, medians(seconds), "ms", limit, CODEX_SERVER))
    return results


async def stalled_reader(stage: Stage, agent: str, repeats: int) -> list[Result]:
    async def growth(server: Server) -> float:
        async with server.connect() as client:
            await _run(client)
            before = server.rss_bytes()
            client.start("head", "-c", str(FLOOD), "/dev/zero")
            await asyncio.sleep(STALL_SECONDS)
            grown = server.rss_bytes() - before
            _expect(await client.finish(), FLOOD)
        return grown / MIB

    async with _servers(stage) as servers:
        mib = await interleave(servers, repeats, growth)
    return [Result("Growth under a stalled reader of 200 MB", agent, {n: max(e) for n, e in mib.items()}, "MiB", 10)]


async def codex_turn(stage: Stage, agent: str, repeats: int) -> list[Result]:
    async def turn(server: Server) -> float:
        home = server.home
        (home.home / ".codex/environments.toml").write_text(
            'default = "there"\ninclude_local = false\n[[environments]]\nid = "there"\n'
            f'url = "{server.url}"\nauth_bearer_token = "{server.token}"\n'
        )
        argv = [native_codex(), "exec", "-s", "workspace-write", "-c", OWN_TMP, script.WORK]
        began = time.perf_counter()
        async with open_process(Command(argv, home.workspace, home.env)) as codex:
            said = b"".join([event.data async for event in codex.events() if isinstance(event, Output)])
            seconds = time.perf_counter() - began
        log, patched = home.workspace / "commands", list(home.workspace.glob("patch*"))
        if not log.exists() or (len(log.read_text().split()), len(patched)) != (script.COMMANDS, script.PATCHES):
            raise RuntimeError(f"Codex left work undone.\n{said.decode(errors='replace')}")
        for path in log, *patched:
            path.unlink()
        return seconds

    async with _servers(stage) as servers:
        await interleave(servers, 1, turn)  # unmeasured: Codex sets up its state
        seconds = await interleave(servers, repeats, turn)
    title = f"`codex exec` with {script.COMMANDS} commands and {script.PATCHES} patches"
    return [Result(title, agent, medians(seconds), "ms", 1 / 2, CODEX_SERVER)]


@asynccontextmanager
async def _servers(stage: Stage) -> AsyncIterator[dict[str, Server]]:
    programs = {HOSTLER: str(Path(sys.executable).with_name("hostler")), CODEX_SERVER: native_codex()}
    async with AsyncExitStack() as stack:
        servers = {}
        for name, program in programs.items():
            home = IsolatedHome(Path(tempfile.mkdtemp(dir=stage.root)), stage.model_url, [AGENTS / ".bin"])
            (file := home.home / "token").write_text(token := secrets.token_hex())
            options = ["--concurrent-requests", "32", "--ws-auth", "capability-token", "--ws-token-file", str(file)]
            argv = ["sh", "-c", 'echo $$ >"$0"; exec "$@"', str(home.tmp / "pid"), program]
            url = await (
                await stack.enter_async_context(child(name, [*argv, "exec-server", *options], home.env))
            ).line()
            servers[name] = Server(url, token, home, psutil.Process(int((home.tmp / "pid").read_text())))
        yield servers


def _workspace_write(root: Path, *denied: Path) -> Raw:
    """The policy as Codex sends it with `OWN_TMP`."""

    def entry(access: str, kind: str, subpath: str | None = None) -> dict[str, object]:
        path = {"type": "special", "value": {"kind": kind, **({"subpath": subpath} if subpath else {})}}
        return {"path": path, "access": access, **({"missing_path_behavior": "skip"} if subpath else {})}

    entries = [
        entry("read", "root"),
        *(entry("write", kind) for kind in ("project_roots", "tmpdir")),
        *(entry("read", "project_roots", name) for name in (".git", ".agents", ".codex", ".aws")),
        *({"path": {"type": "path", "path": wire.to_uri(str(path))}, "access": "deny"} for path in denied),
    ]
    files = {"type": "restricted", "entries": entries}
    permissions = {"type": "managed", "network": "restricted", "file_system": files}
    uri = wire.to_uri(str(root))
    return Raw(
        wire.encode(
            {"cwd": uri, "workspaceRoots": [uri], "windowsSandboxLevel": "disabled", "permissions": permissions}
        )
    )


async def _run(client: RawClient, *, count: int = 1, sandboxed: bool = False, root: Path | None = None) -> float:
    sandbox = _workspace_write(root or client.cwd) if sandboxed else wire.NULL
    began = time.perf_counter()
    for _ in range(count):
        client.start("true", sandbox=sandbox)
    await client.finish(count)
    return time.perf_counter() - began


async def _run_with_new_policy(client: RawClient) -> float:
    return await _run(client, sandboxed=True, root=Path(tempfile.mkdtemp(dir=client.cwd.parent)))


async def _read(client: RawClient, *, size: int, sandboxed: bool = False) -> float:
    # Codex's server reads with no sandbox unless the policy denies something.
    sandbox = _workspace_write(client.cwd, client.cwd.parent / "home") if sandboxed else wire.NULL
    params = wire.Look(path=wire.to_uri(f"{client.cwd}/{size}"), sandbox=sandbox)
    began = time.perf_counter()
    _expect(len(wire.unpack((await client.call(wire.READ_FILE, params)).data_base64)), size)
    return time.perf_counter() - began


async def _sandboxed_write(client: RawClient) -> float:
    uri, data = wire.to_uri(f"{client.cwd}/written"), os.urandom(SMALL)
    params = wire.WriteFile(path=uri, data_base64=wire.pack(data), sandbox=_workspace_write(client.cwd))
    began = time.perf_counter()
    await client.call(wire.WRITE_FILE, params)
    seconds = time.perf_counter() - began
    _expect((client.cwd / "written").read_bytes(), data)
    return seconds


async def _flood(client: RawClient) -> float:
    began = time.perf_counter()
    client.start("head", "-c", str(FLOOD), "/dev/zero")
    _expect(await client.finish(), FLOOD)
    return time.perf_counter() - began


async def _round_trip(client: RawClient) -> float:
    began = time.perf_counter()
    await client.call(wire.STATUS, wire.Body())
    return time.perf_counter() - began


async def _echo(client: RawClient, keys: int = 200) -> float:
    """The median for a key that a program reads and writes back."""
    name = client.start("sh", "-c", f"stty raw -echo; printf .; dd bs=1 count={keys + 1} status=none", tty=True)
    await client.notification()
    seconds = []
    for key in range(keys):
        began = time.perf_counter()
        client.ask(wire.WRITE, wire.Write(name, wire.pack(b"x"), str(key)))
        _expect(wire.unpack((await client.notification()).chunk), b"x")
        seconds.append(time.perf_counter() - began)
    client.ask(wire.WRITE, wire.Write(name, wire.pack(b"x"), "last"))
    for _ in "output", "exit", "close":
        await client.notification()
    return median(seconds)


def _expect(got: object, wanted: object) -> None:
    if got != wanted:
        raise RuntimeError(f"Expected {wanted!r:.100}, and got {got!r:.100}.")
