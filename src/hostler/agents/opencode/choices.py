"""The model, mode and effort of a conversation, checked against what the server offers."""

import base64
import difflib
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from hostler.agents.opencode.login import LOGIN_COMMAND
from hostler.agents.opencode.rules import Rule
from hostler.model.errors import Misuse, NotLoggedIn
from hostler.model.events import UserMessage
from hostler.model.prompts import Image
from hostler.model.settings import Settings


class NativeAgent(Struct):
    name: str
    mode: str
    permission: list[Rule]
    hidden: bool | None = None


class _Limit(Struct):
    context: int = 0


class _Model(Struct):
    limit: _Limit


class _Provider(Struct):
    id: str
    models: dict[str, _Model]


class Providers(Struct):
    """Those that have a login, or need none."""

    providers: list[_Provider]

    def context_limits(self) -> dict[tuple[str, str], int]:
        return {(each.id, name): model.limit.context for each in self.providers for name, model in each.models.items()}


class Config(Struct):
    model: str | None = None


def split_model(model: str) -> tuple[str, str]:
    provider, _, name = model.partition("/")
    if not provider or not name:
        raise Misuse(f"OpenCode names a model as PROVIDER/MODEL, and {model!r} is not that. See `opencode models`.")
    return provider, name


def check_model(model: str | None, offer: Providers) -> None:
    models = {provider.id: provider.models for provider in offer.providers}
    if not model:
        if not models:
            raise NotLoggedIn(f"OpenCode has no login for any provider. Run `{LOGIN_COMMAND}`.")
        return
    provider, name = split_model(model)
    if provider not in models:
        raise NotLoggedIn(
            f"OpenCode has no login for the provider of {model}. Run `{LOGIN_COMMAND}`, or export its key."
        )
    if name not in models[provider]:
        close = difflib.get_close_matches(name, models[provider], cutoff=0)
        raise Misuse(f"OpenCode has no model {model}. {provider} has {', '.join(close)}; see `opencode models`.")


def check_mode(mode: str | None, agents: Sequence[NativeAgent]) -> None:
    modes = [agent.name for agent in agents if agent.mode != "subagent" and not agent.hidden]
    if mode and mode not in modes:
        raise Misuse(f"OpenCode has no mode {mode!r}. Choose one of {', '.join(modes)}.")


def prompt_body(message: UserMessage, settings: Settings) -> dict[str, Any]:
    parts = [{"type": "text", "text": message.text}] if message.text else []
    for number, attachment in enumerate(message.attachments, 1):
        parts.append(
            _file(number, attachment) if isinstance(attachment, Image) else {"type": "text", "text": str(attachment)}
        )
    body: dict[str, Any] = {"messageID": message.item, "parts": parts}
    if settings.model:
        body["model"] = dict(zip(("providerID", "modelID"), split_model(settings.model), strict=True))
    if settings.mode:
        body["agent"] = settings.mode
    if settings.effort not in (None, "default"):
        body["variant"] = settings.effort
    return body


def _file(number: int, image: Image) -> dict[str, str]:
    name = f"attachment-{number}.{image.media_type.partition('/')[2]}"
    url = f"data:{image.media_type};base64,{base64.b64encode(image.data).decode()}"
    return {"type": "file", "mime": image.media_type, "filename": name, "url": url}
