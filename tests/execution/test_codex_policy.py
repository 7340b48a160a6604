import base64
import json
import os
import subprocess
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from execution.support import run, write
from hostler.execution import Access, Policy, globs
from hostler.execution.codex_policy import from_policy, to_policy
from hostler.execution.layout import inherited
from hostler.model.errors import HostlerError, Misuse, SandboxUnavailable, TooLarge

NOWHERE = Path("/no such place")


def special(kind, access, **more):
    return {"path": {"type": "special", "value": {"kind": kind, **more}}, "access": access}


def at(path, access, **more):
    return {"path": {"type": "path", "path": Path(path).as_uri()}, "access": access, **more}


def glob(pattern, access="deny"):
    return {"path": {"type": "glob_pattern", "pattern": pattern}, "access": access}


def managed(*entries, network="enabled", **more):
    return {"type": "managed", "network": network, "file_system": {"type": "restricted", "entries": entries, **more}}


def sandbox(permissions, root=NOWHERE, **more):
    context = {"cwd": root.as_uri(), "workspaceRoots": [root.as_uri()]}
    return {"permissions": permissions, "windowsSandboxLevel": "disabled", **context, **more}


def ours(value, env=None):
    return to_policy(msgspec.Raw(json.dumps(value).encode()), env or {})


def access_to(policy, path):
    return inherited(f"{path}/below", {str(place): access for place, access in policy.paths.items()})


READABLE, PROJECT = special("root", "read"), special("project_roots", "write")


@contextmanager
def codex_server():
    """Yields a function that runs a script under a policy, and returns what it printed."""
    argv, numbers = ["codex", "exec-server", "--listen", "stdio"], count()
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1) as server:

        def call(method, **params):
            print(json.dumps({"id": (number := next(numbers)), "method": method, "params": params}), file=server.stdin)
            return next(answer for answer in map(json.loads, server.stdout) if answer.get("id") == number)["result"]

        def run_script(policy, script, env):
            name, argv = str(next(numbers)), ["/bin/sh", "-c", script]
            call("process/start", processId=name, argv=argv, cwd="file:///", env=env, tty=False, sandbox=policy)
            while not (read := call("process/read", processId=name, waitMs=50))["closed"]:
                pass
            return b"".join(base64.b64decode(chunk["chunk"]) for chunk in read["chunks"]).decode().strip()

        call("initialize", clientName="test")
        print(json.dumps({"method": "initialized", "params": {}}), file=server.stdin)
        yield run_script
        server.stdin.close()
        server.stdout.read()


async def test_a_command_has_the_same_access_as_under_codexs_server(home, tmp_path):
    work, other = tmp_path / "w", tmp_path / "o"
    files = ["w/f", "w/.git/f", "w/.aws/f", "w/s/f", "w/s/t/f", "w/s/t/u/f", "w/a.env", "w/s/b.env", "o/f", "o/git/f"]
    for name in files:
        write(tmp_path / name, "x")
    write(other / ".git", "gitdir: git\n")
    (alias := tmp_path / "alias").symlink_to(work)
    script = f"""cd {tmp_path}; exec 2>/dev/null
        for f in {" ".join(files)}; do read -r text < $f; [ "$text" = x ] && echo reads $f; text=
            true >> $f && echo writes $f; done
        for d in w/new w/.codex w/s/.git o/.agents; do mkdir $d && rmdir $d && echo makes $d; done; echo done"""
    minimal, s = special("minimal", "read"), work / "s"
    table = {
        "read-only": [READABLE],
        "guards in every root": [READABLE, PROJECT, at(other, "write")],
        "an entry opens a guard": [READABLE, PROJECT, at(work / ".git", "write")],
        "write beats read": [READABLE, at(s, "write"), at(s, "read")],
        "deny beats write": [READABLE, at(s, "none"), at(s, "write")],
        "write below deny": [READABLE, PROJECT, at(s, "deny"), at(s / "t", "write"), at(s / "t/u", "read")],
        "read below deny": [READABLE, PROJECT, at(s, "deny"), at(s / "t", "read")],
        "read below deny, read-only": [READABLE, at(s, "deny"), at(s / "t", "read")],
        "subpaths": [READABLE, PROJECT, special("current_working_directory", "read", subpath="s/t")],
        "tmpdir": [READABLE, special("tmpdir", "write")],
        "unknown": [READABLE, PROJECT, special("unknown", "deny", path=":new")],
        "missing and skipped": [READABLE, PROJECT, at(work / "new", "read", missing_path_behavior="skip")],
        "missing and denied": [READABLE, PROJECT, at(work / "new", "deny")],
        "a denied file": [READABLE, PROJECT, at(work / "f", "deny")],
        "patterns": [READABLE, PROJECT, glob(f"{work}/**/{{a,b}}.env"), glob("*/f"), glob(f"{other}/*", "write")],
        "all below": [READABLE, PROJECT, glob(f"{s}/**")],
        "minimal": [minimal, PROJECT, at(other / "git", "read")],
        "an alias": [READABLE, at(alias, "write")],
    }
    cases = {name: sandbox(managed(*entries), work) for name, entries in table.items()}
    cases["depth"] = sandbox(managed(READABLE, glob("**/*.env"), glob_scan_max_depth=1), work)
    cases["context"] = sandbox(
        managed(READABLE, PROJECT), work, policyContext={"cwd": s.as_uri(), "workspaceRoots": [s.as_uri()]}
    )
    cases["full"] = sandbox(managed(special("root", "write")), work)
    mine = Policy({work: Access.WRITE, s: Access.READ, other: Access.HIDDEN})
    cases["from ours"] = from_policy(mine, work, exact=False)
    env = {"PATH": os.defpath, "TMPDIR": str(other)}
    with codex_server() as codex:
        theirs = {name: codex(case, script, env).splitlines() for name, case in cases.items()}
    assert all(lines[-1] == "done" for lines in theirs.values()), theirs
    assert {name: (await run(ours(case, env), script, env=env)).splitlines() for name, case in cases.items()} == theirs


