"""A tool call, put together from its updates."""

import shlex
from collections.abc import Mapping
from typing import Any

from hostler.agents.acp import frames
from hostler.agents.diffs import between
from hostler.model.details import Edit, Fetch, Mcp, Other, Plain, Read, Search, Shell, ToolDetail
from hostler.model.settings import TOOL_SERVER, Settings


class Call:
    def __init__(self, first: frames.ToolCall) -> None:
        self.first_title = self.title = first.title or ""
        self.kind = "other"
        self.input: Any = None
        self.meta: Any = None
        self.paths: list[str] = []
        self.diffs: list[frames.ToolContent] = []
        self.text = ""
        self.streamed = ""
        self.asked = False
        self.announced: ToolDetail | None = None

    def merge(self, update: frames.ToolCall) -> None:
        """Nothing known is given up: OpenCode's requests repeat a call with its fields empty, or of kind `other`."""
        self.title = update.title or self.title
        self.meta = update.meta or self.meta
        self.input = update.raw_input or self.input
        self.paths = [each.path for each in update.locations or ()] or self.paths
        if update.kind and update.kind != "other":
            self.kind = update.kind
        if update.content is not None:
            self.text = "\n".join(each.content.text for each in update.content if each.content)
            diffs = [each for each in update.content if each.type == "diff"]
            if diffs and not (self.asked and self.diffs):  # a request has the whole file, and a result may not
                self.diffs = diffs

    def name(self, detail: ToolDetail) -> str:
        """ACP has no field for a tool's name."""
        if isinstance(detail, Mcp):
            return f"{detail.server}.{detail.tool}"
        return self.first_title if self.kind == "other" and self.first_title else self.kind

    def detail(self) -> ToolDetail:
        paths = list(dict.fromkeys((*(diff.path for diff in self.diffs), *self.paths)))
        match self.kind:
            case "execute":
                return Shell(self._given("command"))
            case "edit" | "delete" if paths:
                diff = "".join(between(each.path, each.old_text or None, each.new_text) for each in self.diffs)
                return Edit(paths[0], diff, tuple(paths[1:]))
            case "read":
                return Read(paths[0] if paths else self.title)
            case "search":
                return Search(self._given("pattern", "query"))
            case "fetch":
                return Fetch(self._given("url"))
        return Other(self.input) if self.input else Plain(self.title)

    def _given(self, *names: str) -> str:
        """Gemini CLI sends no input, and has it in the title."""
        for name in names if isinstance(self.input, Mapping) else ():
            match self.input.get(name):
                case str(text):
                    return text
                case list(words):
                    return shlex.join(map(str, words))
        return self.title


def mcp_detail(call: Call, program: str, settings: Settings) -> Mcp | None:
    """ACP does not mark a call to an MCP server, and the host approves some of those unasked.

    The model can choose most titles, so only what a known program itself writes is believed.
    """
    found: list[Mcp] = []
    match program, call.meta:
        case "gemini-cli", {"gemini-cli": {"mcp": {"server_name": str(server), "tool_name": str(tool)}}}:
            given = call.announced.input if isinstance(call.announced, Mcp) else call.text or call.title
            found = [Mcp(server, tool, given)]
        case "OpenCode", _ if call.kind == "other":  # it announces a call by the tool's name, SERVER_TOOL
            servers = (server for server in settings.mcp_servers if call.first_title.startswith(f"{server}_"))
            found = [Mcp(server, call.first_title[len(server) + 1 :], call.input) for server in servers]
    ours = {tool.name for tool in settings.tools}
    found = [each for each in found if each.server != TOOL_SERVER or each.tool in ours]
    return found[0] if len(found) == 1 else None
