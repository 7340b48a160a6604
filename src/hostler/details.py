"""The details of tool calls and requests, under their public name."""

from hostler.model.details import *  # noqa: F403
