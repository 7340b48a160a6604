"""What a run spends: as far as it is known call by call, and then the rest, by the true total in the run's result."""

import re

from hostler.agents.claude.frames import Message, Result, Tokens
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
        self._paid: float | None = None  # the session's cost, as far as it is accounted for

    def begin_call(self, message: Message) -> None:
        self._model, self._opening = message.model, message.usage or Tokens()
        self._call = _spend(self._opening, self._opening)

    def end_call(self, closing: Tokens) -> Spent:
        self._call = _spend(self._opening, closing)
        self._reported += self._call
        return self._spent(self._call)

    def subagent_call(self, opening: Tokens) -> Spent:
        """Such a call does not stream, so only its input is known by now."""
        spend = _spend(opening, opening)
        self._reported += spend
        return Spent(spend)

    def read_cost(self, report: str) -> list[Spent]:
        """`report` is the text of `/cost`. Its total is rounded, so only what is surely spent counts."""
        if not (total := re.search(r"cost: +\$(\d+\.(\d+))", report)):
            return []
        shown, slack = float(total[1]), 0.5 / 10 ** len(total[2])
        if self._paid is None:  # a resumed session starts with the cost of its past
            self._paid = shown + slack
        if shown - slack <= self._paid:
            return []
        spend, self._paid = Spend(cost_usd=shown - slack - self._paid), shown - slack
        self._reported += spend
        return [Spent(spend)]

    def end_run(self, result: Result) -> Spent:
        """What is left, such as the last call's cost, a subagent's output and a compaction."""
        told, self._reported, self._paid = self._reported, Spend(), result.total_cost_usd
        rest = Spend(-told.input_tokens, -told.output_tokens, -told.cached_input_tokens, 0 - (told.cost_usd or 0.0))
        for model, used in result.model_usage_since_last_result.items():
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
