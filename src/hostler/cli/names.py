"""Names and ids that a command settles before it asks the daemon. The catalog would bring in an event loop."""

from collections.abc import Collection

from hostler.home import Home
from hostler.model.errors import Misuse, NotFound

_BUILT_IN = ("claude", "codex", "opencode")


def agent_roster() -> list[str]:
    from importlib.metadata import entry_points

    from hostler.config import load_config

    plugins = (point.name.lower() for point in entry_points(group="hostler.agents"))
    return list(dict.fromkeys((*_BUILT_IN, *load_config(Home()).agents, *plugins)))


def check_agent(name: str) -> None:
    if name.lower() not in _BUILT_IN and name.lower() not in (known := agent_roster()):
        raise Misuse(f"There is no agent named {name!r}. Choose one of {', '.join(known)}.")


def complete(prefix: str, ids: Collection[str], what: str, listing: str) -> str:
    """The one id that is `prefix`, or begins with it."""
    matches = [prefix] if prefix in ids else [each for each in ids if prefix and each.startswith(prefix)]
    if not matches:
        raise NotFound(f"No {what} has the id {prefix!r}. Run `{listing}` to list them.")
    if len(matches) > 1:
        raise NotFound(f"More than one {what} begins with {prefix!r}: {', '.join(matches[:5])}. Give more of the id.")
    return matches[0]
