"""Input far past each limit, sent to the real programs under a memory cap. They refuse it clearly, and go on."""

import gzip
import json
import os
import resource
import select
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import chain, islice

import pytest

from capped import (
    CAP,
    DEEP,
    DENSE,
    ENDLESS,
    HUGE,
    MIB,
    TOO_BIG_A_FRAME,
    TOO_MANY,
    UPGRADED,
    address_of,
    cap,
    capped,
    check,
    endless,
    exchange,
    floods,
    frame,
    head,
    nested,
    post,
    rpc,
    serving,
    upgrade,
)
from cli.harness import HOSTLER
from exec_server.support import encoded, starting, workspace_write
from support import PATIENCE, processes


class Endless(BaseHTTPRequestHandler):
    def do_GET(self):
        with suppress(ConnectionError):
            self.wfile.writelines(endless(b"HTTP/1.0 200 OK\r\n", b"\r\n" if self.path == "/body" else b"A: "))


@pytest.fixture
def origin():
    with HTTPServer(("127.0.0.1", 0), Endless) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def wait_until_idle(process):
    read = None
    while read != (read := process.io_counters().read_chars):
        time.sleep(0.2)


@pytest.fixture
def daemon(home):
    """The id of a conversation, in a daemon that is the same process at the end and has logged no fault."""
    (dense := home.workspace / "dense").write_bytes(b'{"id":1,"error":{"data":%b}}\n' % DENSE)
    agents = {"flood": ["cat", "/dev/zero"], "dense": ["cat", str(dense), "-"]}
    config = (f'[agents.{name}]\nprotocol = "acp"\ncommand = {command}\n' for name, command in agents.items())
    (home.hostler_home / "config.toml").write_text("".join(config))
    assert capped("daemon", "start").returncode == 0
    pid = json.loads(capped("daemon", "status", "--json").stdout)["pid"]
    assert resource.prlimit(pid, resource.RLIMIT_DATA) == (CAP, CAP)
    creating = rpc("conversation.create", cwd=str(home.workspace), settings={"agent": "codex", "approve": "auto"})
    made = exchange(str(home.hostler_home / "daemon.sock"), creating, b"}\n")
    yield json.loads(made.splitlines()[1])["result"]["id"]
    assert json.loads(capped("daemon", "status", "--json").stdout)["pid"] == pid
    assert not any("Traceback" in log.read_text() for log in home.hostler_home.glob("daemon.log*"))


