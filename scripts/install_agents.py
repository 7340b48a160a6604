"""Install the tests' own copies of the agents. Unlike `hostler agents install`, it looks at none of the user's."""

import sys
from importlib import import_module

from hostler.cli.installer import install
from hostler.cli.screen import Screen
from hostler.home import Home

with Screen(sys.stdout) as screen:
    for name in sys.argv[1:]:
        install(Home(".cache"), import_module(f"hostler.agents.{name}").AGENT, screen)
