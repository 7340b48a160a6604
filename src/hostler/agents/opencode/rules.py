"""Turns an OpenCode agent's permission rules into ones that ask hostler before anything with effects.

One rule on top cannot do that: the last match wins, so it would also turn denials into questions, be they the
user's or those that make `plan` and `explore` what they are. Rules on the session would miss its subagents.
"""

from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase

from msgspec import Struct

# All other permissions count as having effects, and so those of MCP tools do.
HARMLESS = (
    *("read", "glob", "grep", "list", "lsp", "skill", "todowrite", "question", "task", "invalid"),
    *("external_directory", "doom_loop", "plan_enter", "plan_exit"),
)


class Rule(Struct, frozen=True):
    permission: str
    pattern: str
    action: str


def asking(rules: Sequence[Rule], harmless: Collection[str] = HARMLESS) -> dict[str, str | dict[str, str]]:
    """All of `rules` again, as the `permission` setting, with `ask` where they allow an effect.

    That setting has one entry for each name, so an entry also repeats the rules of the wildcards that cover its name.
    """
    names = [*reversed(dict.fromkeys([*harmless, *(rule.permission for rule in reversed(rules))]))]
    ranked = sorted(names, key=lambda name: sum(fnmatchcase(name, other) for other in names))  # broadest first
    return {
        name: _entry([rule for rule in rules if fnmatchcase(name, rule.permission)], name in harmless)
        for name in ranked
    }


def _entry(rules: Sequence[Rule], harmless: bool) -> str | dict[str, str]:
    actions: dict[str, str] = {}
    for rule in rules:
        if rule.pattern == "*":
            actions.clear()
        actions.pop(rule.pattern, None)  # a repeated pattern takes its later place
        actions[rule.pattern] = "ask" if rule.action == "allow" and not harmless else rule.action
    return actions["*"] if [*actions] == ["*"] else actions  # some names take only the short form


def asks(rules: Sequence[Rule], harmless: Collection[str] = HARMLESS) -> bool:
    """Whether no effect is allowed unasked."""
    for rule in reversed(rules):
        if rule.action == "allow" and rule.permission not in harmless:
            return False
        if rule.permission == rule.pattern == "*":
            break
    return True
