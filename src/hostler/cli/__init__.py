"""The `hostler` command. This module is on the path of the quick queries, so it imports next to nothing."""

import gc
import os
import sys

from hostler.model.errors import HostlerError, Misuse

FAILED = 1
MISUSE = 2
NEEDS_ANSWER = 3
INTERRUPTED = 130
PIPE_CLOSED = 141


def main() -> int:
    _fill_closed_streams()
    try:
        return _run(sys.argv[1:])
    except KeyboardInterrupt:
        return INTERRUPTED
    except OSError as error:
        # Python flushes once more as it exits, and would complain of the same fault.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return PIPE_CLOSED if isinstance(error, BrokenPipeError) else _complain(error)
    except HostlerError as error:
        return _complain(error)


def _fill_closed_streams() -> None:
    """As `>&-` leaves one. In this order, each gets its usual descriptor, which a socket would otherwise take."""
    for name, mode in ("stdin", "r"), ("stdout", "w"), ("stderr", "w"):
        if getattr(sys, name) is None:
            setattr(sys, name, null := open(os.devnull, mode, errors="replace"))  # noqa: SIM115
            os.set_inheritable(null.fileno(), True)


def _run(words: list[str]) -> int:
    from hostler.cli import queries  # here, where Ctrl-C is caught

    if queries.answer(words):
        return 0
    if words == ["deputy"]:  # what a host starts on another machine; no person does
        from hostler.host.remote import deputy

        return deputy.main()
    gc.disable()  # modules are no garbage, and searching them, now and at the exit, takes a quarter of a command's time
    from hostler.cli.commands import dispatch

    gc.freeze()
    gc.enable()
    return dispatch(words)


def _complain(error: Exception) -> int:
    from hostler.cli.text import defuse

    print(f"hostler: {defuse(str(error))}", file=sys.stderr)
    return MISUSE if isinstance(error, Misuse) else FAILED
