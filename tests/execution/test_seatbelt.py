"""What a compiled Seatbelt profile means, by a small reader of its language. No test here runs on macOS."""

import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hostler import SandboxUnavailable
from hostler.execution import Access, Policy
from hostler.execution.seatbelt import confine
from hostler.process import Command

NAMES = ("a", "ab", '") (allow default) ; =\\')
TREE = [(x, *y) for x in NAMES for y in [(), *((n,) for n in NAMES), *(("a", n) for n in NAMES)]]
COMMAND = Command(["true"], Path("/"), {})


class Profile:
    """The last rule that matches decides."""

    def __init__(self, command):
        _, _, text, *rest = command.argv
        self._parameters = dict(word.removeprefix("-D").split("=", 1) for word in rest[: rest.index("--")])
        stack = [[]]
        for token in re.findall(r'#?"[^"]*"|[()]|[^\s()]+', text):
            if token == "(":
                stack.append([])
            else:
                word = stack.pop() if token == ")" else token.lstrip("#").strip('"')
                stack[-1].append(word)
        [(version, *self._rules)] = stack
        assert version == ["version", "1"]

    def allows(self, operation, target):
        for verdict, *words in reversed(self._rules):
            names = (word for word in words if isinstance(word, str))
            filters = [word for word in words if isinstance(word, list)]
            applies = any(name == "default" or re.fullmatch(name.replace("*", ".*"), operation) for name in names)
            if applies and (not filters or any(self._matches(each, str(target)) for each in filters)):
                return verdict == "allow"
        raise AssertionError("The profile has no default.")

    def _matches(self, condition, target):
        match condition:
            case ["require-all", *parts]:
                return all(self._matches(part, target) for part in parts)
            case ["require-not", part]:
                return not self._matches(part, target)
            case ["remote" | "local", "unix-socket", part]:
                return self._matches(part, target)
            case ["remote" | "local", "ip", address]:
                return bool(re.fullmatch(address.replace("*", "[^/]+"), target))
            case [kind, ["param", name]]:
                return self._matches([kind, self._parameters[name]], target)
            case ["subpath", path]:
                return Path(target).is_relative_to(path)
            case ["literal", path]:
                return target == path
            case ["regex", pattern]:
                return bool(re.search(pattern, target))
        raise AssertionError(condition)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("tree").resolve()
    for parts in TREE:
        root.joinpath(*parts).mkdir()
    return root


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.dictionaries(st.sampled_from(TREE), st.sampled_from([Access.READ, Access.WRITE, Access.HIDDEN]), max_size=8))
def test_the_longest_rule_decides_and_no_rule_can_be_moved_aside(root, rules):
    paths = {root.joinpath(*parts): access for parts, access in rules.items()}
    with confine(COMMAND, Policy(paths), ()) as command:
        profile = Profile(command)
    assert str(root) not in command.argv[2]
    for place in (root.joinpath(*parts) for parts in TREE):
        access = next((paths[each] for each in (place, *place.parents) if each in paths), Access.READ)
        assert profile.allows("file-read-data", place / "file") == (access is not Access.HIDDEN)
        for operation in "file-write-data", "file-write-create", "file-write-unlink":
            assert profile.allows(operation, place / "file") == (access is Access.WRITE)
        below = [paths[path] for path in paths if path.is_relative_to(place)]
        assert profile.allows("file-write-unlink", place) == (access is Access.WRITE and not below)
        assert profile.allows("file-read-metadata", place) == ({access, *below} != {Access.HIDDEN})
        assert not (access is Access.HIDDEN and profile.allows("network-outbound", place / "socket"))


def test_private_places_become_a_directory_of_its_own_or_guarded_state(tmp_path):
    state = tmp_path.resolve() / "state"
    state.mkdir()
    (state / "linked").symlink_to(tmp_path)
    private = dict.fromkeys([Path("/tmp"), Path("/tmp/cache"), state], Access.PRIVATE)
    policy = Policy(private | dict.fromkeys([state / "missing/hooks", state / "linked"], Access.READ))
    env = {"TMPDIR": "/tmp", "npm_config_cache": "/tmp/cache/npm", "STATE": str(state)}
    with confine(Command(["true"], Path("/"), env), policy, ()) as command:
        profile, own = Profile(command), Path(command.env["TMPDIR"])
        assert own.is_dir()
    assert not own.exists()
    assert command.env == {"TMPDIR": str(own), "npm_config_cache": str(own / "npm"), "STATE": str(state)}
    places = (
        own / "file",
        state / "file",
        Path("/tmp/file"),
        state / "missing/hooks",
        state / "missing",
        state / "linked",
    )
    assert [place for place in places if profile.allows("file-write-create", place)] == [own / "file", state / "file"]
    assert not profile.allows("file-read-data", "/tmp/file")
    assert not profile.allows("file-read-data", "/dev/disk0")


def test_a_closed_network_leaves_only_the_given_ports_and_limits_are_refused():
    targets = "localhost:3128", "localhost:22", "example.com:443", "/private/var/run/mDNSResponder", "/opt/docker.sock"
    for hosts, reached in (None, targets[:4]), (("example.com",), targets[:1]):
        with confine(COMMAND, Policy({}, hosts=hosts), [3128]) as command:
            assert tuple(each for each in targets if Profile(command).allows("network-outbound", each)) == reached
    with pytest.raises(SandboxUnavailable, match="cannot limit"), confine(COMMAND, Policy({}, max_processes=9), ()):
        pass


@pytest.mark.parametrize("allowed", [True, False])
def test_unix_sockets_can_be_refused_even_in_a_writable_place(root, allowed):
    with confine(COMMAND, Policy({root: Access.WRITE}, hosts=(), unix_sockets=allowed), ()) as command:
        for operation in "network-outbound", "network-bind":
            assert Profile(command).allows(operation, root / "socket") == allowed
