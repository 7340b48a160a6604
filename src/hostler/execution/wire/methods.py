"""Each method and notification by its name."""

from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Struct

from hostler.execution.executor import Metadata
from hostler.execution.wire import messages as m
from hostler.rpc.jsonrpc import Id

MAX_REQUEST_BYTES = 128 * 2**20
MAX_ANSWER_BYTES = 700 * 2**20  # a file of 512 MiB
MAX_BLOCK_BYTES = 2**20

P = TypeVar("P")
R = TypeVar("R")


class Method(Struct, Generic[P, R], frozen=True):
    name: str
    params: type[P]
    result: type[R]


INITIALIZE = Method("initialize", m.Initialize, m.Initialized)  # and then the notification `initialized`
INFO = Method("environment/info", m.Body, m.EnvironmentInfo)
STATUS = Method("environment/status", m.Body, m.Status)
READ_CONFIG = Method("environmentConfig/read", m.ReadConfig, m.Config)
START = Method("process/start", m.Start, m.Started)
READ = Method("process/read", m.Read, m.Polled)
WRITE = Method("process/write", m.Write, m.Written)
SIGNAL = Method("process/signal", m.Signal, m.Body)
TERMINATE = Method("process/terminate", m.OfProcess, m.Terminated)
RESIZE = Method("process/resize", m.Resize, m.Body)  # ours
CLOSE_STDIN = Method("process/closeStdin", m.OfProcess, m.Body)  # ours
READ_FILE = Method("fs/readFile", m.Look, m.Content)
WRITE_FILE = Method("fs/writeFile", m.WriteFile, m.Body)
METADATA = Method("fs/getMetadata", m.Look, Metadata)
METADATA_BATCH = Method("fs/getMetadataBatch", m.Batch, m.Outcomes)
CANONICALIZE = Method("fs/canonicalize", m.AtPath, m.Canonical)
READ_DIRECTORY = Method("fs/readDirectory", m.AtPath, m.Entries)
WALK = Method("fs/walk", m.StartWalk, m.Walked)
CREATE_DIRECTORY = Method("fs/createDirectory", m.CreateDirectory, m.Body)
REMOVE = Method("fs/remove", m.Remove, m.Body)
COPY = Method("fs/copy", m.Copy, m.Body)
OPEN = Method("fs/open", m.Open, m.Handle)
CLOSE = Method("fs/close", m.Handle, m.Body)
READ_BLOCK = Method("fs/readBlock", m.ReadBlock, m.Block)
WRITE_BLOCK = Method("fs/writeBlock", m.WriteBlock, m.Body)
WATCH_MISSING = Method("fs/watchMissing", m.WatchMissing, m.Watching)
HTTP = Method("http/request", m.HttpRequest, m.HttpResponse)
CANCEL_HTTP = Method("http/cancel", m.OfStream, m.Body)  # ours

NOTIFICATIONS: dict[str, type[m.Body]] = {
    "process/output": m.ProcessOutput,
    "process/exited": m.ProcessExited,
    "process/closed": m.ProcessClosed,
    "process/refused": m.ProcessRefused,  # ours
    "http/request/bodyDelta": m.BodyDelta,
    "fs/missingChanged": m.Watch,
}
_NOTIFICATION_NAMES = {kind: name for name, kind in NOTIFICATIONS.items()}

encode = msgspec.json.Encoder().encode


def request(id: Id, method: Method[P, Any], params: P) -> bytes:
    return encode({"id": id, "method": method.name, "params": params})


def notification(params: m.Body) -> bytes:
    return encode({"method": _NOTIFICATION_NAMES[type(params)], "params": params})
