import json
import os
import socket
import struct
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from execution.support import run, write
from hostler import SandboxUnavailable
from hostler.execution import LocalExecutor, Policy, seccomp
from hostler.process import Command
from process.support import ENV, output

TRY_EACH = """
import json, sys
from socket import *

def after_hanging_up(kind):
    end = socketpair(AF_UNIX, kind)[0]
    end.connect("stream")

def works(attempt):
    try:
        eval(attempt)
    except OSError:
        return False
    return True

print(json.dumps([attempt for attempt in sys.argv[1:] if works(attempt)]))
"""
WAYS_OUT = [
    "socket(AF_UNIX).connect('stream')",
    "socket(AF_UNIX, SOCK_DGRAM).sendto(b'x', 'datagram')",
    "socketpair(AF_UNIX, SOCK_DGRAM)[0].sendmsg([b'x'], [], 0, 'datagram')",
    "socketpair(AF_UNIX, SOCK_RAW)[0].sendto(b'x', 'datagram')",
]
NEVER = ["after_hanging_up(SOCK_STREAM)", "after_hanging_up(SOCK_SEQPACKET)"]
NEEDED = [
    "send_fds((pair := socketpair())[0], [b'x'], [0])",
    "(pair := socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK))[0].send(b'x')",
    "create_connection((server := create_server(('127.0.0.1', 0))).getsockname())",
]


@pytest.mark.parametrize("allowed", [True, False])
async def test_without_unix_sockets_only_connected_pairs_are_left(tmp_path, monkeypatch, allowed):
    monkeypatch.chdir(tmp_path)
    with socket.socket(socket.AF_UNIX) as stream, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as datagram:
        stream.bind("stream")
        stream.listen()
        datagram.bind("datagram")
        command = Command([sys.executable, "-I", "-S", "-c", TRY_EACH, *WAYS_OUT, *NEVER, *NEEDED], tmp_path, ENV)
        async with LocalExecutor().spawn(command, Policy({}, hosts=(), unix_sockets=allowed)) as process:
            assert json.loads(await output(process)) == WAYS_OUT * allowed + NEEDED


async def test_the_keeper_and_the_file_helper_still_pass_descriptors(tmp_path):
    policy = Policy({}, hosts=(), unix_sockets=False)
    async with LocalExecutor() as executor:
        assert await executor.files(policy).read(str(write(tmp_path / "file"))) == b"canary"
        async with executor.spawn(Command(["cat"], Path("/"), ENV, stdin=True), policy) as process:
            with await process.new_socket(socket.AF_INET) as made:
                assert made.family == socket.AF_INET


async def test_another_kind_of_machine_is_refused(monkeypatch):
    monkeypatch.setattr(os, "uname", lambda: SimpleNamespace(machine="riscv64"))
    with pytest.raises(SandboxUnavailable, match="riscv64"):
        await run(Policy({}, unix_sockets=False), ":")


def verdict(arch, number, *arguments):
    """Runs the filter as the kernel would, for the machines and the kinds of call that this one lacks."""
    data = struct.pack("<IIQ2Q", number, arch, 0, *arguments)
    steps, at, value = list(struct.iter_unpack("HBBI", seccomp.without_unix_sockets())), 0, 0
    while (step := steps[at])[0] != seccomp.RETURN:
        code, if_true, if_false, operand = step
        if code == seccomp.LOAD:
            (value,) = struct.unpack_from("<I", data, operand)
        elif code == seccomp.AND:
            value &= operand
        else:
            at += if_true if (value == operand if code == seccomp.IF_EQUAL else value >= operand) else if_false
        at += 1
    return next(name for name, result in seccomp.VERDICTS.items() if result == step[3])


@pytest.mark.parametrize(
    ("machine", "arch", "narrow", "make", "pair"),
    [("x86_64", 0xC000003E, 0x40000003, 41, 53), ("aarch64", 0xC00000B7, 0x40000028, 198, 199)],
)
def test_the_filter_leaves_no_other_way_to_make_a_socket(monkeypatch, machine, arch, narrow, make, pair):
    monkeypatch.setattr(os, "uname", lambda: SimpleNamespace(machine=machine))
    assert verdict(arch, make, socket.AF_INET, 1) == verdict(arch, pair, 1, 1) == verdict(arch, 0, 1, 2) == "allow"
    assert verdict(arch, make, 1 << 32 | socket.AF_UNIX, 1) == verdict(arch, pair, 1, 2) == "refuse"
    assert verdict(arch, make, socket.AF_VSOCK, 1) == "refuse"
    assert verdict(arch, 425, 0, 0) == verdict(arch, 0x40000000 | make, 1, 1) == "absent"  # io_uring, and x32
    assert verdict(narrow, 102, 1, 0) == "kill"
