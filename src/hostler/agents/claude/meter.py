"""What a run spends. Streams give tokens call by call, and the run's result gives the true total and the cost."""

from collections.abc import Mapping

from hostler.agents.claude.frames import Message, ModelUsage, Tokens
from hostler.agents.signals import Spent
from hostler.model.events import Spend


class Meter:
    def __init__(self) -> None:
        self.chosen_model = ""
        self._model = ""  # the one that answered last
        self._call = Spend()  # the latest model call
        self._opening = Tokens()
        self._reported = Spend()  # since the last result
        self._windows: dict[str, int | None] = {}

    def begin_call(self, message: Message) -> None:
        self._model, self._opening = message.model, message.usage or Tokens()
        self._call = _spend(self._opening, self._opening)

    def end_call(self, closing: Tokens) -> Spent:
        self._call = _spend(self._opening, closing)
        self._reported += self._call
        return self._spent(self._call)

    def end_run(self, by_model: Mapping[str, ModelUsage]) -> Spent:
        """What is left: the cost, and the calls that did not stream, such as a subagent's or a compaction's."""
        reported, self._reported = self._reported, Spend()
        rest = Spend(-reported.input_tokens, -reported.output_tokens, -reported.cached_input_tokens, 0.0)
        for model, used in by_model.items():
            self._windows[model] = used.context_window
            fresh = used.input_tokens + used.cache_creation_input_tokens
            rest += Spend(fresh, used.output_tokens, used.cache_read_input_tokens, used.cost)
        return self._spent(rest)

    def _spent(self, spend: Spend) -> Spent:
        used = self._call.input_tokens + self._call.output_tokens + self._call.cached_input_tokens
        # Windows go by the name that the model was chosen under, which may be an alias of the one that it gives.
        return Spent(spend, used or None, self._windows.get(self._model) or self._windows.get(self.chosen_model))


def _spend(opening: Tokens, closing: Tokens) -> Spend:
    return Spend(
        (closing.input_tokens or opening.input_tokens or 0)
        + (closing.cache_creation_input_tokens or opening.cache_creation_input_tokens or 0),
        closing.output_tokens or opening.output_tokens or 0,
        closing.cache_read_input_tokens or opening.cache_read_input_tokens or 0,
    )
