"""The system call filter that keeps a tree from Unix sockets.

A filter cannot read the address in a `connect` or a `sendmsg`, so this one refuses to make any socket that could be
given one. That leaves connected pairs, which carry pipes in Node.js, Rust and asyncio, and can pass descriptors.
"""

import errno
import os
import struct
import sys
from socket import AF_UNIX, SOCK_SEQPACKET, SOCK_STREAM

from hostler.model.errors import SandboxUnavailable

# By machine: its AUDIT_ARCH, and the numbers of `socket` and `socketpair`.
MACHINES = {"x86_64": (0xC000003E, 41, 53), "aarch64": (0xC00000B7, 198, 199)}
IO_URING_SETUP, FIRST_X32_CALL = 425, 0x40000000
AF_VSOCK = 40  # leads to a virtual machine's host, from any network
TYPE_MASK = 0xF

LOAD, AND, IF_EQUAL, IF_AT_LEAST, RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
NUMBER, ARCH, FIRST_ARGUMENT, SECOND_ARGUMENT = 0, 4, 16, 24  # offsets in `seccomp_data`; an `int` is the low half
VERDICTS = {
    "allow": 0x7FFF0000,
    "refuse": 0x50000 | errno.EPERM,
    "absent": 0x50000 | errno.ENOSYS,
    "kill": 0x80000000,
}


def without_unix_sockets() -> bytes:
    """A program for bubblewrap's `--seccomp`. Raises `SandboxUnavailable`."""
    machine = os.uname().machine
    if machine not in MACHINES or sys.maxsize < 2**32:
        raise SandboxUnavailable(
            f"Unix sockets can be refused only by a 64-bit Python on x86-64 or AArch64, and this machine is {machine}. "
            "Use a policy that allows them."
        )
    arch, socket, socketpair = MACHINES[machine]
    # An operation, its operand, and where to go if it is true and if it is false: a verdict, or so many steps ahead.
    steps: list[tuple[int, int, int | str, int | str]] = [
        (LOAD, ARCH, 0, 0),
        (IF_EQUAL, arch, 0, "kill"),  # a 32-bit program numbers its calls otherwise, and hides their arguments
        (LOAD, NUMBER, 0, 0),
        (IF_AT_LEAST, FIRST_X32_CALL, "absent", 0),
        (IF_EQUAL, IO_URING_SETUP, "absent", 0),  # a ring makes sockets without a call
        (IF_EQUAL, socket, 0, 3),
        (LOAD, FIRST_ARGUMENT, 0, 0),
        (IF_EQUAL, AF_UNIX, "refuse", 0),
        (IF_EQUAL, AF_VSOCK, "refuse", "allow"),
        (IF_EQUAL, socketpair, 0, "allow"),
        (LOAD, SECOND_ARGUMENT, 0, 0),
        (AND, TYPE_MASK, 0, 0),
        (IF_EQUAL, SOCK_STREAM, "allow", 0),
        (IF_EQUAL, SOCK_SEQPACKET, "allow", "refuse"),  # either end of a datagram pair can send to any path
    ]
    places = {name: len(steps) + index for index, name in enumerate(VERDICTS)}
    steps += [(RETURN, verdict, 0, 0) for verdict in VERDICTS.values()]
    return b"".join(
        struct.pack("HBBI", code, *(places[to] - index - 1 if isinstance(to, str) else to for to in jumps), operand)
        for index, (code, operand, *jumps) in enumerate(steps)
    )
