"""One assistant message, which is one call to the model."""

from collections.abc import Iterator

from hostler.agents.opencode import frames
from hostler.agents.signals import Signal
from hostler.model.events import ReasoningDelta, TextDelta, TextRetracted


class Text:
    """What one part has streamed."""

    def __init__(self, part: frames.Part) -> None:
        self.kind = TextDelta if part.type == "text" else ReasoningDelta
        self.item = part.message_id if part.type == "text" else part.id
        self.chunks: list[str] = []

    def add(self, text: str) -> Signal:
        self.chunks.append(text)
        return self.kind(self.item, text)


class ModelReply:
    def __init__(self, info: frames.Message) -> None:
        self.info = info
        self.texts: dict[str, Text] = {}
        self.calls_tools = False

    @property
    def is_open(self) -> bool:
        return self.info.time.completed is None

    @property
    def is_last(self) -> bool:
        """Whether a run that goes well ends here."""
        return bool(self.info.error) or self.info.finish not in (None, "tool-calls", "unknown")

    def update(self, part: frames.Part) -> Iterator[Signal]:
        """A part of text or reasoning opens empty, and ends with all of its text."""
        if self.info.summary:
            return
        text = self.texts.setdefault(part.id, Text(part))
        streamed = "".join(text.chunks)
        if part.text.startswith(streamed):
            if rest := part.text[len(streamed) :]:
                yield text.add(rest)
        elif part.time.end:  # a plugin rewrote it, or a delta was damaged
            text.chunks = [part.text]
            whole = "".join(chunk for each in self.texts.values() if each.item == text.item for chunk in each.chunks)
            yield from (TextRetracted(text.item), text.kind(text.item, whole))

    def retract(self) -> list[Signal]:
        items = dict.fromkeys(text.item for text in self.texts.values() if text.chunks)
        self.texts.clear()
        return [TextRetracted(item) for item in items]
