"""Times as events carry them: ISO 8601 in UTC, to the millisecond."""

import time


def timestamp(milliseconds: int) -> str:
    """From milliseconds since 1970."""
    seconds, rest = divmod(milliseconds, 1000)
    return f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(seconds))}.{rest:03}Z"
