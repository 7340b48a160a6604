"""The keeper: starts one child, adopts its orphans, and ends them all when its socket ends.

This file is run on its own, once for each child, so it uses only modules that cost no time to load. In a sandbox it
is pid 1; elsewhere it is a subreaper. Its socket is descriptor 0:

    owner to keeper   RUN, a length and one marshalled request; then INTERRUPT; then the end, to stop
    keeper to owner   lines: `started` or `failed REASON`; `exited CODE`; `empty`

At any time, another byte is an address family, and asks for a socket in the keeper's network. The answer is the line
`socket`, which carries it, or `unmade ERRNO`.
"""

import _signal as signal  # type: ignore[import-not-found]
import marshal
import posix
import select
import sys
import time

OWNER = 0
RUN, INTERRUPT = b">", b"!"
LINUX = sys.platform == "linux"
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
KILL_SECONDS = 5  # then what is left cannot be killed: it is another user's, or stuck in the kernel

PR_SET_DUMPABLE, PR_SET_CHILD_SUBREAPER = 4, 36
SYS_LANDLOCK_CREATE_RULESET, SYS_LANDLOCK_RESTRICT_SELF, LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET = 444, 446, 1
NAME, STATE, PARENT, GROUP, START_TICKS = 0, 1, 2, 3, 20  # fields of /proc/PID/stat, counted from after the pid


def descendants(root: int) -> list[list[bytes]]:
    """The stat fields of every process below `root`."""
    children: dict[int, list[tuple[int, list[bytes]]]] = {}
    for pid in filter(str.isdigit, posix.listdir("/proc") if LINUX else ()):
        try:
            with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
                name, _, rest = file.read().partition(b"(")[2].rpartition(b")")
        except OSError:  # it ended meanwhile
            continue
        if rest:
            fields = [name, *rest.split()]
            children.setdefault(int(fields[PARENT]), []).append((int(pid), fields))
    found = children.pop(root, [])
    for parent, _ in found:
        found += children.pop(parent, [])
    return [fields for _, fields in found]


def libc(name: str, *arguments: int | bytes) -> int:
    import _ctypes  # `ctypes` itself would add a third to the start time

    return _ctypes.call_function(_ctypes.dlsym(_ctypes.dlopen(None), name), arguments)  # type: ignore


def guard_sandbox() -> None:
    libc("prctl", PR_SET_DUMPABLE, 0, 0, 0, 0)  # puts our memory and socket out of the tree's reach
    # No mount hides an abstract socket, and X11 listens on one. Linux can refuse them since 6.12.
    scope = bytes(16) + LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET.to_bytes(8, sys.byteorder)
    ruleset = libc("syscall", SYS_LANDLOCK_CREATE_RULESET, scope, len(scope), 0)
    if ruleset >= 0:
        libc("syscall", SYS_LANDLOCK_RESTRICT_SELF, ruleset, 0)
        posix.close(ruleset)


def set_tripwire(group: int) -> None:
    """Have the kernel kill `group` if we are killed: whichever end of this pipe closes first signals the other."""
    import fcntl

    for end in posix.pipe():
        fcntl.fcntl(end, fcntl.F_SETOWN, -group)
        fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(end, fcntl.F_SETFL, posix.O_ASYNC)


def report(line: str) -> None:
    try:
        posix.write(OWNER, f"{line}\n".encode())
    except OSError:  # the owner is dead, which the next read shows
        return


def send_socket(family: int) -> None:
    import _socket

    owner = _socket.socket(fileno=OWNER)
    try:
        made = _socket.socket(family)  # closed as it is dropped
        owner.sendmsg(
            [b"socket\n"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, made.fileno().to_bytes(4, sys.byteorder))]
        )
    except OSError as error:
        report(f"unmade {error.errno}")
    finally:
        owner.detach()


def receive(size: int) -> bytes:
    data = b""
    while len(data) < size:
        data += posix.read(OWNER, size - len(data)) or sys.exit(1)
    return data


