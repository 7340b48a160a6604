"""The model, mode and effort of a conversation, checked against what the server offers."""

import difflib
import re
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from hostler.agents.opencode.login import LOGIN_COMMAND
from hostler.agents.opencode.rules import Rule
from hostler.model.catalog import Mode, Model, Offer, TokenLimits
from hostler.model.errors import Misuse, NotLoggedIn
from hostler.model.events import UserMessage
from hostler.model.prompts import Image
from hostler.model.settings import Settings


class NativeAgent(Struct):
    name: str
    mode: str
    permission: list[Rule]
    hidden: bool | None = None
    description: str | None = None
    color: str | None = None
    model: dict[str, str] | None = None


class _Model(Struct):
    limit: TokenLimits
    name: str = ""
    variants: dict[str, Any] = {}


class _Provider(Struct):
    id: str
    models: dict[str, _Model]


class Providers(Struct):
    """Those that have a login, or need none."""

    providers: list[_Provider]
    default: dict[str, str] = {}


class Config(Struct):
    model: str | None = None
    provider: dict[str, Any] = {}
    mcp: dict[str, Any] = {}


class Choices:
    def __init__(self, config: Config, agents: Sequence[NativeAgent], usable: Providers, recent: Sequence[str]) -> None:
        self._models = {f"{each.id}/{name}": model for each in usable.providers for name, model in each.models.items()}
        self._modes = {agent.name: agent for agent in agents if agent.mode != "subagent" and not agent.hidden}
        best = [f"{name}/{model}" for name, model in usable.default.items() if name in (config.provider or [name])]
        self._default = config.model or next((model for model in (*recent, *best) if model in self._models), None)

    @property
    def context_limits(self) -> dict[str, int | None]:
        return {name: model.limit.context or None for name, model in self._models.items()}

    def offer(self) -> Offer:
        default = self._model(Settings())
        models = (
            Model(
                id=name,
                label=model.name or name,
                default=name == default,
                context_window=model.limit.context or None,
                limits=model.limit,
                efforts=tuple(dict.fromkeys(("default", *model.variants))),
                metadata=split_model(name),
            )
            for name, model in self._models.items()
        )
        return Offer(tuple(models), tuple(map(_mode, self._modes.values())))

    def pick(self, settings: Settings) -> dict[str, Any]:
        """The fields of a prompt that carry these settings."""
        if settings.mode and settings.mode not in self._modes:
            raise Misuse(f"OpenCode has no mode {settings.mode!r}. Choose one of {', '.join(self._modes)}.")
        model = self._model(settings)
        fields: dict[str, Any] = {"model": self._check(model)}
        if settings.mode:
            fields["agent"] = settings.mode
        if settings.effort not in (None, "default"):
            if settings.effort not in (variants := self._models[model or ""].variants):  # OpenCode would ignore it
                choices = ", ".join(("default", *variants))
                raise Misuse(f"{model} has no effort {settings.effort!r}. Choose one of {choices}.")
            fields["variant"] = settings.effort
        return fields

    def _model(self, settings: Settings) -> str | None:
        """Chosen as OpenCode would for a new session. Left to itself, it would keep the session's last model."""
        mode = self._modes.get(settings.mode or next(iter(self._modes), ""))  # it lists its default first
        own = "{providerID}/{modelID}".format_map(mode.model) if mode and mode.model else None
        return settings.model or own or self._default

    def _check(self, model: str | None) -> dict[str, str]:
        if not model:
            raise NotLoggedIn(f"OpenCode has no login for any provider. Run `{LOGIN_COMMAND}`.")
        halves = split_model(model)
        if model in self._models:
            return halves
        provider, name = halves.values()
        if not (names := [each.partition("/")[2] for each in self._models if each.startswith(f"{provider}/")]):
            raise NotLoggedIn(
                f"OpenCode has no login for the provider of {model}. Run `{LOGIN_COMMAND}`, or export its key."
            )
        close = difflib.get_close_matches(name, names, cutoff=0)
        raise Misuse(f"OpenCode has no model {model}. {provider} has {', '.join(close)}; see `opencode models`.")


def _mode(agent: NativeAgent) -> Mode:
    color = agent.color if re.fullmatch("#[0-9a-fA-F]{6}", agent.color or "") else None
    label = agent.name[:1].upper() + agent.name[1:]
    return Mode(id=agent.name, label=label, description=agent.description or "", color=color)


def split_model(model: str) -> dict[str, str]:
    provider, _, name = model.partition("/")
    if not provider or not name:
        raise Misuse(f"OpenCode names a model as PROVIDER/MODEL, and {model!r} is not that. See `opencode models`.")
    return {"providerID": provider, "modelID": name}


def prompt_parts(message: UserMessage) -> list[dict[str, str]]:
    parts = [{"type": "text", "text": message.text}] if message.text else []
    for number, attachment in enumerate(message.attachments, 1):
        parts.append(
            _file(number, attachment) if isinstance(attachment, Image) else {"type": "text", "text": str(attachment)}
        )
    return parts


def _file(number: int, image: Image) -> dict[str, str]:
    name = f"attachment-{number}.{image.media_type.partition('/')[2]}"
    return {"type": "file", "mime": image.media_type, "filename": name, "url": image.data_url}
