"""claude-agent-sdk. It is given Claude Code's own system prompt, which the others use and it would leave out."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient, StreamEvent

from benchmarks.contenders import Ask, Contender, Hear
from benchmarks.peers import program


class ClaudeSdk(Contender):
    one_shot = """
import asyncio, sys
from claude_agent_sdk import ClaudeAgentOptions, ResultMessage, query

async def main():
    options = ClaudeAgentOptions(
        cli_path=sys.argv[1],
        system_prompt={"type": "preset", "preset": "claude_code"},
        setting_sources=["user"],
        extra_args={"no-session-persistence": None},
    )
    async for message in query(prompt=sys.argv[2], options=options):
        if isinstance(message, ResultMessage):
            print(message.result)

asyncio.run(main())
"""

    @asynccontextmanager
    async def conversation(self, cwd: str) -> AsyncIterator[Ask]:
        async def ask(prompt: str, hear: Hear) -> None:
            await client.query(prompt)
            async for message in client.receive_response():
                if isinstance(message, StreamEvent) and message.event["type"] == "content_block_delta":
                    hear(message.event["delta"]["text"])

        options = ClaudeAgentOptions(
            cli_path=program("claude"),
            cwd=cwd,
            system_prompt={"type": "preset", "preset": "claude_code"},
            setting_sources=["user"],
            include_partial_messages=True,
        )
        async with ClaudeSDKClient(options) as client:
            yield ask


CONTENDER = ClaudeSdk
