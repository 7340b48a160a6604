"""A short soak, with each kind of fault. `make soak` runs the long one."""

import os
import re
import subprocess
import sys
from pathlib import Path

from msgspec.structs import replace

from hostler.events import Failure, RequestClosed, TurnEnded, UserMessage
from soak import oracle
from soak.faults import WEIGHTS
from soak.ledger import Answered, Created, Refused, Removing, Saw, Sent


def test_nothing_is_lost_or_left_under_each_kind_of_fault(tmp_path_factory):
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1]), "TMPDIR": str(tmp_path_factory.mktemp("s"))}
    argv = [sys.executable, "-m", "soak", f"--faults={len(WEIGHTS)}", "--seed=1", "--agents", "claude", "codex"]

    done = subprocess.run(argv, env=env, capture_output=True, text=True)

    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    counts = dict(re.findall(r"(?m)^(.+?) +(\d+)$", done.stdout))
    assert [counts[kind.replace("_", " ")] for kind in WEIGHTS] == ["1"] * len(WEIGHTS)
    assert int(counts["events seen"]) > 0


def test_the_oracle_misses_nothing_that_a_client_was_told():
    log = [UserMessage("m", "Hi", seq=1, conversation="c", turn=1), RequestClosed("r", "allowed", seq=2, turn=1)]
    told = [Created("c"), Sent("c", 1, "Hi"), Answered("c", "r", "allowed"), Saw(log[0])]
    untrue = [Created("d"), Sent("c", 2, "Hi"), Answered("c", "r", "denied")]
    untrue += [Saw(replace(log[0], text="Ho")), Saw(replace(log[0], seq=3))]

    assert list(oracle.lost([*told, Created("gone"), Removing("gone")], {"c": log})) == []
    assert len(list(oracle.lost(untrue, {"c": log}))) == len(untrue)


def test_the_oracle_excuses_an_error_only_if_it_names_a_fault(tmp_path):
    def findings(code, message):
        logs = {"c": [TurnEnded(status="failed", error=Failure(code, message))]}
        return len(list(oracle.unexplained([Refused(code, message)], logs, tmp_path)))

    assert findings("spawn_failed", "Cannot record a new process: No space left on device.") == 0
    assert findings("spawn_failed", "Cannot start claude: there is no such program.") == 2
    assert findings("sandbox_unavailable", "bwrap could not start the sandbox (exit code 137).") == 2
