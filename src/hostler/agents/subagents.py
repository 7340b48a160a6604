"""How a subagent is described, for every agent alike."""


def subtitle(kind: str | None, model: str | None, effort: str | None, tokens: int | None) -> str | None:
    """The parts that are known, as in `explore · gpt-5 · High · 16.5k tokens`."""
    parts = (kind, model, effort and effort[0].upper() + effort[1:], _tokens(tokens) if tokens else None)
    return " · ".join(filter(None, parts)) or None


def _tokens(count: int) -> str:
    return f"{count} tokens" if count < 1000 else f"{round(count / 1000, 1):g}k tokens"