@pytest.mark.limit(
    "rpc.lines:MAX_LINE",
    "model.nesting:MAX_DEPTH MAX_VALUES",
    "model.prompts:MAX_PROMPT MAX_SCHEMA MAX_CHECK MOST_RETRIES",
    "model.settings:MAX_INSTRUCTIONS MAX_SETTINGS",
    "model.sandbox:MAX_RULES LEAST_MEMORY MOST_PROCESSES",
    "protocol:History.limit Search.limit OpenTerminal.rows OpenTerminal.columns",
    "host.operations.search:MAX_QUERY",
    "host.idempotency:MAX_KEY_LENGTH",
    "daemon.schedules.admission:MAX_BYTES",
    "daemon.schedules.times:LONGEST LONGEST_EXPRESSION",
    "web.server:LOGIN_BYTES",
    "gateway.server:MAX_BODY",
)
def test_the_daemon_and_its_ports(home, model, daemon):
    cwd, long = str(home.workspace), "a" * 33 * MIB

    def send(**prompt):
        return rpc("turn.send", conversation=daemon, prompt={"text": "Go"} | prompt)

    def create(**settings):
        return rpc("conversation.create", cwd=cwd, settings={"agent": "codex"} | settings)

    def schedule(text="Go", **timing):
        return rpc("schedule.add", cwd=cwd, prompt={"text": text}, timing=timing, settings={"agent": "codex"})

    some = long[: 2 * MIB]
    reference = {"type": "reference", "kind": "issue", "number": 1, "title": long}
    tool = {"name": "deep", "description": "", "schema": nested(500)}
    dense_call = b'{"id":1,"method":"turn.send","params":{"prompt":{"text":"Go","output":{"a":%b}}}}' % DENSE
    on_the_socket = [
        ("an endless line", endless(), b"more than 128 MiB"),
        ("deep JSON", b'{"id":1,"method":"turn.send","params":%b}\n' % DEEP, b"not a JSON-RPC request"),
        ("dense JSON", dense_call + b"\n", TOO_MANY),
        ("the same as text", rpc("conversation.search", query=dense_call.decode()), b"1000 characters"),
        ("a prompt", send(text=long), b"may hold 32 MiB"),
        ("a reference", send(attachments=[reference]), b"may hold 32 MiB"),
        ("a deep schema", send(output=nested(500)), b"100 levels"),
        ("a large schema", send(output={"title": some}), b"256 KiB"),
        ("a check", send(check={"command": some}), b"64 KiB"),
        ("retries", send(check={"command": "true", "retries": HUGE}), b"from 0 to 100"),
        ("instructions", create(instructions=long[: 17 * MIB]), b"16 MiB"),
        ("settings", create(env={"A": some}), b"1 MiB"),
        ("a tool's schema", create(tools=[tool]), b"100 levels"),
        ("sandbox rules", create(sandbox_rules={"writable": [f"/{n}" for n in range(50_000)]}), b"500 entries"),
        ("a sandbox's memory", create(sandbox_rules={"max_memory": 1}), b"32M or more"),
        ("its processes", create(sandbox_rules={"max_processes": HUGE}), b"<= 4000000"),
        ("a model's name", rpc("conversation.configure", conversation=daemon, model=some), b"1 MiB"),
        ("a query", rpc("conversation.search", query=some), b"1000 characters"),
        ("hits", rpc("conversation.search", query="a", limit=HUGE), b"<= 1000"),
        ("a page", rpc("events.page", conversation=daemon, limit=HUGE), b"<= 10000"),
        *(
            (side, rpc("terminal.open", conversation=daemon, **{side: HUGE}), b"<= 1000")
            for side in ("rows", "columns")
        ),
        ("a schedule", schedule(long[: 9 * MIB], every=3600), b"8 MiB"),
        ("an interval", schedule(every=HUGE), b"366 days"),
        ("a cron expression", schedule(cron="1," * MIB + "1 * * * *"), b"no cron expression"),
    ]
    alive = "the daemon", rpc("conversation.show", conversation=daemon), b'"turns":0'
    check(str(home.hostler_home / "daemon.sock"), on_the_socket, alive)

    web = json.loads(capped("web", "--port", 0, "--no-open", "--json").stdout)
    token, path = web["token"], f"/api/conversations/{daemon}/turns"
    opened = upgrade("/api/socket", ""), UPGRADED, frame(token.encode()), UPGRADED
    over_http = [
        *floods(path, token, b"128 MiB"),
        ("deep JSON", post(path, token, b'{"prompt":%b}' % DEEP), b"must be a JSON object"),
        ("dense JSON", post(path, token, b'{"prompt":{"output":{"a":%b}}}' % DENSE), TOO_MANY),
        ("a bomb", post(path, token, gzip.compress(bytes(MIB)) * ENDLESS, "Content-Encoding: gzip"), b"128 MiB"),
        ("a key", post(path, token, {"prompt": "Go"}, f"Idempotency-Key: {long[:8000]}"), b"255 printable"),
        ("a login", post("/api/login", "", some.encode()), b" 413 "),
        ("a huge frame", [*opened, frame(b"", HUGE)], TOO_BIG_A_FRAME),
        ("a deep frame", [*opened, frame(b'{"id":1,"params":%b}' % DEEP)], b'"misuse"'),
        ("a dense frame", [*opened, frame(dense_call)], TOO_MANY),
    ]
    check(address_of(web["url"]), over_http, ("the API", head("GET /api/conversations", token), daemon.encode()))

    gateway = json.loads(capped("gateway", "--port", 0, "--json").stdout)
    token, path = gateway["token"], "/v1/messages"
    asking = {"model": "codex", "max_tokens": 1, "messages": [{"role": "user", "content": "Go"}]}
    deep_tool = {"name": "deep", "input_schema": nested(500)}
    piece = {"name": "a", "arguments": json.dumps({"a": [{}] * 400_000}, separators=",:")}
    calls = [{"id": str(number), "type": "function", "function": piece} for number in range(20)]
    called = {"model": "codex", "messages": [{"role": "assistant", "tool_calls": calls}]}
    at_the_gateway = [
        *floods(path, token, b"32 MiB"),
        *(
            ("deep JSON", post(each, token, b'{"metadata":%b}' % DEEP), b"100 levels")
            for each in (path, "/v1/chat/completions", "/v1/responses")
        ),
        ("dense JSON", post(path, token, b'{"tools":[{"name":"a","input_schema":{"a":%b}}]}' % DENSE), TOO_MANY),
        ("dense arguments", post("/v1/chat/completions", token, called), TOO_MANY),
        ("a system prompt", post(path, token, asking | {"system": long[: 17 * MIB]}), b"16 MiB"),
        ("a tool's schema", post(path, token, asking | {"tools": [deep_tool]}), b"100 levels"),
        ("a bomb", post(path, token, gzip.compress(bytes(64 * MIB), 1), "Content-Encoding: gzip"), b"32 MiB"),
    ]
    counting = "the gateway", post(f"{path}/count_tokens", token, asking), b"input_tokens"
    check(address_of(gateway["url"]), at_the_gateway, counting)

    for agent, expected in ("flood", "128 MiB"), ("dense", TOO_MANY.decode()):
        flooded = capped("run", "Go", "-a", agent, "-C", cwd)
        assert flooded.returncode == 1
        assert expected in flooded.stdout + flooded.stderr
    model.script("Still here.")
    assert "Still here." in capped("send", daemon, "Go", "--check", f"head -c {CAP + MIB} /dev/zero").stdout


