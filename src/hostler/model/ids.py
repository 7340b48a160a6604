"""Ids as people type them: any unique prefix will do."""

from collections.abc import Collection

from hostler.model.errors import NotFound


def complete(prefix: str, ids: Collection[str], what: str, listing: str) -> str:
    """The one id that is `prefix`, or begins with it."""
    matches = [prefix] if prefix in ids else [each for each in ids if prefix and each.startswith(prefix)]
    if not matches:
        raise NotFound(f"No {what} has the id {prefix!r}. Run `{listing}` to list them.")
    if len(matches) > 1:
        raise NotFound(f"More than one {what} begins with {prefix!r}: {', '.join(matches[:5])}. Give more of the id.")
    return matches[0]
