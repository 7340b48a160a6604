"""From what a user types to a reply to a request."""

from collections.abc import Sequence

from hostler.cli.wording import plural
from hostler.model.details import Question
from hostler.model.errors import Misuse
from hostler.model.prompts import Allow, Answer, Deny


def permission(typed: str) -> Allow | Deny | None:
    """None for anything unclear, a bare Enter included. After `no`, the rest is a message to the agent."""
    word, _, rest = typed.strip().partition(" ")
    match word.lower().rstrip(",:."), rest.strip():
        case "y" | "yes", "":
            return Allow()
        case "a" | "always", "":
            return Allow(always=True)
        case "n" | "no", message:
            return Deny(message) if message else Deny()
    return None


def choice(question: Question, typed: str) -> tuple[str, ...]:
    """The options that `typed` names by label or number, with commas between several. Anything else is free text."""
    labels = [option.label for option in question.options]
    names = {label.casefold(): label for label in labels} | {label: label for label in labels}
    if not any(map(str.isdigit, labels)):  # else "2" could mean two things
        names |= {str(number): label for number, label in enumerate(labels, 1)}

    def named(text: str) -> str:
        return names.get(text.strip()) or names.get(text.strip().casefold(), "")

    chosen = [named(part) for part in typed.split(",")] if question.multiple and not named(typed) else [named(typed)]
    return tuple(dict.fromkeys(chosen)) if all(chosen) else (typed.strip(),)


def answer(questions: Sequence[Question], texts: Sequence[str]) -> Answer:
    """One text for each question. A single question takes them all, as its choices or as the words of its answer."""
    if not all(text.strip() for text in texts):
        raise Misuse("An answer is empty. Give an option's label or number, or your own words.")
    if len(questions) == 1:
        (question,) = questions
        if question.multiple:
            return Answer((tuple(label for text in texts for label in choice(question, text)),))
        texts = [" ".join(texts)]
    if len(texts) != len(questions):
        raise Misuse(
            f"The request has {plural(len(questions), 'question')}, and you gave {plural(len(texts), 'answer')}. "
            "Give one for each, in order, with quotes around an answer of several words."
        )
    return Answer(tuple(map(choice, questions, texts)))
