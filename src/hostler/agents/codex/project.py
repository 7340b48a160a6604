"""What a workspace holds for Codex, and the thread settings that load it or leave it out."""

from pathlib import Path

from hostler.agents.codex.account import Config
from hostler.execution.shapes import is_real

NEEDS_TRUST = ("config.toml", "hooks.json", "rules", "agents")


class Project:
    """The directories that Codex reads settings and instructions from: the project's root down to the workspace."""

    def __init__(self, cwd: Path, config: Config, codex_home: Path) -> None:
        self._config = config
        upward = [cwd, *cwd.parents]
        roots = (n for n, at in enumerate(upward) if any((at / name).exists() for name in config.project_root_markers))
        self._directories = upward[next(roots, 0) :: -1]
        folders = [at / ".codex" for at in self._directories if (at / ".codex").resolve() != codex_home.resolve()]
        self.settings = [folder / name for folder in folders for name in NEEDS_TRUST if is_real(folder / name)]

    def trust(self, level: str) -> dict[str, dict[str, str]]:
        """A value for Codex's `projects` that overrides whatever the user's own file says of this project."""
        return {str(directory): {"trust_level": level} for directory in self._directories}

    def instructions(self) -> list[str]:
        """Codex drops the AGENTS.md of a project marked untrusted. As developer instructions, these put it back."""
        names = ("AGENTS.override.md", "AGENTS.md", *self._config.project_doc_fallback_filenames)
        parts, room = [], self._config.project_doc_max_bytes
        for directory in self._directories:
            for path in (directory / name for name in names):
                # This runs outside the sandbox, so a link must not lead out of its directory.
                if path.is_file() and path.resolve().is_relative_to(directory):
                    with path.open("rb") as file:
                        data = file.read(room)
                    room -= len(data)
                    parts.append(f"# AGENTS.md instructions for {directory}\n\n{data.decode(errors='replace')}")
                    break
        return parts
