"""Exceptions as the protocol's errors, and back."""

import errno
import os
import re

from hostler.execution.wire.values import as_text
from hostler.model import errors
from hostler.rpc.jsonrpc import METHOD_NOT_FOUND, Error

INVALID_REQUEST, INVALID_PARAMS, INTERNAL, NOT_FOUND, STILL_ATTACHED = -32600, -32602, -32603, -32004, -32010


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
