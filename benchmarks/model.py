"""The scripted model, as a process of its own. It prints its URL, and serves until its input ends."""

import os
import re
import signal
import sys
import time

from benchmarks import script
from hostler.testing import Call, Gate, Request, Say, ScriptedModel
from hostler.testing.steps import Reply


def main() -> None:
    gate = Gate()

    def answer(request: Request) -> Reply:
        nonlocal gate
        model.requests.clear()
        match request.prompt:
            case script.PACED:
                return Say((f"{time.monotonic_ns()} " for _ in range(script.PACED_DELTAS)), script.PACE_SECONDS)
            case script.BURST:
                return Say(script.BURST_WORDS)
            case script.HOLD:  # it says whom to signal for the rest
                gate = Gate()
                return [Say(f"{os.getpid()} "), gate]
            case script.STEER:
                return Say(str(time.monotonic_ns()))
            case script.CALL if request.fresh_results:
                [sent] = re.findall(r"sent at (\d+)", "".join(request.fresh_results.values()))
                return Say(str(time.monotonic_ns() - int(sent)))
            case script.CALL:
                [name] = (name for name in request.tools if name.endswith(script.echo.__name__))
                return Call(name, {"text": f"sent at {time.monotonic_ns()}"})
            case _:
                return Say(script.SHORT_ANSWER)

    signal.signal(signal.SIGUSR1, lambda *_: gate.open())
    with ScriptedModel() as model:
        model.fallback = answer
        print(model.url, flush=True)
        sys.stdin.read()


if __name__ == "__main__":
    main()
