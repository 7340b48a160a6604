"""A model call, read the same way whichever API carried it."""

import base64
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Json = dict[str, Any]

# Text that an agent adds in the user's name.
_INJECTED = re.compile(
    r"\s*(</?(system-reminder|environment_context|turn_aborted|subagent_notification|session_context|image)\b"
    r"|\[Image: |\[Request interrupted|# AGENTS\.md instructions)"
)


@dataclass(frozen=True)
class Tool:
    """A tool that a request offers."""

    name: str
    parameters: Json = field(default_factory=dict)
    namespace: str | None = None
    scripted: bool = False  # reachable only from JavaScript, through Codex's `exec`


@dataclass(repr=False)
class Request:
    """One call that an agent made to the model. Lists cover the whole history that it sent, oldest first."""

    api: Literal["messages", "responses", "chat", "gemini"]
    headers: Mapping[str, str]
    body: Json
    prompt: str = ""
    """The latest text from the user."""
    tool_results: list[str] = field(default_factory=list)
    images: list[bytes] = field(default_factory=list)
    offered: dict[str, Tool] = field(default_factory=dict)
    fresh_results: dict[str, str] = field(default_factory=dict)
    """By call id, the tool results that nothing from the user or the model has followed."""
    _texts: list[str] = field(default_factory=list)

    @property
    def model(self) -> str:
        return str(self.body["model"])

    @property
    def tools(self) -> list[str]:
        return list(self.offered)

    @property
    def text(self) -> str:
        """All that the model was shown: system prompt, messages, tool calls and their results."""
        return "\n".join(self._texts)

    def __repr__(self) -> str:
        return f"Request(api={self.api!r}, model={self.model!r}, prompt={self.prompt!r})"

    def add_text(self, role: str, text: str) -> None:
        self._texts.append(text)
        if role == "user" and not _INJECTED.match(text):
            self.prompt = text
            self.fresh_results.clear()
        elif role == "assistant":
            self.fresh_results.clear()

    def add_result(self, call_id: str, text: str) -> None:
        self._texts.append(text)
        self.tool_results.append(text)
        self.fresh_results[call_id] = text

    def add_image(self, data: str) -> None:
        """Take base64, bare or as a `data:` URL."""
        self.images.append(base64.b64decode(data.rpartition(",")[2]))