def test_only_full_access_with_a_network_needs_no_sandbox():
    def everything(network):
        yield {"type": "external", "network": network}
        yield {"type": "managed", "network": network, "file_system": {"type": "unrestricted"}}
        yield managed(special("root", "write"), at("/a", "read"), at("/a", "write"), network=network)

    assert ours(None) is to_policy(msgspec.Raw(), {}) is ours(sandbox({"type": "disabled"})) is None
    assert [ours(sandbox(permissions)) for permissions in everything("enabled")] == [None] * 3
    for permissions in everything("restricted"):
        assert ours(sandbox(permissions)) == Policy({Path("/"): Access.WRITE}, hosts=(), unix_sockets=False)
    assert ours(sandbox(managed(special("root", "write"), at("/a", "read")))).paths[Path("/a")] is Access.READ
    assert ours(sandbox(managed(READABLE, network="restricted"))) == Policy({}, hosts=(), unix_sockets=False)
    assert ours(sandbox(managed(READABLE, special("slash_tmp", "write")))).paths[Path("/tmp")] is Access.WRITE


def test_the_translation_follows_the_disk_and_is_otherwise_the_same_object(tmp_path):
    value = sandbox(managed(READABLE, PROJECT, glob("**/*.env"), at(tmp_path / "key", "deny")), tmp_path)
    assert ours(value) is ours(value)
    secrets = write(tmp_path / "deep/er/a.env"), write(tmp_path / "key")
    assert [ours(value).paths[path] for path in secrets] == [Access.HIDDEN] * 2


@pytest.mark.parametrize(
    ("entry", "error"),
    [
        (at(NOWHERE / "AGENTS.md", "read"), SandboxUnavailable),
        (at(NOWHERE / "opencode.json", "deny"), SandboxUnavailable),
        (special("inherited_metadata", "read", source="/a"), SandboxUnavailable),
        (glob("/**/*.env"), SandboxUnavailable),
        (glob("*.env", "read"), SandboxUnavailable),
        (glob("{a,b}" * 30), TooLarge),
        (glob("x" * 2**20), TooLarge),
        (special("project_roots", "write", subpath="../up"), Misuse),
        (special("newer", "deny"), Misuse),
        ({"path": {"type": "path", "path": "/plain"}, "access": "deny"}, Misuse),
        ({"path": {"type": "path", "path": "file://elsewhere/a"}, "access": "deny"}, Misuse),
    ],
)
def test_what_cannot_be_enforced_is_refused(entry, error):
    with pytest.raises(error):
        ours(sandbox(managed(READABLE, PROJECT, entry)))


@pytest.mark.parametrize(
    "policy",
    [
        Policy({}, hosts=("example.com",)),
        Policy({}, unix_sockets=False),
        Policy({}, max_memory=1 << 30),
        Policy({Path("/a"): Access.PRIVATE}),
        Policy({Path("/a/link/../b"): Access.HIDDEN}),
    ],
)
def test_what_codex_cannot_enforce_is_not_sent_to_it(policy):
    with pytest.raises(SandboxUnavailable, match="hostler exec-server"):
        from_policy(policy, "/", exact=False)


