import os

import pytest

from hostler.process import Command

ENV = {"PATH": os.defpath}


def on(*kinds):
    """For a test of what not every executor promises."""
    return pytest.mark.parametrize("kind", kinds)


OURS = on("local", "hostler")
REMOTE = on("hostler", "codex")


class Machine:
    """An executor, and a directory on it that the test can also reach directly."""

    def __init__(self, executor, directory):
        self.executor = executor
        self.directory = directory

    def spawn(self, *argv, env=ENV, policy=None, **options):
        return self.executor.spawn(Command(argv, self.directory, env, **options), policy)

    def shell(self, script, **options):
        return self.spawn("sh", "-c", script, **options)

    def path(self, name):
        return f"{self.directory}/{name}"
