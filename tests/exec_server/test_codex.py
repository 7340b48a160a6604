"""Beside Codex's own server, and with the real Codex as the client."""

import asyncio
import json
import shutil
import tomllib
from contextlib import asynccontextmanager

from exec_server.support import (
    HOSTLER,
    TOKEN,
    Refused,
    encoded,
    listening,
    on_lines,
    program,
    starting,
    workspace_write,
)
from hostler.testing import Edit, Shell, Write
from proxy import Proxy
from support import PATIENCE, until

UNSTABLE = {"createdAtMs", "modifiedAtMs", "message", "source"}


def comparable(value):
    if isinstance(value, list):
        return sorted(map(comparable, value), key=lambda item: json.dumps(item, sort_keys=True))
    if not isinstance(value, dict):
        return value
    if "toml" in value:
        value = value | {"toml": tomllib.loads(value["toml"])}
    return {key: type(item).__name__ if key in UNSTABLE else comparable(item) for key, item in value.items()}


def calls(home):
    root = (home.workspace / "d").as_uri()
    file, absent, sandbox = f"{root}/f", f"{root}/absent", workspace_write(home.workspace)
    walk = {"maxDepth": 2, "maxDirectories": 9, "maxEntries": 9, "followDirectorySymlinks": False}
    config = {"cwd": root, "requirementsPaths": [["mcp_servers"]]}
    yield from [
        ("initialize", {"clientName": "again"}),
        ("environment/status", {}),
        ("no/method", {}),
        ("environmentConfig/read", config | {"configPaths": [["mcp_servers"], ["features", "plugins"]]}),
        ("environmentConfig/read", config | {"configPaths": [[]]}),
        ("fs/writeFile", {"path": file, "dataBase64": ""}),
        ("fs/createDirectory", {"path": f"{root}/a/b"}),
        ("fs/createDirectory", {"path": root, "recursive": False}),
        ("fs/writeFile", {"path": file, "dataBase64": encoded(b"text"), "sandbox": sandbox}),
        ("fs/writeFile", {"path": file, "dataBase64": "!"}),
        ("fs/writeFile", {"path": root, "dataBase64": ""}),
        ("fs/writeFile", {"path": (home.home / "f").as_uri(), "dataBase64": "", "sandbox": sandbox}),
        ("fs/copy", {"sourcePath": file, "destinationPath": f"{root}/a/copy", "recursive": False}),
        ("fs/copy", {"sourcePath": root, "destinationPath": f"{root}2", "recursive": False}),
        ("fs/getMetadataBatch", {"paths": [file, absent]}),
        ("fs/getMetadataBatch", {"paths": [file] * 1025}),
        ("fs/walk", {"path": root, "options": walk}),
        ("fs/walk", {"path": root, "options": walk | {"maxDepth": 65}}),
        ("fs/watchMissing", {"watchId": 1, "missing": [file], "present": root}),
        ("fs/open", {"handleId": "r", "path": file}),
        ("fs/open", {"handleId": "r", "path": file}),
        ("fs/open", {"handleId": "x" * 33, "path": file}),
        ("fs/open", {"handleId": "w", "path": f"{root}/a/copy", "mode": "replace"}),
        ("fs/writeBlock", {"handleId": "w", "offset": 2, "chunk": encoded(b"x")}),
        ("fs/writeBlock", {"handleId": "w", "offset": 0, "chunk": ""}),
        ("fs/readFile", {"path": f"{root}/a/copy"}),
        *(("fs/readBlock", {"handleId": "r", "offset": 1, "len": size}) for size in (0, 3, 4, 2**20 + 1)),
        *[("fs/close", {"handleId": "r"})] * 2,
        ("fs/readBlock", {"handleId": "r", "offset": 0, "len": 1}),
    ]
    for method in ("fs/readFile", "fs/getMetadata", "fs/canonicalize", "fs/readDirectory"):
        for path in (file, root, absent, f"{root}/a/../f", "/plain", "file://elsewhere/f", f"{file}?", None):
            yield method, {"path": path}
    yield from [
        ("fs/remove", {"path": root, "recursive": False}),
        ("fs/remove", {"path": absent, "force": False}),
        ("fs/remove", {"path": absent}),
        ("fs/remove", {"path": root}),
        ("process/start", starting("p", "exec sleep 910")),
        ("process/start", starting("p", "true")),
        ("process/start", starting("q", "", argv=[])),
        ("process/start", starting("q", "", argv=["absent"])),
        ("process/start", starting("q", "", argv=[str(home.workspace / "README.md")])),
        ("process/start", starting("q", "true", cwd=absent)),
        ("process/start", starting("confined", "true", sandbox=sandbox)),
        ("process/write", {"processId": "p", "chunk": "", "writeId": ""}),
        ("process/signal", {"processId": "p", "signal": "kill"}),
        ("http/request", {"method": "GET", "url": "ftp://127.0.0.1", "requestId": "r"}),
    ]
    for id in ("p", "unknown"):
        yield "process/read", {"processId": id}
        yield "process/write", {"processId": id, "chunk": "YQ==", "writeId": "w"}
        yield "process/terminate", {"processId": id}
    yield "process/start", starting("interrupted", "exec sleep 910")
    for id in ("interrupted", "unknown"):
        yield "process/signal", {"processId": id, "signal": "interrupt"}


