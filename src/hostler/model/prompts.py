"""What a user sends to an agent: prompts with their attachments, and replies to its requests."""

from msgspec import Struct

from hostler.model.errors import Misuse, TooLarge

MAX_PROMPT = 32 * 2**20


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


def check_prompt(prompt: Prompt) -> None:
    if not (prompt.text.strip() or prompt.attachments):
        raise Misuse("The prompt is empty. Say what the agent is to do.")
    images = sum(len(each.data) for each in prompt.attachments if isinstance(each, Image))
    if len(prompt.text) + images > MAX_PROMPT:
        raise TooLarge(
            f"A prompt may hold {MAX_PROMPT >> 20} MiB. Put the rest in a file, and name that in the prompt."
        )


class Allow(Struct, frozen=True, tag="allow"):
    always: bool = False


class Deny(Struct, frozen=True, tag="deny"):
    """Refuses a permission or dismisses a question. The model is told, and the turn goes on."""

    message: str = "The user declined this."


class Answer(Struct, frozen=True, tag="answer"):
    """For each question in order, the labels chosen or free text."""

    answers: tuple[tuple[str, ...], ...]


Reply = Allow | Deny | Answer
