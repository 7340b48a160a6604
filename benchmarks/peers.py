"""Where the agents and the peers are, and how the peers get there."""

import json
import platform
import shutil
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
AGENTS = CHECKOUT / ".cache/agents/node_modules"
PEERS = CHECKOUT / ".cache/peers"
NODE_MODULES = PEERS / "node_modules"
SDK_PYTHON = PEERS / "venv/bin/python"

# `@sandbox-agent/cli` only launches this. Naming it lets npm omit the adapters' own copies of the agents.
_SERVER_PACKAGE = f"@sandbox-agent/cli-linux-{'arm64' if platform.machine() == 'aarch64' else 'x64'}"
SANDBOX_AGENT = NODE_MODULES / _SERVER_PACKAGE / "bin/sandbox-agent"

_NPM = {
    _SERVER_PACKAGE: "0.4.2",
    "@agentclientprotocol/claude-agent-acp": "0.117.1",
    "@agentclientprotocol/codex-acp": "2.13.0",  # later ones do not load on Node.js 20
}
_PYPI = {"claude-agent-sdk": "0.2.205", "openai-codex": "0.173.0"}
PINS = _NPM | _PYPI


def program(agent: str) -> str:
    return str(AGENTS / ".bin" / agent)


def native_codex() -> str:
    """What npm's launcher would start, without Node.js in front of it."""
    return str(next(AGENTS.glob("@openai/codex-*/vendor/*/bin/codex")))


def install() -> None:
    stamp = PEERS / "installed.json"
    if stamp.exists() and json.loads(stamp.read_text()) == PINS:
        return
    print(f"Installing the peers in {PEERS}", file=sys.stderr)
    shutil.rmtree(PEERS, ignore_errors=True)
    PEERS.mkdir(parents=True)
    (PEERS / "package.json").write_text(json.dumps({"dependencies": _NPM}))
    for command in (
        ["npm", "install", "--omit=optional", "--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"],
        [sys.executable, "-m", "venv", "venv"],
        [SDK_PYTHON, "-m", "pip", "install", "-qq", *(f"{name}=={version}" for name, version in _PYPI.items())],
    ):
        subprocess.run(command, cwd=PEERS, stdout=sys.stderr, check=True)
    SANDBOX_AGENT.chmod(0o755)
    stamp.write_text(json.dumps(PINS))