def become_child(
    programs: list[bytes], argv: list[bytes], env: dict[bytes, bytes], cwd: bytes, stdio: list[int]
) -> str:
    """Replace this process with the first of `programs` that runs, or return why none does."""
    for number in (*STOP_SIGNALS, signal.SIGQUIT, signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    if posix.isatty(stdio[0]):
        posix.login_tty(posix.dup(stdio[0]))
    else:
        posix.setsid()
    for target, source in enumerate(stdio):
        posix.dup2(source, target)
        posix.set_inheritable(source, False)
    try:
        posix.chdir(cwd)
    except OSError as error:
        return f"its working directory {cwd.decode(errors='replace')!r} cannot be entered ({error.strerror})"
    reason = "there is no such program. Check its name and PATH"
    for program in programs:
        try:
            posix.execve(program, argv, env)
        except OSError as error:
            if posix.access(program, posix.F_OK):
                detail = "its interpreter is missing" if isinstance(error, FileNotFoundError) else error.strerror
                reason = f"it cannot be executed ({detail})"
        except ValueError as error:
            return str(error)
    return reason


class Tree:
    def __init__(self, child: int, wakeups: int) -> None:
        self.child = child
        self.running = True
        self.wakeups = wakeups

    def reap(self) -> bool:
        """Collect the dead, and say whether anything lives."""
        while True:
            try:
                pid, status = posix.waitpid(-1, posix.WNOHANG)
            except ChildProcessError:
                return False
            if pid == 0:
                return True
            if pid == self.child and self.running:
                self.running = False
                report(f"exited {posix.waitstatus_to_exitcode(status)}")

    def serve(self) -> None:
        """Return when the tree is empty or is to be stopped."""
        while self.reap():
            if OWNER not in select.select([OWNER, self.wakeups], [], [])[0]:
                if set(posix.read(self.wakeups, 4096)) != {signal.SIGCHLD}:
                    return
                continue
            try:
                if not (order := posix.read(OWNER, 1)):
                    return
            except ConnectionError:
                return
            if order != INTERRUPT:
                send_socket(ord(order))
            elif self.running:
                self.send({self.child}, signal.SIGINT)

    def stop(self, grace: float) -> bool:
        """End the tree, and say whether it is known to be empty."""
        if self.reap():
            groups = self.groups()
            self.send(groups, signal.SIGTERM)
            self.send(groups, signal.SIGCONT)
        if self.empties_within(grace):
            return True
        if posix.getpid() == 1:  # the kernel kills the rest as we exit
            return False
        deadline = time.monotonic() + KILL_SECONDS
        while time.monotonic() < deadline:
            self.send(self.groups(), signal.SIGKILL)
            if self.empties_within(0.01):
                return True
        return False

    def empties_within(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while self.reap():
            left = deadline - time.monotonic()
            if left <= 0:
                return False
            if select.select([self.wakeups], [], [], left)[0]:
                posix.read(self.wakeups, 4096)
        return True

    def groups(self) -> set[int]:
        """No outsider can join these groups, and no fork slips past a signal to a group."""
        found = {int(fields[GROUP]) for fields in descendants(posix.getpid())}
        return found | {self.child} if self.running else found

    def send(self, groups: set[int], number: int) -> None:
        for group in groups:
            try:
                if group > 1:  # the stat of a process that is being released reads 0 or -1
                    posix.killpg(group, number)
            except OSError:
                continue


def main() -> None:
    sandboxed = posix.getpid() == 1
    if sandboxed:
        guard_sandbox()
    elif LINUX:
        libc("prctl", PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    while (order := receive(1)) != RUN:
        send_socket(ord(order))
    programs, argv, env, cwd, stdio, passed, grace = marshal.loads(receive(int.from_bytes(receive(4))))

    wakeups, wake = posix.pipe()
    posix.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    for number in STOP_SIGNALS:  # pid 1 is deaf to the signals that it does not handle
        signal.signal(number, signal.SIG_DFL if sandboxed else lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())

    failures, fail = posix.pipe()
    child = posix.fork()
    if child == 0:
        try:
            posix.write(fail, become_child(programs, argv, env, cwd, stdio).encode())
        finally:
            posix._exit(127)
    for descriptor in {fail, *stdio, *passed}:
        posix.close(descriptor)
    if LINUX and not sandboxed:
        set_tripwire(child)
    reason = posix.read(failures, 65536).decode()
    report(f"failed {reason}" if reason else "started")

    tree = Tree(child, wakeups)
    tree.serve()
    if tree.stop(grace) and LINUX:  # elsewhere orphans are not ours to see
        report("empty")
    posix._exit(0)


if __name__ == "__main__":
    main()
