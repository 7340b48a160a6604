"""The execution server: this machine's `Executor`, for clients that speak Codex's protocol."""