@pytest.mark.limit("relay.server:BODY_BYTES", "relay.limits:Limits.frame_bytes Limits.total_bytes")
def test_the_relay(home, capfd):
    def uplink(number):
        credential = {"credential": f"{number:032}"}
        exchange(address, post("/v1/enrolments", "", credential), b"}")
        token = json.loads(exchange(address, post("/v1/tokens", "", credential), b"}").partition(b"\r\n\r\n")[2])
        return upgrade(f"/v1/uplink?registration={'0' * 32}", token["token"])

    with serving("relay", "--listen", "127.0.0.1:0") as url, ExitStack() as held:
        address = address_of(url)
        opened = uplink(0), UPGRADED
        table = [
            *floods("/v1/enrolments", "", b"at most 4096 bytes"),
            ("deep JSON", post("/v1/enrolments", "", b'{"a":' + DEEP[:4000]), b" 400 "),
            ("a huge frame", [*opened, frame(b"", HUGE, first=0x82)], TOO_BIG_A_FRAME),
        ]
        check(address, table, ("the relay", post("/v1/enrolments", "", {"credential": "c" * 32}), b'"host"'))

        hosts = select.poll()
        for number in range(ENDLESS + 64):  # each leaves a frame unfinished
            host = held.enter_context(socket.create_connection(address, PATIENCE))
            host.sendall(uplink(number))
            assert b" 101 " in host.recv(4096)
            with suppress(ConnectionError):
                host.sendall(frame(bytes(MIB - 1), MIB, first=0x82))
            hosts.register(host, select.POLLRDHUP)
        assert 256 <= len(hosts.poll(0)) < ENDLESS
    assert capfd.readouterr().err == ""


