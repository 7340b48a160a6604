"""The protocol of Codex's execution server: JSON-RPC without the `jsonrpc` key. What we add is marked "ours".

Paths are `file:` URIs. Bytes are base64, held as `Raw` so that `pack` and `unpack` can be quick.
"""

import errno
import os
import re
from typing import Annotated, Any, Generic, Literal, TypeVar
from urllib.parse import quote, unquote_to_bytes

import msgspec
import pybase64
from msgspec import Meta, Raw, Struct

from hostler.execution.executor import Entry, Metadata, WalkLimits
from hostler.model import errors
from hostler.rpc.jsonrpc import METHOD_NOT_FOUND, Error, Id

INVALID_REQUEST, INVALID_PARAMS, INTERNAL, NOT_FOUND, STILL_ATTACHED = -32600, -32602, -32603, -32004, -32010
MAX_REQUEST_BYTES = 128 * 2**20
MAX_ANSWER_BYTES = 700 * 2**20  # a file of 512 MiB
MAX_BLOCK_BYTES = 2**20
NULL, NO_BYTES = Raw(b"null"), Raw(b'""')

Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Name = Annotated[str, Meta(min_length=1, max_length=1024)]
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


class WriteFile(AtPath, kw_only=True):
    data_base64: Raw


class Batch(Sparse):
    paths: list[str]
    sandbox: Raw = NULL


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


class CreateDirectory(AtPath, kw_only=True):
    recursive: bool | None = None


class Remove(AtPath, kw_only=True):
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


P = TypeVar("P")
R = TypeVar("R")


class Method(Struct, Generic[P, R], frozen=True):
    name: str
    params: type[P]
    result: type[R]


INITIALIZE = Method("initialize", Initialize, Initialized)  # and then the notification `initialized`
INFO = Method("environment/info", Body, EnvironmentInfo)
STATUS = Method("environment/status", Body, Status)
READ_CONFIG = Method("environmentConfig/read", ReadConfig, Config)
START = Method("process/start", Start, Started)
READ = Method("process/read", Read, Polled)
WRITE = Method("process/write", Write, Written)
SIGNAL = Method("process/signal", Signal, Body)
TERMINATE = Method("process/terminate", OfProcess, Terminated)
RESIZE = Method("process/resize", Resize, Body)  # ours
CLOSE_STDIN = Method("process/closeStdin", OfProcess, Body)  # ours
READ_FILE = Method("fs/readFile", Look, Content)
WRITE_FILE = Method("fs/writeFile", WriteFile, Body)
METADATA = Method("fs/getMetadata", Look, Metadata)
METADATA_BATCH = Method("fs/getMetadataBatch", Batch, Outcomes)
CANONICALIZE = Method("fs/canonicalize", AtPath, Canonical)
READ_DIRECTORY = Method("fs/readDirectory", AtPath, Entries)
WALK = Method("fs/walk", StartWalk, Walked)
CREATE_DIRECTORY = Method("fs/createDirectory", CreateDirectory, Body)
REMOVE = Method("fs/remove", Remove, Body)
COPY = Method("fs/copy", Copy, Body)
OPEN = Method("fs/open", Open, Handle)
CLOSE = Method("fs/close", Handle, Body)
READ_BLOCK = Method("fs/readBlock", ReadBlock, Block)
WRITE_BLOCK = Method("fs/writeBlock", WriteBlock, Body)
WATCH_MISSING = Method("fs/watchMissing", WatchMissing, Watching)
HTTP = Method("http/request", HttpRequest, HttpResponse)
CANCEL_HTTP = Method("http/cancel", OfStream, Body)  # ours

NOTIFICATIONS: dict[str, type[Body]] = {
    "process/output": ProcessOutput,
    "process/exited": ProcessExited,
    "process/closed": ProcessClosed,
    "process/refused": ProcessRefused,  # ours
    "http/request/bodyDelta": BodyDelta,
    "fs/missingChanged": Watch,
}
_NOTIFICATION_NAMES = {kind: name for name, kind in NOTIFICATIONS.items()}

encode = msgspec.json.Encoder().encode


def request(id: Id, method: Method[P, Any], params: P) -> bytes:
    return encode({"id": id, "method": method.name, "params": params})


def notification(params: Body) -> bytes:
    return encode({"method": _NOTIFICATION_NAMES[type(params)], "params": params})


def pack(data: bytes) -> Raw:
    return Raw(b'"%b"' % pybase64.b64encode(data))


def unpack(field: Raw) -> bytes:
    """`null` is no bytes."""
    text = memoryview(field)
    try:
        if text[0] == ord('"'):
            return pybase64.b64decode(text[1:-1], validate=True)
    except ValueError:
        pass  # JSON may escape any character
    try:
        data: bytes | None = msgspec.json.decode(field, type=bytes | None)
    except msgspec.DecodeError:
        raise errors.Misuse("Bytes must be a string in base64, with its padding.") from None
    return data or b""


