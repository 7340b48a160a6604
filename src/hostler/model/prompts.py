"""What a user sends to an agent: prompts with their attachments, and replies to its requests."""

from msgspec import Struct


class Image(Struct, frozen=True, tag="image"):
    media_type: str
    data: bytes


class Reference(Struct, frozen=True, tag="reference"):
    """Something that no agent has a native form for, such as a tracker issue. It reaches the agent as text."""

    kind: str
    number: int | str
    title: str
    url: str = ""

    def __str__(self) -> str:
        return f"{self.kind} #{self.number}: {self.title} {self.url}".rstrip()


Attachment = Image | Reference


class Prompt(Struct, frozen=True, omit_defaults=True):
    text: str
    attachments: tuple[Attachment, ...] = ()
    message_id: str | None = None


class Allow(Struct, frozen=True, tag="allow"):
    always: bool = False


class Deny(Struct, frozen=True, tag="deny"):
    """Refuses a permission or dismisses a question. The model is told, and the turn goes on."""

    message: str = "The user declined this."


class Answer(Struct, frozen=True, tag="answer"):
    """For each question in order, the labels chosen or free text."""

    answers: tuple[tuple[str, ...], ...]


Reply = Allow | Deny | Answer
