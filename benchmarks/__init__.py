"""hostler against the bare agent, sandbox-agent and the vendors' SDKs. See docs/performance.md."""
