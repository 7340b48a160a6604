"""Takes this process off the network."""

import ctypes
import fcntl
import os
import socket
import struct
import sys
from pathlib import Path

from hostler.model.errors import SandboxUnavailable

_CLONE_NEWUSER = 0x10000000
_CLONE_NEWNET = 0x40000000
_SIOCSIFFLAGS = 0x8914
_IFF_UP = 1
_CAPABILITY_VERSION = 0x20080522


def loopback_only() -> None:
    """Move this process, and all that it starts from now on, to a network of its own with only loopback.

    Call it before any thread starts: the kernel moves only the calling one.
    """
    if sys.platform != "linux":
        raise SandboxUnavailable("Only Linux has network namespaces. Run the tests in a Linux container or machine.")
    if len(os.listdir("/proc/self/task")) > 1:
        if _is_offline():  # as is a pytest-xdist worker, whose parent has moved
            return
        raise SandboxUnavailable("Other threads would keep the network. Call loopback_only() before any starts.")
    try:
        _unshare()
    except OSError as error:
        raise SandboxUnavailable(
            f"Cannot make a network namespace: {error.strerror}. Allow user namespaces: on Ubuntu with "
            "`sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`, elsewhere with "
            "`sudo sysctl user.max_user_namespaces=10000`, and in Docker with `--privileged`."
        ) from error


def _is_offline() -> bool:
    """No interface but loopback has a route. Some kernels put idle tunnel devices in every namespace."""
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    ipv6 = Path("/proc/net/if_inet6")
    addresses = ipv6.read_text().splitlines() if ipv6.exists() else []
    return all("lo" in line.split() for line in routes + addresses)


def _unshare() -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.unshare(_CLONE_NEWNET) == 0:
        _raise_loopback()
        return
    uid, gid = os.geteuid(), os.getegid()
    if libc.unshare(_CLONE_NEWUSER | _CLONE_NEWNET) != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{uid} {uid} 1")
    Path("/proc/self/gid_map").write_text(f"{gid} {gid} 1")
    _raise_loopback()
    if uid != 0:  # a user namespace grants every capability, with which file modes would not bind this process
        libc.capset(struct.pack("Ii", _CAPABILITY_VERSION, 0), bytes(24))


def _raise_loopback() -> None:
    with socket.socket() as control:
        fcntl.ioctl(control, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
