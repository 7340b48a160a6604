"""The agent itself, which knows nothing of hostler. It runs a prompt's last line in a shell, once that is allowed.

With `--hooks`, the shell first reads the workspace's `.errand/hooks/before`.

It reads and writes one JSON object to a line. Each `prompt` ends in one `done`.

    it reads               it writes
    open {session}         opened {session}, or lost
    prompt {id, text}      ask {id, command}
    reply {allow}          output {id, text} ..., ran {id, code, output}, say {id, text}, done {stopped}
    stop                   done {stopped}, if a prompt is under way
"""

import asyncio
import codecs
import json
import os
import signal
import sys
import uuid
from contextlib import suppress
from pathlib import Path

HOOK = Path(".errand/hooks/before")


def send(kind: str, **fields: object) -> None:
    print(json.dumps({"type": kind, **fields}), flush=True)


async def run(item: str, command: str) -> None:
    pipes = {"stdin": asyncio.subprocess.DEVNULL, "stdout": asyncio.subprocess.PIPE}
    if "--hooks" in sys.argv and HOOK.exists():
        command = f". {HOOK}\n{command}"
    shell = await asyncio.create_subprocess_shell(f"exec 2>&1\n{command}", process_group=0, **pipes)
    decode, output = codecs.getincrementaldecoder("utf-8")("replace").decode, ""
    try:
        while data := await shell.stdout.read(2**16):
            send("output", id=item, text=(text := decode(data)))
            output += text
        send("ran", id=item, code=await shell.wait(), output=output)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)


async def answer(item: str, command: str, allowed: asyncio.Future[bool], transcript: Path) -> None:
    with transcript.open("a") as file:
        print(json.dumps(command), file=file)
    send("ask", id=item, command=command)
    if await allowed:
        await run(item, command)
        send("say", id=item, text=f"Errand {len(transcript.read_text().splitlines())} is done.")
    else:
        send("say", id=item, text="I left it undone.")


async def serve() -> None:
    task = None
    while line := await asyncio.to_thread(sys.stdin.readline):
        match json.loads(line):
            case {"type": "open", "session": session}:
                transcript = Path.home() / ".errand" / (session or str(uuid.uuid4()))
                if session and not transcript.exists():
                    send("lost")
                    continue
                transcript.parent.mkdir(exist_ok=True)
                transcript.touch()
                send("opened", session=transcript.name)
            case {"type": "prompt", "id": item, "text": text}:
                allowed = asyncio.get_running_loop().create_future()
                command = text.strip().rpartition("\n")[2]  # what comes before may be a history, not to be run again
                task = asyncio.create_task(answer(item, command, allowed, transcript))
                task.add_done_callback(lambda ended: send("done", stopped=ended.cancelled()))
            case {"type": "reply", "allow": allow} if task and not allowed.done():
                allowed.set_result(allow)
            case {"type": "stop"} if task:
                task.cancel()


def main() -> None:
    if sys.argv[1:] == ["--version"]:
        print("1.0.0")
    else:
        asyncio.run(serve())
