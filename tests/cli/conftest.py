from contextlib import ExitStack

import pytest

from cli.harness import Cli


@pytest.fixture
def cli(home):
    with ExitStack() as stack:
        yield Cli(home.workspace, stack)
