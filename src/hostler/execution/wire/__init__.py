"""The protocol of Codex's execution server: JSON-RPC without the `jsonrpc` key. What we add is marked "ours".

Paths are `file:` URIs. Bytes are base64, held as `Raw` so that `pack` and `unpack` can be quick.
"""

from hostler.execution.wire.failures import *  # noqa: F403
from hostler.execution.wire.messages import *  # noqa: F403
from hostler.execution.wire.methods import *  # noqa: F403
from hostler.execution.wire.values import *  # noqa: F403
