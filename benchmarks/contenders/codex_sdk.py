"""openai-codex, by its blocking API, which is the faster of its two."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from openai_codex import Codex, CodexConfig

from benchmarks.contenders import Ask, Contender, Hear
from benchmarks.peers import program


class CodexSdk(Contender):
    one_shot = """
import sys
from openai_codex import Codex, CodexConfig

with Codex(CodexConfig(codex_bin=sys.argv[1])) as codex:
    print(codex.thread_start(ephemeral=True).run(sys.argv[2]).final_response)
"""

    @asynccontextmanager
    async def conversation(self, cwd: str) -> AsyncIterator[Ask]:
        async def ask(prompt: str, hear: Hear) -> None:
            for event in thread.turn(prompt).stream():
                if event.method == "item/agentMessage/delta":
                    hear(event.payload.delta)

        with Codex(CodexConfig(codex_bin=program("codex"), cwd=cwd)) as codex:
            thread = codex.thread_start()
            yield ask


CONTENDER = CodexSdk
