"""Agents on another machine.

Drivers read logins and transcripts from the agent's disk, and the sandbox is built from that disk. So the launcher,
the sandbox and the driver all run over there, in a `deputy`, and here a `RemoteAgent` stands for them.
"""
