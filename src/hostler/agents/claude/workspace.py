"""What hostler reads of a workspace on Claude Code's behalf.

The switch that leaves out an untrusted workspace's settings leaves out its instructions too. `--add-dir` brings
back the workspace's own. For its parents that would also grant access to them, so theirs are read here.
"""

from collections.abc import Iterator
from pathlib import Path

from hostler.agents.base import Env
from hostler.agents.claude.state import state_directory
from hostler.agents.files import read_inside
from hostler.execution.shapes import MCP_FILE, is_real
from hostler.model.events import Notice

_NEED_TRUST = (
    *(".claude/settings.json", ".claude/settings.local.json", MCP_FILE),
    *(".claude/agents", ".claude/commands", ".claude/skills"),
)
_SHARED_INSTRUCTIONS = ("CLAUDE.md", ".claude/CLAUDE.md")


def notices(cwd: Path, *, trusted: bool) -> Iterator[Notice]:
    """Of the workspace's files that do not load."""
    names = [name for name in _NEED_TRUST if is_real(cwd / name)]
    if names and not trusted:
        text = f"This workspace is not trusted, so Claude Code runs without {', '.join(names)}."
        yield Notice("untrusted", f"{text} Pass `--trust` to load them.")
    if MCP_FILE in names and (cwd / MCP_FILE).is_dir():
        yield Notice(
            "warning",
            f"{MCP_FILE} is a directory, so Claude Code reads no servers from it. It stood in for the missing file. "
            f"Move your file out of it, run `rm -r {MCP_FILE}`, and give the file that name.",
        )


def other_instructions(cwd: Path, env: Env) -> str:
    """The instructions that a trusted workspace would load at the start, and `--add-dir` does not."""
    found = {
        directory / name: text
        for directory in (*reversed(cwd.parents), cwd)
        for name in (*_SHARED_INSTRUCTIONS, "CLAUDE.local.md", "AGENTS.md")
        if (text := read_inside(directory, name)) and (directory / name).parent != state_directory(env)
    }
    has_own = any(path.name != "AGENTS.md" for path in found)  # Claude Code turns to AGENTS.md only for lack of these
    loaded = [cwd / name for name in _SHARED_INSTRUCTIONS]
    return "\n\n".join(
        f"Follow these project instructions, from {path}:\n\n{text}"
        for path, text in found.items()
        if path not in loaded and not (has_own and path.name == "AGENTS.md")
    )