@pytest.mark.limit(
    "execution.wire.methods:MAX_REQUEST_BYTES MAX_BLOCK_BYTES",
    "execution.files.local:MAX_READ MAX_WALK.max_depth MAX_WALK.max_directories MAX_WALK.max_entries",
    "execution.server.limits:HANDLE_ID_BYTES BATCH_PATHS WATCHED_PATHS BODY_BYTES STDIN_BYTES UNSENT_BYTES",
    "execution.server.job:UNAWAITED_BYTES",
    "execution.codex_policy:MAX_BYTES MAX_PATH",
    "execution.globs:MAX_PATTERN MAX_ALTERNATIVES",
    "execution.http:MAX_HEADER",
)
def test_the_execution_server(home, origin):
    hello = rpc("initialize", clientName="test") + b'{"method":"initialized"}\n'
    uri = home.workspace.as_uri()
    with open(home.workspace / "sparse", "wb") as sparse:
        sparse.truncate(16 * CAP)
    walk = {"maxDepth": 1, "maxDirectories": 1, "maxEntries": 1, "followDirectorySymlinks": False}
    (home.workspace / "block").write_bytes(bytes(MIB))

    def call(method, /, **params):
        return hello + rpc(method, **params)

    def hiding(**path):
        policy = workspace_write(home.workspace)
        policy["permissions"]["file_system"]["entries"].append({"path": path, "access": "deny"})
        return call("fs/getMetadata", path=uri, sandbox=policy)

    def fetch(path):
        return call("http/request", method="GET", url=f"{origin}/{path}", requestId="r")

    def writes():
        yield call("process/start", **starting("p", "exec sleep 600", pipeStdin=True))
        chunk = encoded(bytes(MIB)).encode()
        for number in range(ENDLESS):
            yield rpc("process/write", processId="p", writeId=str(number), chunk="%b") % chunk

    opening = call("fs/open", handleId="h", path=f"{uri}/sparse")
    table = [
        ("an endless line", chain(endless(hello), [b"\n"]), b"128 MiB"),
        ("deep JSON", hello + b'{"id":1,"method":"fs/readFile","params":%b}\n' % DEEP, b"-32600"),
        ("dense JSON", hello + b'{"id":7,"error":{"data":%b}}\n' % DENSE, b'"id":7,"error"'),
        ("a huge file", call("fs/readFile", path=f"{uri}/sparse"), b"512 MiB"),
        ("a block", opening + rpc("fs/readBlock", handleId="h", offset=0, len=8 * CAP), b"1048576 bytes"),
        ("a handle", call("fs/open", handleId="h" * MIB, path=uri), b"32 bytes"),
        *(
            (each, call("fs/walk", path=uri, options=walk | {each: 2**20}), b"at most 64 levels")
            for each in ("maxDepth", "maxDirectories", "maxEntries")
        ),
        ("a batch", call("fs/getMetadataBatch", paths=[uri] * 50_000), b"1024 paths"),
        ("a watch", call("fs/watchMissing", watchId=1, missing=[f"{uri}/no"] * 65, present=uri), b'"watching":false'),
        ("a policy", hiding(type="path", path=f"{uri}/{'a' * MIB}"), b"1 MiB"),
        ("a path in it", hiding(type="path", path=uri + "/a" * 4096), b"No file can have the path"),
        ("a pattern", hiding(type="glob_pattern", pattern="*a" * 4096), b"too long"),
        ("alternatives", hiding(type="glob_pattern", pattern="{a,b}" * 40), b"64 alternatives"),
        ("an endless response", fetch("body"), b"256 MiB"),
        ("an endless header", fetch("header"), b"65536 bytes"),
        ("unread input", writes(), b"64 MiB of input"),
    ]
    with serving("exec-server", "--listen", f"unix://{home.tmp}/s"):
        alive = "the server", hello + rpc("fs/getMetadata", path=uri), b'"isDirectory":true'
        check(str(home.tmp / "s"), table, alive)
        with socket.socket(socket.AF_UNIX) as stalled:
            stalled.connect(str(home.tmp / "s"))
            stalled.settimeout(PATIENCE)
            stalled.sendall(hello + rpc("fs/readFile", path=f"{uri}/block") * ENDLESS)
            wait_until_idle(*processes(sys.executable, HOSTLER, "exec-server"))
            with stalled.makefile("rb", MIB) as answers:
                sizes = (len(line) for line in answers if b'"id"' in line[:8])
                assert min(islice(sizes, 1, 1 + ENDLESS)) > MIB
    with serving("exec-server") as url:
        opened = upgrade("/", (home.hostler_home / "exec-server.token").read_text().strip()), UPGRADED
        table = [*floods("/", "", b"")[:3], ("a huge frame", [*opened, frame(b"", HUGE)], TOO_BIG_A_FRAME)]
        check(address_of(url), table, ("the server", [*opened, frame(hello.splitlines()[0])], b"sessionId"))


