"""The events of a conversation, under their public name."""

from hostler.model.events import *  # noqa: F403
