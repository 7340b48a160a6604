"""The agent alone: hostler's command and handshake, and a client with no event loop between it and the pipe."""

import os
import subprocess
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from msgspec.json import decode, encode

from benchmarks.contenders import Ask, Contender, Hear
from benchmarks.peers import program
from hostler.agents.codex.driver import PERMISSIONS, THREAD_CONFIG
from hostler.agents.codex.translator import MUTED

CLAUDE_FLAGS = (
    *("--print", "--input-format=stream-json", "--output-format=stream-json", "--verbose"),
    *("--include-partial-messages", "--thinking-display=summarized", "--permission-prompt-tool=stdio"),
    *("--setting-sources=user", "--add-dir=."),
)
CLAUDE_ENV = {"CLAUDE_CODE_ADDITIONAL_DIRECTORIES_CLAUDE_MD": "1"}


class Wire:
    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdin and process.stdout
        self._input, self._output = process.stdin, process.stdout

    def send(self, **frame: object) -> None:
        self._input.write(encode(frame) + b"\n")
        self._input.flush()

    def receive(self) -> Any:
        return decode(self._output.readline())


def claude(wire: Wire) -> Ask:
    async def ask(prompt: str, hear: Hear) -> None:
        wire.send(type="user", client_composed=True, message={"role": "user", "content": prompt})
        while (frame := wire.receive())["type"] != "result":
            if frame["type"] == "stream_event" and frame["event"]["type"] == "content_block_delta":
                hear(frame["event"]["delta"]["text"])

    wire.send(type="control_request", request_id="1", request={"subtype": "initialize"})
    while (wire.receive())["type"] != "control_response":
        pass
    return ask


def codex(wire: Wire) -> Ask:
    def call(method: str, **params: object) -> Any:
        wire.send(id=method, method=method, params=params)
        while (frame := wire.receive()).get("id") != method:
            pass
        return frame["result"]

    async def ask(prompt: str, hear: Hear) -> None:
        wire.send(id=0, method="turn/start", params={"threadId": thread, "input": [{"type": "text", "text": prompt}]})
        while (method := (frame := wire.receive()).get("method")) != "turn/completed":
            if method == "item/agentMessage/delta":
                hear(frame["params"]["delta"])

    capabilities = {"experimentalApi": True, "optOutNotificationMethods": MUTED}
    call("initialize", clientInfo={"name": "bare", "version": "0"}, capabilities=capabilities)
    wire.send(method="initialized")
    thread = (call("thread/start", **PERMISSIONS, config=THREAD_CONFIG))["thread"]["id"]
    return ask


class Bare(Contender):
    @asynccontextmanager
    async def conversation(self, cwd: str) -> AsyncIterator[Ask]:
        arguments, greet = (CLAUDE_FLAGS, claude) if self.agent == "claude" else (("app-server",), codex)
        argv, env, pipe = [program(self.agent), *arguments], os.environ | CLAUDE_ENV, subprocess.PIPE
        with subprocess.Popen(argv, cwd=cwd, env=env, stdin=pipe, stdout=pipe) as process:
            yield greet(Wire(process))
            process.communicate()


CONTENDER = Bare