_PLAIN_URI = re.compile(r"file://((?:/(?!\.\.?(?:/|$))[\w.@+=,~-]+)+)", re.ASCII)
_URI = re.compile(r"file:(?://([^/?#]*))?(/[^?#]*)", re.IGNORECASE)
_DRIVE = re.compile(r"/[A-Za-z]:(/|$)")


def to_uri(path: str) -> str:
    return "file://" + quote(os.fsencode(path), safe="/@+=,")


def to_path(uri: str) -> str:
    """As in any URI, `..` is taken by the letter, before links are followed."""
    if plain := _PLAIN_URI.fullmatch(uri):
        return plain[1]
    if not (parts := _URI.fullmatch(uri)):
        raise errors.Misuse(f"{uri[:200]!r} is not a file URI. Write a path as file:///path, with ? and # escaped.")
    path = os.fsdecode(unquote_to_bytes(parts[2]))
    if parts[1] not in (None, "", "localhost") or _DRIVE.match(parts[2]) or "\0" in path:
        raise OSError(errno.EINVAL, "Not a path of this machine", uri[:200])
    return os.path.normpath("/" + path.lstrip("/"))


class StillAttached(errors.HostlerError):
    """The session's old connection still counts as alive. Try again."""

    code = "still_attached"


_CODES: dict[type[Exception], int] = {
    errors.Misuse: INVALID_PARAMS,
    errors.InvalidState: INVALID_REQUEST,
    errors.TooLarge: INVALID_REQUEST,
    errors.Unsupported: METHOD_NOT_FOUND,
    errors.NotFound: NOT_FOUND,
    StillAttached: STILL_ATTACHED,
}
_CLASSES = {code: kind for kind, code in reversed(_CODES.items())}
_ERRNO_CODES = {errno.ENOENT: NOT_FOUND} | dict.fromkeys(
    (errno.EINVAL, errno.EFBIG, errno.EACCES, errno.EPERM), INVALID_REQUEST
)
_SPAWN_KINDS = {  # by the keeper's words
    "no such program": "spawnNotFound",
    "interpreter is missing": "spawnNotFound",
    os.strerror(errno.ENOENT): "spawnNotFound",
    os.strerror(errno.EACCES): "spawnPermissionDenied",
}


def to_error(error: Exception, *, exact: bool) -> Error:
    """With `exact`, its `data` holds what `to_exception` needs to make the same error again."""
    data: dict[str, object] = {}
    message = str(error) or type(error).__name__
    code = next((code for kind, code in _CODES.items() if isinstance(error, kind)), INTERNAL)
    if isinstance(error, errors.SpawnFailed):
        data["kind"] = next((kind for text, kind in _SPAWN_KINDS.items() if text in message), "spawnFailed")
    elif isinstance(error, errors.SandboxUnavailable):
        data["kind"] = "sandboxUnavailable"
    if isinstance(error, OSError) and error.errno and error.errno in errno.errorcode:
        code = _ERRNO_CODES.get(error.errno, INTERNAL)
        place = f"{error.filename}: " if error.filename else ""
        message = f"{place}{error.strerror} (os error {error.errno})"
        if exact:  # by name, as the numbers differ between systems
            filename = as_text(str(error.filename)) if error.filename else None
            data |= {"errno": errno.errorcode[error.errno], "strerror": as_text(str(error.strerror)), "path": filename}
    elif exact and isinstance(error, errors.HostlerError | TimeoutError):
        data["error"] = getattr(error, "code", errors.TimedOut.code)
    return Error(code, as_text(message), data or None)


def to_exception(error: Error, *, of_file: bool = False) -> Exception:
    """`of_file` says that a file call failed, which is an `OSError` even if the server names no number."""
    data = error.data if isinstance(error.data, dict) else {}
    if number := getattr(errno, str(data.get("errno")), None):
        return OSError(number, data.get("strerror"), *([data["path"]] if data.get("path") else []))
    if "error" in data:
        return errors.from_code(data["error"], error.message)
    if kind := str(data.get("kind", "")):
        return (errors.SpawnFailed if kind.startswith("spawn") else errors.SandboxUnavailable)(error.message)
    if of_file and error.code in (NOT_FOUND, INVALID_REQUEST, INTERNAL):
        if named := re.search(r"\(os error (\d+)\)", error.message):
            return OSError(int(named[1]), error.message)
        return OSError(
            {NOT_FOUND: errno.ENOENT, INVALID_REQUEST: errno.EINVAL}.get(error.code, errno.EIO), error.message
        )
    return _CLASSES.get(error.code, errors.HostlerError)(error.message)


def as_text(text: str) -> str:
    """A file's name need not be UTF-8, but JSON must."""
    return os.fsencode(text).decode(errors="replace")
