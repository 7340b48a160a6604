"""What a user sends to an agent: prompts with their attachments, and replies to its requests."""

from typing import Any

from msgspec import Struct, json

from hostler.model.dialogue import Call, Message
from hostler.model.dialogue import Image as Image
from hostler.model.errors import Misuse, TooLarge
from hostler.model.nesting import TOO_DEEP, too_deep

MAX_PROMPT = 32 * 2**20
MAX_SCHEMA = 256 * 2**10  # checking one holds up the host
MAX_CHECK = 64 * 2**10  # it is one argument of a process
MOST_RETRIES = 100


class Reference(Struct, frozen=True, tag="reference"):
    """Something that no agent has a native form for, such as a tracker issue. It reaches the agent as text."""

    kind: str
    number: int | str
    title: str
    url: str = ""

    def __str__(self) -> str:
        return f"{self.kind} #{self.number}: {self.title} {self.url}".rstrip()


class File(Struct, frozen=True, tag="file"):
    """Any file that is not an image. A driver gets only text files; the host hands over others by path."""

    name: str
    data: bytes

    @property
    def is_text(self) -> bool:
        try:
            return "\0" not in self.data.decode()
        except UnicodeError:
            return False

    def __str__(self) -> str:
        return f"<file name={self.name!r}>\n{self.data.decode('utf-8-sig')}\n</file>"


Attachment = Image | File | Reference


class Check(Struct, frozen=True, forbid_unknown_fields=True):
    """A shell command that judges the work. While it fails, the agent is shown its output, up to `retries` times."""

    command: str
    retries: int = 0


class Prompt(Struct, frozen=True, omit_defaults=True):
    text: str
    attachments: tuple[Attachment, ...] = ()
    message_id: str | None = None
    output: dict[str, Any] | None = None  # a JSON schema for the answer
    check: Check | None = None
    messages: tuple[Message, ...] = ()  # for a bare conversation, in place of all the above: what is new to it


def check_of(command: str | None, retries: int) -> Check | None:
    """Raises for what could not be run."""
    if command is None:
        if retries:
            raise Misuse("A retry follows a failed check, and there is no check. Give one, or leave the retries out.")
        return None
    if not isinstance(command, str) or not command.strip() or "\0" in command:
        raise Misuse(f"The check {command!r:.80} is no shell command. Give one, such as `make test`, or leave it out.")
    if len(command.encode(errors="replace")) > MAX_CHECK:
        raise TooLarge(f"A check may hold {MAX_CHECK >> 10} KiB. Put it in a script, and name that.")
    if type(retries) is not int or not 0 <= retries <= MOST_RETRIES:
        raise Misuse(f"A check cannot have {retries!r} retries. Give a whole number from 0 to {MOST_RETRIES}.")
    return Check(command, retries)


def check_prompt(prompt: Prompt) -> None:
    if prompt.check:
        check_of(prompt.check.command, prompt.check.retries)
    if not (prompt.text.strip() or prompt.attachments or prompt.messages):
        raise Misuse("The prompt is empty. Say what the agent is to do.")
    if prompt.messages and prompt != Prompt("", messages=prompt.messages):
        raise Misuse("A prompt with `messages` can hold nothing else. Put the rest in a message.")
    if prompt.messages and prompt.messages[-1].role != "user":
        raise Misuse("The last of the `messages` must be the user's, since no agent goes on with a begun reply.")
    calls = (part for message in prompt.messages for part in message.parts if isinstance(part, Call))
    if any(map(too_deep, (prompt.output, *(call.arguments for call in calls)))):
        raise TooLarge(f"A schema or a call's arguments are {TOO_DEEP}. Flatten it.")
    if prompt.output and len(json.encode(prompt.output)) > MAX_SCHEMA:
        raise TooLarge(f"The schema of an answer may hold {MAX_SCHEMA >> 10} KiB. Ask for a simpler one.")
    attached = sum(map(_size, prompt.attachments)) + len(prompt.message_id or "")
    attached += len(json.encode(prompt.messages)) if prompt.messages else 0
    if len(prompt.text) + attached > MAX_PROMPT:
        raise TooLarge(
            f"A prompt may hold {MAX_PROMPT >> 20} MiB. Put the rest in a file, and name that in the prompt."
        )


def _size(attachment: Attachment) -> int:
    match attachment:
        case Image(label, data) | File(label, data):
            return len(label) + len(data)
        case _:
            return len(str(attachment))


class Allow(Struct, frozen=True, tag="allow"):
    always: bool = False


class Deny(Struct, frozen=True, tag="deny"):
    """Refuses a permission or dismisses a question. The model is told, and the turn goes on."""

    message: str = "The user declined this."


class Answer(Struct, frozen=True, tag="answer"):
    """For each question in order, the labels chosen or free text."""

    answers: tuple[tuple[str, ...], ...]


Reply = Allow | Deny | Answer