@pytest.mark.parametrize("link", [".git", "a", "a/b"])
def test_a_guard_is_refused_if_a_command_could_replace_a_link_on_the_way_to_it(tmp_path, link):
    (tmp_path / link).parent.mkdir(exist_ok=True)
    (tmp_path / link).symlink_to(NOWHERE)
    with pytest.raises(SandboxUnavailable, match="is a link"):
        ours(sandbox(managed(READABLE, PROJECT, at(tmp_path / "a/b", "deny")), tmp_path))


@pytest.mark.limit("execution.globs:MAX_MATCHES MAX_ENTRIES")
def test_a_pattern_with_too_many_matches_is_refused(tmp_path, monkeypatch):
    for number in range(globs.MAX_MATCHES + 1):
        (tmp_path / str(number)).touch()
    assert len(globs.matches("[^1]?", str(tmp_path), None)) == 80
    with pytest.raises(TooLarge):
        globs.matches("*", str(tmp_path), None)
    monkeypatch.setattr(globs, "MAX_ENTRIES", globs.MAX_MATCHES)
    with pytest.raises(TooLarge, match="covers more than 1000 files"):
        globs.matches("[^1]?", str(tmp_path), None)


names = st.sampled_from(["a", "b", ".git", "é #?%41", "\udcff"])
places = st.lists(names, max_size=3).map(lambda parts: NOWHERE.joinpath(*parts))
words = st.sampled_from(["read", "write", "deny", "none"])


@given(
    st.dictionaries(places | st.just(Path("/a/../b")), st.sampled_from(Access), max_size=6),
    st.sampled_from([None, (), ("example.com",)]),
    st.none() | st.integers(1, 2**40),
    st.booleans(),
)
def test_our_own_server_gets_the_whole_policy_in_order(paths, hosts, limit, unix_sockets):
    policy = Policy(paths, hosts, limit, limit, unix_sockets)
    back = ours(from_policy(policy, "/", exact=True))
    assert back == policy and list(back.paths) == list(paths)


@settings(max_examples=150)
@given(st.lists(st.tuples(places, words), max_size=6), places, st.booleans())
def test_no_conversion_widens_access_or_loses_a_writable_place(entries, probe, offline):
    def allowed(path):
        """By Codex's definition: the longest path wins, then deny, then write."""
        held = [(len(place.parts), ["read", "write", "deny", "none"].index(word)) for place, word in entries]
        held = [rank for rank, (place, _) in zip(held, entries, strict=True) if path.is_relative_to(place)]
        return [{Access.READ, Access.HIDDEN}, {Access.WRITE}, {Access.HIDDEN}, {Access.HIDDEN}][max([(0, 0), *held])[1]]

    network = "restricted" if offline else "enabled"
    policy = ours(sandbox(managed(READABLE, *(at(*entry) for entry in entries), network=network)))
    for exact in False, True, False:
        for path in probe, *(place for place, _ in entries):
            access = access_to(policy, path)
            if allowed(path) == {Access.HIDDEN} and access is Access.READ:  # missing, so a stand-in holds its place
                continue
            assert access in allowed(path)
        assert (policy.hosts, policy.unix_sockets) == (((), False) if offline else (None, True))
        policy = ours(from_policy(policy, "/", exact=exact))


texts = st.text("/.*?[]{},!^-~\\\0%aé\udcff", max_size=12)
junk = st.recursive(
    st.none() | st.booleans() | st.integers() | texts | texts.map("file:///no{}".format),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(texts, inner, max_size=2),
    max_leaves=3,
)


def slots(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from slots(value[key])


@settings(max_examples=300)
@given(st.data(), texts, texts, st.booleans())
def test_any_input_gives_a_policy_or_one_of_our_errors(data, text, tmpdir, exact):
    entries = special("project_roots", "read", subpath="a"), special("tmpdir", "write"), at("/a", "deny")
    value = sandbox(managed(READABLE, PROJECT, *entries, glob(f"no/{text}")))
    value = json.loads(json.dumps(from_policy(ours(sandbox(managed(*entries))), "/", exact=True) if exact else value))
    if data.draw(st.booleans()):
        holder, key = data.draw(st.sampled_from(list(slots(value))))
        holder[key] = data.draw(junk)
    whole = json.dumps(value).encode()
    for raw in whole, whole[: data.draw(st.integers(1, len(whole)))], text.encode(errors="surrogateescape"):
        with suppress(HostlerError):
            policy = to_policy(msgspec.Raw(raw), {"TMPDIR": tmpdir})
            assert policy is None or all(path.is_absolute() for path in policy.paths)
