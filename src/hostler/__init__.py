"""Coding agents as durable, sandboxed conversations that never leak a process."""
