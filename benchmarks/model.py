"""The scripted model, as a process of its own. It prints its URL, and serves until its input ends."""

import sys
import time

from benchmarks import script
from hostler.testing import Request, Say, ScriptedModel


def main() -> None:
    def answer(request: Request) -> Say:
        model.requests.clear()
        match request.prompt:
            case script.PACED:
                return Say((f"{time.monotonic_ns()} " for _ in range(script.PACED_DELTAS)), script.PACE_SECONDS)
            case script.BURST:
                return Say(script.BURST_WORDS)
            case _:
                return Say(script.SHORT_ANSWER)

    with ScriptedModel() as model:
        model.fallback = answer
        print(model.url, flush=True)
        sys.stdin.read()


if __name__ == "__main__":
    main()
