"""The sandbox on macOS: a policy as a Seatbelt profile, for `sandbox-exec`.

Seatbelt allows or refuses, and mounts nothing. So what is hidden gives an error where on Linux it reads as empty.
"""

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from hostler.execution.bubblewrap import WAY_OUT
from hostler.execution.layout import follow, inherited, parents, resolve
from hostler.execution.policy import Access, Policy
from hostler.model.errors import SandboxUnavailable
from hostler.process import Command

PROGRAM = Path("/usr/bin/sandbox-exec")  # on the sealed system volume, so never taken from PATH
SHARED_TEMPORARY = ("/tmp", "/var/tmp")

BASE = r"""(version 1)
(deny default)
(allow process-exec process-fork sysctl-read user-preference-read pseudo-tty ipc-posix-sem ipc-posix-shm)
(allow signal process-info* (target same-sandbox))
(allow iokit-open (iokit-registry-entry-class "RootDomainUserClient"))
(allow system-socket (socket-domain AF_UNIX))
(allow mach-lookup
  (global-name "com.apple.system.opendirectoryd.libinfo") (global-name "com.apple.system.opendirectoryd.membership")
  (global-name "com.apple.bsd.dirhelper") (global-name "com.apple.PowerManagement.control")
  (global-name "com.apple.trustd.agent") (global-name "com.apple.SecurityServer"))
(allow file-read* (literal "/dev") (literal "/dev/random") (literal "/dev/urandom"))
(allow file-read* file-write* file-ioctl
  (literal "/dev/null") (literal "/dev/zero") (literal "/dev/tty") (literal "/dev/ptmx") (subpath "/dev/fd")
  (literal "/dev/stdin") (literal "/dev/stdout") (literal "/dev/stderr")
  (require-all (regex #"^/dev/ttys[0-9]+") (extension "com.apple.sandbox.pty")))
(allow file-ioctl (regex #"^/dev/ttys[0-9]+"))"""

OPEN_NETWORK = """(allow system-socket)
(allow network-bind network-inbound (local ip "*:*"))
(allow network-outbound (remote ip "*:*") (literal "/private/var/run/mDNSResponder"))
(allow mach-lookup
  (global-name "com.apple.SystemConfiguration.DNSConfiguration") (global-name "com.apple.SystemConfiguration.configd")
  (global-name "com.apple.networkd") (global-name "com.apple.ocspd"))"""

CLOSED_NETWORK = '(allow network-bind network-inbound (local ip "localhost:*"))'


def find() -> Path:
    if not os.access(PROGRAM, os.X_OK):
        raise SandboxUnavailable(f"The sandbox needs {PROGRAM}, which this system lacks. {WAY_OUT}")
    return PROGRAM


@contextmanager
def confine(command: Command, policy: Policy, ports: Sequence[int] = ()) -> Iterator[Command]:
    """`command` under `policy`. Where that lists hosts, it can connect only to these `ports` on loopback."""
    if policy.max_memory or policy.max_processes:
        raise SandboxUnavailable("macOS cannot limit a sandbox's memory or processes. Leave the limits out.")
    temporary = _temporary_directories(policy)
    with tempfile.TemporaryDirectory(prefix="hostler-", ignore_cleanup_errors=True) as name:
        own = Path(name).resolve()
        # Nothing can be private. Temporary files go elsewhere, and an agent's state is the user's, but for its guards.
        nearest = {Access.PRIVATE: Access.WRITE, Access.COPY: Access.READ}
        paths = {p: Access.HIDDEN if p in temporary else nearest.get(a, a) for p, a in policy.paths.items()}
        profile = _Profile(
            Policy({**paths, Path("/dev"): Access.HIDDEN, own: Access.WRITE}, unix_sockets=policy.unix_sockets)
        )
        text = "\n".join((BASE, *_network(None if policy.hosts is None else ports), *profile.rules()))
        definitions = [f"-D{parameter}={path}" for path, parameter in profile.parameters.items()]
        moved = {name: _moved(value, policy, temporary, own) for name, value in command.env.items()}
        argv = [str(PROGRAM), "-p", text, *definitions, "--", *command.argv]
        yield replace(command, argv=argv, env={**moved, "TMPDIR": str(own)})


