"""The params and results of every method, and the notifications."""

from typing import Annotated, Literal

from msgspec import Meta, Raw, Struct

from hostler.execution.executor import Entry, Metadata, WalkLimits
from hostler.rpc.jsonrpc import Error

NULL, NO_BYTES = Raw(b"null"), Raw(b'""')

MAX_NAME = 1024

Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Name = Annotated[str, Meta(min_length=1, max_length=MAX_NAME)]
Cells = Annotated[int, Meta(ge=1, le=2**16 - 1)]
StreamName = Literal["stdout", "stderr", "pty"]


class Body(Struct, rename="camel", gc=False):
    """Also the params or result that holds nothing."""


class Sparse(Body, omit_defaults=True):
    """Codex refuses `null` for some optional fields."""


# Sessions


class Initialize(Sparse):
    client_name: str
    resume_session_id: str | None = None
    hostler: bool = False  # ours: the client answers pings on lines, and takes `process/refused` and exact errors


class Shell(Body):
    name: str
    path: str


class EnvironmentInfo(Body):
    shell: Shell
    cwd: str | None = None
    executor_version: str | None = None
    provider_id: str | None = None
    platform_os: str | None = None
    user_home_dir: str | None = None
    temp_dir: str | None = None
    temporary_directories: list[str] | None = None
    prepend_path_dirs: list[str] | None = None
    capabilities: dict[str, bool] = {}  # `hostler` says that all that is ours is spoken
    hostler_program: str | None = None  # ours


class Initialized(Body):
    session_id: str
    environment_info: EnvironmentInfo | None = None


class Status(Body):
    status: str


class ReadConfig(Body):
    cwd: str
    config_paths: list[list[str]]
    requirements_paths: list[list[str]]


class Layer(Body):
    source: str
    base_dir: str
    toml: str


class Layers(Body):
    layers: list[Layer]
    cloud_insertion_index: int = 0


class Config(Body):
    user_home_dir: str | None
    codex_home_dir: str
    hostname: str | None
    config: Layers
    requirements: Layers


# Processes


class EnvPolicy(Body):
    inherit: Literal["all", "core", "none"]
    ignore_default_excludes: bool = False
    exclude: list[str] = []
    set: dict[str, str] = {}
    include_only: list[str] = []


class Start(Sparse):
    process_id: Name
    argv: list[str]
    cwd: str
    env: dict[str, str]
    tty: bool
    pipe_stdin: bool | None = None
    arg0: str | None = None
    env_policy: EnvPolicy | None = None
    sandbox: Raw = NULL
    enforce_managed_network: bool | None = None
    size: tuple[Cells, Cells] | None = None  # ours: the PTY's rows and columns
    umask: Annotated[int, Meta(ge=-1, le=0o777)] = -1  # ours
    tell_refusals: bool = True  # ours: `process/refused` is wanted


class Started(Body):
    process_id: str
    sandbox_type: str | None = None


class OfProcess(Body):
    process_id: str


class Read(OfProcess):
    after_seq: Count | None = None
    max_bytes: Count | None = None
    wait_ms: Count | None = None


class Chunk(Body):
    seq: int
    stream: StreamName
    chunk: Raw


class Polled(Sparse):
    chunks: list[Chunk]
    next_seq: int
    exited: bool
    exit_code: int | None
    closed: bool
    failure: str | None
    sandbox_denied: bool
    signal: int | None = None  # ours: `exit_code` is 128 more


class Write(OfProcess):
    chunk: Raw
    write_id: Name


class Written(Body):
    status: Literal["accepted", "stdinClosed", "unknownProcess", "starting"]


class Signal(OfProcess):
    signal: Literal["interrupt"]


class Resize(OfProcess):
    rows: Cells
    columns: Cells


class Terminated(Body):
    running: bool


class ProcessOutput(OfProcess):
    seq: int
    stream: StreamName
    chunk: Raw


class ProcessExited(Sparse):
    process_id: str
    seq: int
    exit_code: int
    sandbox_denied: bool | None = None
    signal: int | None = None  # ours


class ProcessClosed(OfProcess):
    seq: int


class ProcessRefused(OfProcess):
    host: str  # told again after a resume


# Files


class AtPath(Sparse, kw_only=True):
    path: str
    sandbox: Raw = NULL


class Look(AtPath, kw_only=True):
    follow_symlinks: bool | None = None


class Content(Body):
    data_base64: Raw


class WriteFile(Look, kw_only=True):
    data_base64: Raw


class Batch(Sparse):
    paths: list[str]
    sandbox: Raw = NULL
    follow_symlinks: bool | None = None


class Outcome(Struct, rename="pascal", omit_defaults=True):
    ok: Metadata | None = None
    err: Error | None = None


class Outcomes(Body):
    results: list[Outcome]


class Canonical(Body):
    path: str


class Entries(Body):
    entries: list[Entry]


class StartWalk(AtPath, kw_only=True):
    options: WalkLimits


class WalkEntry(Body):
    path: str
    kind: Literal["file", "directory"]


class WalkError(Body):
    path: str
    message: str


class Walked(Body):
    entries: list[WalkEntry]
    errors: list[WalkError]
    truncated: bool


class CreateDirectory(Look, kw_only=True):
    recursive: bool | None = None


class Remove(Look, kw_only=True):
    recursive: bool | None = None
    force: bool | None = None


class Copy(Sparse):
    source_path: str
    destination_path: str
    recursive: bool
    sandbox: Raw = NULL


class Open(AtPath, kw_only=True):
    handle_id: str
    mode: Literal["read", "replace"] | None = None


class Handle(Body):
    handle_id: str


class ReadBlock(Handle):
    offset: Count
    len: Count


class Block(Body):
    chunk: Raw
    eof: bool


class WriteBlock(Handle):
    offset: Count
    chunk: Raw


class Watch(Body):
    watch_id: Count


class WatchMissing(Watch):
    missing: list[str]
    present: str | None = None


class Watching(Body):
    watching: bool


# HTTP


class Header(Body):
    name: str
    value: str


class HttpRequest(Sparse):
    method: str
    url: str
    request_id: str
    headers: list[Header] | None = None
    body_base64: Raw = NULL
    redirect_policy: Literal["follow", "stop"] | None = None
    stream_response: bool | None = None
    timeout_ms: Count | None = None


class HttpResponse(Body):
    status: int
    headers: list[Header]
    body_base64: Raw


class OfStream(Body):
    request_id: str


class BodyDelta(OfStream):
    seq: int
    delta_base64: Raw
    done: bool = False
    error: str | None = None
