"""A session's model, mode and effort, from `configOptions` or else from the older `models` and `modes`."""

from collections.abc import Iterable, Iterator

from msgspec import Struct

from hostler.agents.acp import frames
from hostler.model.catalog import Mode, Model, Offer
from hostler.model.errors import Unsupported
from hostler.model.settings import Settings

_CATEGORIES = {"model": "model", "mode": "mode", "thought_level": "effort"}


class Choice(Struct):
    current: str
    values: dict[str, frames.Value]
    option: str | None = None  # its id among `configOptions`


class Choices:
    def __init__(self, title: str, opened: frames.Session) -> None:
        self._title = title
        self._choices: dict[str, Choice] = {}
        self.learn(opened)
        self._defaults = {name: choice.current for name, choice in self._choices.items()}
        self._chosen: set[str] = set()

    def learn(self, session: frames.Session) -> None:
        if session.config_options is not None:  # the whole set: another model may have no effort
            self._choices = {name: choice for name, choice in self._choices.items() if not choice.option}
        if models := session.models:
            self._choices["model"] = Choice(models.current_model_id, dict(_flat(models.available_models)))
        if modes := session.modes:
            self._choices["mode"] = Choice(modes.current_mode_id, dict(_flat(modes.available_modes)))
        for option in reversed(session.config_options or ()):
            if (name := _CATEGORIES.get(option.category or option.id)) and isinstance(option.current_value, str):
                self._choices[name] = Choice(option.current_value, dict(_flat(option.options)), option.id)

    def changes(self, settings: Settings) -> Iterator[tuple[str, dict[str, str]]]:
        """The calls that bring `settings` about. `learn` each answer before taking the next call."""
        for name, value in ("model", settings.model), ("mode", settings.mode), ("effort", settings.effort):
            choice = self._choices.get(name)
            values = choice.values if choice else {}
            if value is None or (value == "default" and value not in values):
                value = self._defaults.get(name)
                if name not in self._chosen or value not in values:
                    continue
            if not choice or (name != "model" and value not in values):  # an agent may take a model that it omits
                fix = f"Choose one of {', '.join(values)}." if values else f"Leave `{name}` out."
                raise Unsupported(f"{self._title} has no {name} {value!r}. {fix}")
            self._chosen.add(name)
            if choice.option:
                yield "session/set_config_option", {"configId": choice.option, "value": value}
            else:
                yield f"session/set_{name}", {f"{name}Id": value}

    def offer(self) -> Offer:
        """Efforts are known for the session's own model alone."""
        model, mode, effort = (self._choices.get(name, Choice("", {})) for name in ("model", "mode", "effort"))
        efforts = tuple(dict.fromkeys(("default", *effort.values)))
        models = (
            Model(
                id=id,
                label=each.name or id,
                default=id == self._defaults.get("model"),
                efforts=efforts if id == model.current else ("default",),
            )
            for id, each in model.values.items()
        )
        modes = (Mode(id=id, label=m.name or id, description=m.description or "") for id, m in mode.values.items())
        return Offer(tuple(models), tuple(modes))


def _flat(values: Iterable[frames.Value]) -> Iterator[tuple[str, frames.Value]]:
    for each in values:
        if id := each.value or each.id or each.model_id:
            yield id, each
        yield from _flat(each.options or ())