def _temporary_directories(policy: Policy) -> set[Path]:
    shared = {Path(place).resolve() for place in (*SHARED_TEMPORARY, tempfile.gettempdir())}
    private = (path for path, access in policy.paths.items() if access is Access.PRIVATE)
    return {path for path in private if shared & {path.resolve(), path.resolve().parent}}


def _moved(value: str, policy: Policy, temporary: set[Path], own: Path) -> str:
    """A variable that names a place in a private temporary directory, such as a cache, names one in `own`."""
    path = Path(value)
    ruling = next((place for place in (path, *path.parents) if place in policy.paths), None)
    return str(own / path.relative_to(ruling)) if ruling and ruling in temporary and ":" not in value else value


def _network(ports: Sequence[int] | None) -> list[str]:
    if ports is None:
        return [OPEN_NETWORK]
    return [CLOSED_NETWORK, *(f'(allow network-outbound (remote ip "localhost:{port:d}"))' for port in ports)]


class _Profile:
    """Each rule's region leaves out the regions within it, so that no result depends on the order of two rules."""

    def __init__(self, policy: Policy) -> None:
        self.parameters: dict[str, str] = {}  # a path is passed beside the profile, so it stays text
        places, self._links = resolve(policy)
        self._unix_sockets = policy.unix_sockets
        self._places = {"/": Access.READ, **places}
        for path, access in policy.paths.items():  # a missing path needs no stand-in here
            real = follow(path).real
            if access is Access.HIDDEN or inherited(real, self._places) is Access.WRITE:
                self._places.setdefault(real, access)
        self._guarded_links = {
            link for path, access in policy.paths.items() if access is not Access.WRITE for link in follow(path).links
        }

    def rules(self) -> Iterator[str]:
        within: dict[str, list[str]] = {place: [] for place in self._places}
        for place in self._places.keys() - {"/"}:
            within[next(parent for parent in parents(place) if parent in within)].append(place)
        visible = [place for place, access in self._places.items() if access is not Access.HIDDEN]
        for place in visible:
            writable = self._places[place] is Access.WRITE
            region = self._region("{}", place, within[place])
            yield f"(allow file-read*{' file-write*' * writable} {region})"
            if not self._unix_sockets:
                continue
            if place != "/":  # the sockets that lead out are not all known, so only those in named places answer
                yield f"(allow network-outbound {self._region('(remote unix-socket {})', place, within[place])})"
            if writable:
                yield f"(allow network-bind {self._region('(local unix-socket {})', place, within[place])})"
        on_the_way = self._links | _above([*visible, *self._links])
        yield from self._each("allow file-read-metadata", _having(Access.HIDDEN, on_the_way, self._places))
        # Or a guarded path could be moved aside with its parent, and a forgery put in its place.
        fixed = (
            self._guarded_links | _above([*self._places, *self._guarded_links]) | set(filter(os.path.isdir, visible))
        )
        yield from self._each("deny file-write-unlink file-write-create", _having(Access.WRITE, fixed, self._places))

    def _region(self, form: str, place: str, holes: Iterable[str]) -> str:
        whole, *left_out = (form.format(f"(subpath {self._name(path)})") for path in (place, *sorted(holes)))
        return f"(require-all {whole}{''.join(f' (require-not {hole})' for hole in left_out)})"

    def _each(self, verdict: str, paths: Iterable[str]) -> Iterator[str]:
        return (f"({verdict} (literal {self._name(path)}))" for path in sorted(paths))

    def _name(self, path: str) -> str:
        parameter = self.parameters.setdefault(path, f"P{len(self.parameters)}")
        return f'(param "{parameter}")'


def _above(paths: Iterable[str]) -> set[str]:
    return {parent for path in paths for parent in parents(path)}


def _having(access: Access, paths: Iterable[str], places: Mapping[str, Access]) -> list[str]:
    return [path for path in paths if places.get(path, inherited(path, places)) is access]
