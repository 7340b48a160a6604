"""`make soak`: real agents, a real daemon and several clients, under random faults."""

import argparse
import asyncio
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path
from random import Random, randrange

import hostler
from hostler.testing import IsolatedHome, ScriptedModel, loopback_only
from hostler.testing.leaks import adopting_orphans
from soak.faults import Storm
from soak.jobs import Replies
from soak.run import Soak, end_descendants

TESTS = Path(__file__).absolute().parents[1]
CENSUS = TESTS / "soak/census"
PACKAGES = (TESTS.parent / ".cache/agents/node_modules").resolve()
AGENTS = ["claude"] * 7 + ["codex"] * 7 + ["opencode"]
SECONDS_FOR_A_FAULT, SECONDS_BESIDES = 4, 300  # on a busy machine
IDLE_SECONDS = 2  # so that agents are released amid the faults, and no spare outlasts a rest
SHOWN = 10


def main():
    parser = argparse.ArgumentParser(prog="soak", description=__doc__)
    parser.add_argument("--faults", type=int, default=500)
    parser.add_argument("--seed", type=int, default=randrange(10**6))
    parser.add_argument("--pace", type=float, default=0.25, help="the mean pause between faults, in seconds")
    parser.add_argument("--agents", nargs="+", default=AGENTS)
    parser.add_argument("--keep", action="store_true", help="keep the evidence even if all is well")
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.inside:
        return inside(options.inside, options)
    root = Path(tempfile.mkdtemp(prefix="soak-"))
    print(f"{options.faults} faults with SEED={options.seed}", flush=True)
    disk = ["--size", str((64 + options.faults) * 2**20), "--perms", "0700", "--tmpfs", root / "disk"]
    again = [sys.executable, "-m", "soak", *sys.argv[1:], f"--seed={options.seed}", f"--inside={root}"]
    signal.signal(signal.SIGINT, lambda *_: None)  # the run gets it too, and cleans up
    if code := subprocess.run(["bwrap", "--dev-bind", "/", "/", *disk, *again]).returncode:
        print(f"Failed with SEED={options.seed}.")
    if code or options.keep:
        print(f"The store, the daemon's log and the clients' ledgers are in {root}.")
    else:
        shutil.rmtree(root)
    return code


def inside(root, options):
    """In a mount namespace, where hostler's home is a small file system."""
    loopback_only()
    began, random, ledgers = time.monotonic(), Random(options.seed), root / "ledgers"
    ledgers.mkdir()
    with adopting_orphans(), ScriptedModel() as model:
        model.fallback = replies = Replies(model)
        home = IsolatedHome(root, model.url, [PACKAGES / ".bin"])
        evidence, home.hostler_home = home.hostler_home, root / "disk"
        home.env["HOSTLER_HOME"] = str(home.hostler_home)
        home.env["PYTHONPATH"] = os.pathsep.join(map(str, [Path(hostler.__file__).parents[1], TESTS, CENSUS]))
        home.env["SOAK_CENSUS"] = str(root / "census.json")
        (home.hostler_home / "config.toml").write_text(f"idle_seconds = {IDLE_SECONDS}\n")
        storm = Storm(random, home, replies, ledgers, options.agents, PACKAGES)
        soak = Soak(random, home, storm, ledgers)
        limit = SECONDS_BESIDES + options.faults * SECONDS_FOR_A_FAULT
        try:
            with home.active():
                asyncio.run(asyncio.wait_for(soak.run(options.faults, options.pace), limit))
        except Exception:
            soak.findings.append(traceback.format_exc())
        finally:
            end_descendants()
    rows = {**dict(sorted(storm.struck.items())), **soak.rows, "seconds": round(time.monotonic() - began)}
    for name, value in (rows | {"findings": len(soak.findings)}).items():
        print(f"{name.replace('_', ' '):28} {value}")
    for finding in soak.findings[:SHOWN]:
        print(f"\n{finding}")
    (root / "findings.txt").write_text("\n\n".join(soak.findings))
    for path in [*home.hostler_home.glob("store.db*"), *home.hostler_home.glob("daemon.log*")]:
        shutil.copy(path, evidence)
    return bool(soak.findings)


sys.exit(main())
