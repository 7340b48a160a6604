"""One assistant message, which is one call to the model."""

from collections.abc import Iterator

from hostler.agents.opencode import frames
from hostler.agents.signals import Content
from hostler.model.events import ReasoningDelta, TextDelta, TextRetracted


class Text:
    """What one part has streamed."""

    def __init__(self, part: frames.Part) -> None:
        self.kind = TextDelta if part.type == "text" else ReasoningDelta
        self.item = part.message_id if part.type == "text" else part.id
        self.chunks: list[str] = []

    def add(self, text: str) -> Content:
        self.chunks.append(text)
        return self.kind(self.item, text)


class ModelReply:
    def __init__(self, info: frames.Message) -> None:
        self.info = info
        self.is_open = True
        self.texts: dict[str, Text] = {}
        self.calls_tools = False

    @property
    def is_last(self) -> bool:
        """Whether a run that goes well ends here."""
        return bool(self.info.error) or self.info.finish not in (None, "tool-calls", "unknown")

    def update(self, part: frames.Part, *, final: bool) -> Iterator[Content]:
        """A part of text or reasoning opens empty, and ends with all of its text."""
        text = self.texts.setdefault(part.id, Text(part))
        streamed = "".join(text.chunks)
        if part.text.startswith(streamed):
            if rest := part.text[len(streamed) :]:
                yield text.add(rest)
        elif final:  # a plugin rewrote it, a delta was damaged, or it was abandoned for a retry
            text.chunks = [part.text]
            yield TextRetracted(text.item)
            if whole := "".join("".join(each.chunks) for each in self.texts.values() if each.item == text.item):
                yield text.kind(text.item, whole)

    def retract(self) -> list[Content]:
        items = dict.fromkeys(text.item for text in self.texts.values() if text.chunks)
        self.texts.clear()
        return [TextRetracted(item) for item in items]