async def transcript(home, executable):
    async with program(home, "--listen", "stdio", executable=executable) as server:
        client = await on_lines(server.stdout, server.stdin).greet()
        lines = [
            set(client.info) - {"hostlerProgram"},
            {key: client.info[key] for key in ("shell", "cwd", "userHomeDir", "tempDir")},
        ]
        for method, params in calls(home):
            try:
                outcome = comparable(await client.call(method, **params))
            except Refused as refusal:
                outcome = refusal.code, refusal.data
            lines.append((method, str(params)[:300], outcome))
        for id, tty in ("pipes", False), ("pty", True):
            await client.start(id, "stty -echo 2>/dev/null; printf a; read _; exit 3", tty=tty, pipeStdin=True)
            await client.until(lambda id=id: client.output(id))
            await client.call("process/write", processId=id, chunk=encoded(b"\n"), writeId="w")
            await client.until(lambda id=id: len(client.events(id)) == 3)
            lines += comparable(client.events(id)), await client.call("process/read", processId=id)
        server.stdin.close()
        await server.wait()
    return lines


async def test_both_servers_give_the_same_results_and_error_codes(home):
    (home.workspace / ".codex").mkdir()
    (home.workspace / ".codex/config.toml").write_text('[mcp_servers.project]\nurl = "http://127.0.0.1:1"\n')
    with (home.home / ".codex/config.toml").open("a") as config:
        config.write(f'[mcp_servers.user]\ncommand = "x"\n[projects."{home.workspace}"]\ntrust_level = "trusted"\n')
    ours, theirs = await transcript(home, HOSTLER), await transcript(home, shutil.which("codex"))
    assert [pair for pair in zip(ours, theirs, strict=True) if pair[0] != pair[1]] == []


@asynccontextmanager
async def codex_turn(home, **environment):
    """The turn has ended well when the block has."""
    fields = "".join(f"{key} = {json.dumps(value)}\n" for key, value in environment.items())
    table = f'default = "there"\ninclude_local = false\n[[environments]]\nid = "there"\n{fields}'
    (home.home / ".codex/environments.toml").write_text(table)
    null, pipe = asyncio.subprocess.DEVNULL, asyncio.subprocess.PIPE
    words = (
        "codex",
        "exec",
        "--sandbox",
        "workspace-write",
        "-c",
        "sandbox_workspace_write.exclude_slash_tmp=true",
        "Go",
    )
    codex = await asyncio.create_subprocess_exec(*words, cwd=home.workspace, stdin=null, stdout=pipe, stderr=pipe)
    try:
        yield
        output, complaints = await asyncio.wait_for(codex.communicate(), PATIENCE)
    finally:
        if codex.returncode is None:
            codex.terminate()
            await codex.communicate()
    assert (codex.returncode, output) == (0, b"Done.\n"), complaints.decode()


def script_a_command_and_a_patch(model, home):
    (home.workspace / "AGENTS.md").write_text("Mind the gap.\n")
    command = f'echo "tree=${{HOSTLER_TREE:+ours}}" | tee made; touch {home.home}/outside .git/planted'
    model.script(Shell(command), Write(str(home.workspace / "new/patched"), "text\n"), "Done.")


def check_the_command_and_the_patch(model, home):
    assert "Mind the gap." in model.requests[0].text
    assert "tree=ours" in model.requests[1].tool_results[0]
    assert model.requests[1].tool_results[0].count("Read-only file system") == 2
    assert (home.workspace / "made").read_text() == "tree=ours\n"
    assert (home.workspace / "new/patched").read_text() == "text\n"


async def test_codex_runs_a_command_and_a_patch_over_stdio(model, home):
    script_a_command_and_a_patch(model, home)
    async with codex_turn(home, program=HOSTLER, args=["exec-server", "--listen", "stdio"]):
        pass
    check_the_command_and_the_patch(model, home)


async def test_codex_runs_a_command_and_a_patch_over_websocket(model, home):
    script_a_command_and_a_patch(model, home)
    async with listening(home) as server, codex_turn(home, url=server.url, auth_bearer_token=TOKEN):
        pass
    check_the_command_and_the_patch(model, home)


async def test_codex_patches_a_file_that_is_too_large_for_one_frame(model, home):
    file = home.workspace / "large"
    file.write_text("old\n" + ("x" * 99_999 + "\n") * 140)
    model.script(Edit(file, "old", "new"), "Done.")
    async with listening(home) as server, codex_turn(home, url=server.url, auth_bearer_token=TOKEN):
        pass
    assert file.read_text()[:5] == "new\nx", model.requests[-1].tool_results[0][:500]


async def test_codex_gets_the_output_that_was_lost_in_a_cut_connection(model, home):
    wait = "until [ -e go ]; do sleep .01; done"
    model.script(Shell(f"echo before; {wait}; seq 500; echo after"), "Done.")
    async with (
        listening(home) as server,
        Proxy(server.url) as proxy,
        codex_turn(home, url=proxy.url, auth_bearer_token=TOKEN),
    ):
        await until(lambda: proxy.carried.count(b'"process/output"'))
        proxy.swallow()
        (home.workspace / "go").touch()
        await until(lambda: proxy.dropped > 2000)
        proxy.cut()
    numbers = "".join(f"{number}\n" for number in range(1, 501))
    assert f"before\n{numbers}after\n" in model.requests[-1].tool_results[0]
    assert proxy.connections > 1