@pytest.mark.limit(
    "cli.prompt:MAX_CHARACTERS",
    "config:MAX_CHARACTERS MAX_KEY_PARTS",
    "cli.commands.numbers:LARGEST",
    "cli.commands.relay:SECRET_CHARACTERS",
    "fleet.taskfile:LONGEST_ID",
    "execution.remote.tokens:MAX_BYTES",
)
def test_the_command_line(home, monkeypatch):
    monkeypatch.chdir(home.workspace)
    (home.workspace / "deep").write_bytes(b'{"a":%b}' % DEEP)
    (home.workspace / "dense").write_bytes(b'{"a":%b0]}' % DENSE[: 1 + 15 * MIB])
    (home.workspace / "id").write_text(json.dumps({"id": "a" * MIB, "prompt": "Go"}))
    (home.workspace / "line").write_text('{"id": "a", "prompt": "Go"}\n')
    os.truncate("line", 16 * CAP)
    with open("large", "wb") as large:
        large.truncate(30 * MIB)
    run = "run", "Go", "-a", "codex"
    with open("/dev/zero") as zeros:
        refused = partial(capped, stdin=zeros)
        for words, expected in [
            (("run", "-", "-a", "codex"), "over 16,000,000 characters"),
            ((*run, "--attach", "/dev/zero"), "over 32 MiB"),
            ((*run, *["--attach", "large"] * 100), "over 32 MiB in all"),
            ((*run, "--instructions-file", "/dev/zero"), "not UTF-8 text"),
            ((*run, "--output-schema", "deep"), "nested too deeply"),
            ((*run, "--output-schema", "dense"), TOO_MANY.decode()),
            (("ls", "--limit", HUGE), "whole number"),
            (("relay", "--secret-file", "/dev/zero"), "1 to 512"),
            (("batch", "dense", "-a", "codex"), TOO_MANY.decode()),
            (("batch", "id", "-a", "codex"), "up to 200"),
            (("batch", "line", "-a", "codex"), "over 32 MiB"),
            (("batch", "/dev/zero", "-a", "codex"), "/dev/zero"),
            (("batch", "deep", "-a", "codex"), "nested too deeply"),
            (("exec", "--on", "ws://127.0.0.1:1", "--token-file", "/dev/zero", "--", "true"), "one token"),
            (("pair", "-", "--name", "desk"), "link"),
        ]:
            done = refused(*words)
            assert done.returncode in (1, 2), (words, done.stderr[:500])
            assert expected in done.stderr, (words, done.stderr[:500])
            assert "Traceback" not in done.stderr, words
    config = home.hostler_home / "config.toml"
    for write, expected in [
        (lambda: config.write_bytes(b"a = " + DEEP), "nested too deeply"),
        (lambda: config.write_text("a." * 100_000 + "a = 1"), "more than 100 parts"),
        (lambda: os.truncate(config, 16 * CAP), "more than 1,048,576 characters"),
    ]:
        write()
        assert expected in capped("agents").stderr


@pytest.mark.limit("rpc.lines:MAX_LINE")
def test_the_servers_on_stdio(home, daemon):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    deep = [b'{"id":1,"method":"a","params":%b}\n' % DEEP], b"-32700"
    dense = [b'{"id":1,"error":{"data":%b}}\n' % DENSE], TOO_MANY
    for face, table in {
        "acp": [
            deep,
            dense,
            (chain(endless(), [b"\n"]), b"128 MiB"),
            ([rpc("initialize", protocolVersion=1)], b'"result"'),
        ],
        "mcp": [deep, ([rpc("ping")], b'"result"'), (endless(), b"128 MiB")],
    }.items():
        with subprocess.Popen([HOSTLER, face], cwd=home.workspace, preexec_fn=cap, **pipes) as server:
            try:
                for pieces, expected in table:
                    with suppress(BrokenPipeError):
                        server.stdin.writelines(pieces)
                    assert expected in server.stdout.readline(), face
            finally:
                server.kill()
